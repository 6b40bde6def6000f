"""An MkDocs hook: the pages that are made from the code, and those that lie outside docs/."""

import inspect
import io
import os
import re
from collections.abc import Iterator
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import Any
from unittest import mock

from mkdocs.structure.files import File, Files

import visionmlp
from visionmlp.cli import COMMANDS, main

ROOT = Path(__file__).parents[1]
RECIPES = "src/visionmlp/config/recipes"


def on_files(files: Files, config: Any) -> Files:
    pages = {"commands.md": _commands(), "functions.md": _functions(), "recipes.md": _recipes()}
    for name, blocks in pages.items():
        files.append(File.generated(config, name, content="\n\n".join(blocks)))
    for source in (ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md"):
        text = source.read_text("utf-8").replace("](docs/", "](")
        files.append(File.generated(config, source.name.replace("README", "index"), content=text))
    for source in (ROOT / "LICENSE", ROOT / "CITATION.cff", *ROOT.glob("examples/*.py")):
        files.append(File.generated(config, source.relative_to(ROOT).as_posix(), abs_src_path=str(source)))
    return files


def on_page_markdown(markdown: str, **_: Any) -> str:
    """The pages link as the repository is laid out, so that they can be read there too."""
    return (
        markdown.replace(f"](../{RECIPES})", "](recipes.md)")
        .replace("](../README.md)", "](index.md)")
        .replace("](../", "](")
    )


def on_page_content(html: str, **_: Any) -> str:
    """In a table, GitHub needs a backslash before a bar within code. MkDocs would show it."""
    return re.sub("<table>.*?</table>", lambda table: table[0].replace("\\|", "|"), html, flags=re.DOTALL)


def _commands() -> Iterator[str]:
    yield "# Commands"
    for name in COMMANDS:
        with mock.patch.dict(os.environ, COLUMNS="110"), redirect_stdout(io.StringIO()) as text, suppress(SystemExit):
            main([name, "--help"])
        yield f"## {name}\n\n```text\n{text.getvalue()}```"


def _functions() -> Iterator[str]:
    yield "# Python interface"
    for name in visionmlp.__all__:
        value = getattr(visionmlp, name)
        if inspect.isfunction(value):
            parameters = "".join(f"    {one},\n" for one in inspect.signature(value).parameters.values())
            yield f"## {name}\n\n```python\nvisionmlp.{name}(\n{parameters})\n```"
            yield f"```text\n{inspect.getdoc(value)}\n```"
        elif inspect.isclass(value):
            yield f"## {name}\n\n{inspect.getdoc(value)}"


def _recipes() -> Iterator[str]:
    yield "# Packaged recipes"
    for path in sorted((ROOT / RECIPES).glob("*.yaml"), key=lambda path: path.stem):
        yield f"## {path.stem}\n\n```yaml\n{path.read_text('utf-8')}```"
