"""A CSV, TSV or XLSX file as rows of text. The separator or worksheet is the one that yields a usable header."""

import csv
import datetime
import io
import math
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from visionmlp.config.data import DataOptions
from visionmlp.core import limits
from visionmlp.core.errors import UserError, listed
from visionmlp.core.files import unescape_cell
from visionmlp.core.naming import option
from visionmlp.core.text import read_text
from visionmlp.data.labels import match_name
from visionmlp.data.sources.columns import REQUIRED, roles_in

NumberedRow = tuple[int, list[str]]  # its number as a spreadsheet shows it, and its cells

_SEPARATORS = ",;\t|"
_ROWS_ABOVE_HEADER = 50
_MERGED_RANGE = re.compile(rb"""mergeCell\s+ref=["']([A-Z]+)(\d+):[A-Z]+(\d+)["']""")
_PADDING = re.compile(r"^[\s\ufeff\u200b]+|[\s\ufeff\u200b]+$")


class Table(NamedTuple):
    header: list[str]
    rows: Iterable[NumberedRow]  # below the header, without the empty ones
    encoding: str | None = None  # None for a workbook
    separator: str | None = None  # likewise


class _Header(NamedTuple):
    quality: tuple[int, int, int]  # required columns, all known columns, cells
    number: int
    cells: list[str]

    @property
    def is_usable(self) -> bool:
        return self.quality[0] == len(REQUIRED)


def read_table(path: Path, options: DataOptions) -> Table:
    if path.suffix.lower() in (".xlsx", ".xlsm") or zipfile.is_zipfile(path):
        return _read_workbook(path, options)
    text, encoding = read_text(path)
    _check_row_count(path, max(text.count("\n"), text.count("\r")) - 1)
    headers = {mark: _find_header(_text_rows(path, text, mark, strict=False), options) for mark in _SEPARATORS}
    separator = max(headers, key=lambda mark: headers[mark].quality)
    header = headers[separator]
    if not header.cells:
        raise UserError(f"{path} is empty.")
    rows = (row for row in _text_rows(path, text, separator, strict=True) if row[0] > header.number)
    return Table(header.cells, rows, encoding, separator)


def _find_header(rows: Iterable[NumberedRow], options: DataOptions) -> _Header:
    """The first row that names the most of our columns. Failing that, the first of the widest rows, for the message."""
    best = _Header((0, 0, 0), 0, [])
    for number, cells in islice(rows, _ROWS_ABOVE_HEADER):
        roles = roles_in(cells, options)
        quality = (len(roles.intersection(REQUIRED)), len(roles), sum(map(bool, cells)))
        if quality[:2] > best.quality[:2] or (quality > best.quality and not best.is_usable):
            best = _Header(quality, number, cells)
    return best


def _check_row_count(path: Path, count: int) -> None:
    if count > limits.MAX_SHEET_ROWS:
        raise UserError(f"{path} has more than {limits.MAX_SHEET_ROWS:,} rows, which is the limit. Divide it.")


def _trimmed(text: str) -> str:
    return text.strip() if text.isascii() else _PADDING.sub("", text)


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
            cells = [unescape_cell(_trimmed(cell)) for cell in cells]
            if any(cells):
                yield number, cells
    except csv.Error as error:
        if strict:
            raise UserError(f"{path}, row {number + 1}: {error}. Is a quotation mark left open?") from error


def _read_workbook(path: Path, options: DataOptions) -> Table:
    import openpyxl

    try:
        with path.open("rb") as file, zipfile.ZipFile(file) as archive, warnings.catch_warnings(action="ignore"):
            limits.check_unpacked_size(path, archive, limits.MAX_SHEET_BYTES)
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            sheets = {sheet.title: sheet for sheet in book.worksheets}
            headers = {title: _find_header(_cell_rows(path, sheet), options) for title, sheet in sheets.items()}
            title = _choose_worksheet(path, headers, options.worksheet)
            header = headers[title]
            rows = {number: cells for number, cells in _cell_rows(path, sheets[title]) if number > header.number}
            _fill_merged(rows, archive.read(sheets[title]._worksheet_path))
            return Table(header.cells, rows.items())
    except UserError:
        raise
    except Exception as error:  # openpyxl has no error class of its own for a damaged file.
        raise UserError(
            f"{path} is damaged, locked with a password, or not an XLSX workbook ({error}). Save it as XLSX or CSV."
        ) from error


def _choose_worksheet(path: Path, headers: dict[str, _Header], wanted: str | None) -> str:
    usable = [title for title, header in headers.items() if header.is_usable]
    if wanted is None and len(usable) > 1:
        raise UserError(
            f"{path} has several worksheets with labels: {listed(usable)}. Choose with {option('worksheet')}."
        )
    title = max(headers, key=lambda title: headers[title].quality) if wanted is None else match_name(wanted, headers)
    if title is None:
        raise UserError(f"{path} has no worksheet {wanted!r}. It has {listed(headers)}.")
    if not headers[title].cells:
        raise UserError(f"{path} is empty.")
    return title


def _cell_rows(path: Path, sheet: Any) -> Iterator[NumberedRow]:
    sheet.reset_dimensions()  # Some programs state too few rows, and openpyxl would believe them.
    for number, row in enumerate(sheet.iter_rows(), 1):
        _check_row_count(path, number - 1)
        cells = [_cell_text(cell) for cell in row]
        if any(cells):
            yield number, cells


def _fill_merged(rows: dict[int, list[str]], worksheet: bytes) -> None:
    """Give a merged cell, such as one patient beside two eyes, to all its rows. openpyxl's fast mode does not."""
    from openpyxl.utils import column_index_from_string

    last = max(rows, default=0)
    for column, top, bottom in _MERGED_RANGE.findall(worksheet):
        at, first = column_index_from_string(column.decode()) - 1, rows.get(int(top), [])
        if at < len(first):
            for cells in filter(None, map(rows.get, range(int(top) + 1, min(int(bottom), last) + 1))):
                cells += [""] * (at + 1 - len(cells))
                cells[at] = first[at]


def _cell_text(cell: Any) -> str:
    value, text = cell.value, value_text(cell.value)
    if isinstance(value, bool):
        return text.upper()
    if isinstance(value, int | float) and "." not in text and set(cell.number_format) == {"0"}:
        return text.zfill(len(cell.number_format))  # The format 000 shows the number 7 as 007.
    return text


def value_text(value: Any) -> str:
    """A cell's value as its owner would type it: 7 for 7.0, and nothing for a missing value."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    return _trimmed(str(value))
