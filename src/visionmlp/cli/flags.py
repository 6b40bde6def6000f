"""Flags made from a group of settings, so that each setting is declared once."""

import argparse
import re
from collections.abc import Container, Mapping
from contextlib import suppress
from typing import Any, Literal, NoReturn, get_args, get_origin

from visionmlp.config.options import CommaSeparated, Options
from visionmlp.core.errors import UserError, did_you_mean
from visionmlp.core.naming import flag


class Parser(argparse.ArgumentParser):
    """Reports a mistake in one line, and takes no abbreviations, which a later flag could make ambiguous."""

    def __init__(self, **arguments: Any) -> None:
        super().__init__(allow_abbrev=False, **arguments)
        self.register("action", None, _Once)
        self.given: dict[str, tuple[str, Any]] = {}  # by setting: as it was typed, and its value
        self.lists: list[argparse.Action] = []  # the flags that take one word or several
        # By setting, as a message names it. argparse's own required groups would refuse two of them together.
        self.needs_one_of: dict[str, str] = {}
        # Before Python 3.14, argparse takes a value such as -1000:400 for a flag.
        self._negative_number_matcher = re.compile(r"-\.?\d")

    def parse_args(self, args: Any = None, namespace: Any = None) -> Any:
        """A misspelt flag is named first, since argparse would only say that a required one is missing."""
        # argparse keeps its list of flags private. The help has them all, in colour on a terminal.
        known = set(re.findall(r"--[a-z][a-z0-9-]*", self.format_help()))
        for word in args:
            if word == "--":
                break
            name = word.partition("=")[0]
            if name.startswith("--") and name not in known:
                raise UserError(f"Unknown flag {name}.{did_you_mean(name, sorted(known))} {self._hint}")
        try:
            return self._parse_once(args, namespace)
        except UserError:
            # In `--label-column dx MODEL` the flag has taken the model too. Then each such flag takes one word.
            for action in self.lists:
                action.nargs = 1
            with suppress(UserError):
                return self._parse_once(args, namespace)
            raise

    def _parse_once(self, args: Any, namespace: Any) -> Any:
        parsed = super().parse_args(args, namespace)
        if self.needs_one_of and not any(map(vars(parsed).get, self.needs_one_of)):
            self.error(f"Give {', or '.join(self.needs_one_of.values())}")
        return parsed

    def refuse_another_value(self, setting: str, typed: str, value: Any) -> None:
        """argparse would keep the last value, and drop the first without a word."""
        first_typed, first = self.given.setdefault(setting, (typed, value))
        if first != value:
            self.error(f"Give either {first_typed} or {typed}, not both")

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. {self._hint}")

    @property
    def _hint(self) -> str:
        return f"See `{self.prog} --help`."


class _Once(argparse.Action):
    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, option: str | None = None) -> None:
        if option:
            parser.refuse_another_value(self.dest, f"{option} {values}", values)
        setattr(namespace, self.dest, values)


class _Pairs(argparse.Action):
    """Collects NAME=VALUE words into a dictionary, over any number of uses of the flag."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, option: str | None = None) -> None:
        pairs = vars(namespace).setdefault(self.dest, {})
        for word in values:
            # The search starts at the second character, since a name such as a label may start with "=".
            cut = word.find("=", 1)
            if cut < 0:
                parser.error(f"{option} takes NAME=VALUE, not {word!r}")
            name, value = word[:cut], word[cut + 1 :]
            parser.refuse_another_value(f"{self.dest} {name}", f"{option} {word}", value)
            pairs[name] = value


def listing(title: str, lines: Mapping[str, str]) -> str:
    """For the end of the help: a line for each name."""
    width = max(map(len, lines))
    return "\n".join([f"{title}:", *(f"  {name:<{width}}  {line}" for name, line in lines.items())]).replace("%", "%%")


def add_options(
    parser: Parser, options: type[Options], title: str, only: Container[str] | None = None, **own_help: str
) -> None:
    """Add a flag for each described field. Only the flags that the user gives appear in the parsed arguments."""
    group = parser.add_argument_group(title)
    for name, field in options.model_fields.items():
        if field.description is None or (only is not None and name not in only):
            continue
        kinds = (field.annotation, *get_args(field.annotation))
        choices: list[str] = []
        for kind in kinds:
            if get_origin(kind) is Literal:
                choices += map(str, get_args(kind))
        how: dict[str, Any] = {"metavar": field.title or "|".join(choices) or "N"}
        if bool in kinds:
            how = {"action": argparse.BooleanOptionalAction}  # --no-compile undoes an earlier --compile.
        elif tuple[str, ...] in kinds and CommaSeparated not in field.metadata:
            how |= {"action": "extend", "nargs": "+"}
        elif get_origin(field.annotation) is dict:
            how = {"action": _Pairs, "nargs": "+", "metavar": field.title or "NAME=VALUE"}
        words = own_help.get(name, field.description).replace("%", "%%")
        action = group.add_argument(flag(name), default=argparse.SUPPRESS, help=words, **how)
        if how.get("action") == "extend":
            parser.lists.append(action)
