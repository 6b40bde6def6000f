"""A CSV, TSV or TXT file as a table. The separator is the one that yields a usable header."""

import csv
import io
from collections.abc import Iterator
from pathlib import Path

from visionmlp.config.data import DataOptions
from visionmlp.core.errors import UserError
from visionmlp.core.files import unescape_cell
from visionmlp.core.text import read_text
from visionmlp.data.sources.locating import Locator
from visionmlp.data.sources.tables import NumberedRow, Table, check_row_count, find_header, trimmed
from visionmlp.data.sources.walking import has_image_suffix

_SEPARATORS = ",;\t|"


def read_delimited(path: Path, options: DataOptions, locator: Locator | None, content: bytes | None = None) -> Table:
    """With a `locator`, a first row that names an image is taken for a sheet without a header."""
    text, encoding = read_text(path, options.encoding, content)
    check_row_count(path, max(text.count("\n"), text.count("\r")) - 1)
    headers = {mark: find_header(_text_rows(path, text, mark, strict=False), options) for mark in _SEPARATORS}
    separator = max(headers, key=lambda mark: headers[mark].quality)
    header = headers[separator]
    if not header.cells:
        raise UserError(f"{path} is empty.")
    if len(header.cells) == 1:  # Spaces stand inside many cells, so they separate only where nothing else does.
        separator = " "
        header = find_header(_text_rows(path, text, separator, strict=False), options)
    rows = list(_text_rows(path, text, separator, strict=True))
    if separator == " ":
        rows = [(number, _with_whole_name(cells)) for number, cells in rows]
    if locator and not header.is_usable and rows and (made_up := _header_for(rows[0][1], options, locator)):
        return Table(made_up, rows, encoding, separator)
    return Table(header.cells, [row for row in rows if row[0] > header.number], encoding, separator)


def _with_whole_name(cells: list[str]) -> list[str]:
    """In `left eye.png 0`, the first space belongs to the name."""
    ends = [at for at, cell in enumerate(cells[:-1]) if has_image_suffix(cell)]
    return [" ".join(cells[: ends[0] + 1]), *cells[ends[0] + 1 :]] if len(ends) == 1 else cells


def _header_for(first: list[str], options: DataOptions, locator: Locator) -> list[str] | None:
    """If the first row names an image, there is no header. Columns whose meaning is open go by their numbers."""
    images = [at for at, cell in enumerate(first) if has_image_suffix(cell)]
    if not images and first[0] and locator.find(first[0]):
        images = [0]
    if not images:
        return None
    header = [str(at + 1) for at in range(len(first))]
    if len(images) == 1 and options.image_column is None:
        header[images[0]] = "image"
    others = [at for at, cell in enumerate(first) if cell and at not in images]
    if len(others) == 1 and options.label_column is None:
        header[others[0]] = "label"
    return header


def _text_rows(path: Path, text: str, separator: str, strict: bool) -> Iterator[NumberedRow]:
    ended = False

    def lines() -> Iterator[str]:
        nonlocal ended
        yield from io.StringIO(text, newline="")
        ended = True

    number = 0
    try:
        for number, cells in enumerate(csv.reader(lines(), delimiter=separator, skipinitialspace=True), 1):
            # Only a cell whose quote is still open makes the reader ask for a line after the last.
            if ended and strict:
                raise UserError(f"{path}, row {number}: a quotation mark is opened and never closed. Remove it.")
            cells = [unescape_cell(trimmed(cell)) for cell in cells]
            if any(cells):
                yield number, cells
    except csv.Error as error:
        if strict:
            raise UserError(f"{path}, row {number + 1}: {error}. Is a quotation mark left open?") from error
