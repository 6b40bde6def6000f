"""Writing files whole or not at all, and the conventions of our JSON and CSV files."""

import csv
import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from visionmlp.core.errors import UserError

PARTIAL_SUFFIX = ".partial"

_FORMULA = re.compile(r"'*(?:[\t\r]|\s*[=+\-@])")
_NUMBER = re.compile(r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?", re.ASCII)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path beside `path` to write to. It takes `path`'s place only once it is whole and on disk."""
    partial = path.with_name(f".{path.name}.{os.getpid()}{PARTIAL_SUFFIX}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield partial
        with partial.open("rb+") as written:
            os.fsync(written.fileno())
        partial.replace(path)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        with suppress(OSError):
            partial.unlink()


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode("utf-8", "backslashreplace"))


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    except ValueError as error:
        raise UserError(f"{path} is damaged: it is not valid JSON ({error}).") from error
    if not isinstance(content, dict):
        raise UserError(f"{path} is damaged: it does not hold a JSON object.")
    return content


def check_format_version(path: Path, found: object, newest: int) -> None:
    """Refuse a stored file that has no version, or one that this release does not know."""
    if not isinstance(found, int) or found < 1:
        raise UserError(f"{path} is damaged, or was not written by visionmlp: it has no valid format version.")
    if found > newest:
        raise UserError(f"{path} has format version {found}, and this visionmlp reads up to {newest}. Upgrade it.")


def escape_cell(text: str) -> str:
    """Put a quote before text that a spreadsheet would run as a formula. Numbers such as -1 stay as they are."""
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def unescape_cell(text: str) -> str:
    """The inverse of `escape_cell`."""
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def print_csv(stream: IO[str], rows: Iterable[Sequence[object]]) -> None:
    for row in rows:
        cells = [escape_cell(cell) if isinstance(cell, str) else cell for cell in row]
        # With \n as the line end, the csv module would leave a \r inside a cell unquoted.
        has_return = any(isinstance(cell, str) and "\r" in cell for cell in cells)
        csv.writer(stream, lineterminator="\n", quoting=csv.QUOTE_ALL if has_return else 0).writerow(cells)


def write_csv(path: Path, rows: Iterable[Sequence[object]]) -> None:
    """Write rows, the header first, as UTF-8 with formulas escaped."""
    with replacing(path) as partial, partial.open("w", encoding="utf-8", errors="surrogateescape", newline="") as out:
        print_csv(out, rows)
