"""How a message names a setting or a command: as a flag on the command line, and as a keyword in Python."""

import os
import re
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_on_command_line: ContextVar[bool] = ContextVar("on_command_line", default=False)
_PYTHON_NAMES = {"import": "import_checkpoint", "models": "describe_models"}


@contextmanager
def naming_flags() -> Iterator[None]:
    """Within this block, messages speak to someone who typed a command."""
    token = _on_command_line.set(True)
    try:
        yield
    finally:
        _on_command_line.reset(token)


def is_on_command_line() -> bool:
    return _on_command_line.get()


def flag(setting: str) -> str:
    return "--" + setting.replace("_", "-")


def flag_with_value(setting: str, value: Any) -> str:
    if isinstance(value, bool):
        return flag(setting if value else f"no_{setting}")
    if isinstance(value, dict):
        value = [f"{key}={_with_commas(item)}" for key, item in value.items()]
    words = value if isinstance(value, list | tuple) else [value]
    return " ".join([flag(setting), *(quoted(str(word)) for word in words)])


def option(setting: str, value: Any = None) -> str:
    """`--device cpu` or `device='cpu'`. Without a value, the name alone."""
    if _on_command_line.get():
        if value is None:
            return flag(setting)
        return flag_with_value(setting, value)
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if value is None:
        return f"`{setting}`"
    return f"{setting}={value!r}"


def command(name: str, **settings: Any) -> str:
    """`visionmlp train --resume` or `visionmlp.train(resume=True)`."""
    options = [option(setting, value) for setting, value in settings.items()]
    if _on_command_line.get():
        return " ".join(["visionmlp", name, *options])
    function = f"visionmlp.{_PYTHON_NAMES.get(name, name)}"
    if not options:
        return function
    return f"{function}({', '.join(options)})"


def _with_commas(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    return str(value)


def quoted(word: str) -> str:
    if sys.platform != "win32":
        return shlex.quote(word)
    # cmd.exe knows only double quotes, and a backslash is an ordinary character there.
    if re.fullmatch(r"[\w@+=:./\\-]+", word):
        return word
    return '"' + word.replace('"', '""') + '"'
