"""A table as rows of cells below a header, and reading one from JSON lines or an XLSX workbook."""

import io
import json
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from visionmlp.config.data import DataOptions
from visionmlp.core import limits
from visionmlp.core.errors import UserError, listed
from visionmlp.core.naming import option
from visionmlp.core.spelling import match_name
from visionmlp.core.text import read_text
from visionmlp.data.sources.columns import REQUIRED, roles_in
from visionmlp.tasks.cells import Cell, as_cell, cell_text

# Its number as a spreadsheet shows it, and its cells. Those of a text file or a workbook are all text.
NumberedRow = tuple[int, list[Any]]
Place = tuple[int, int]  # a row's number and a column's position

_ROWS_ABOVE_HEADER = 50
_MERGED_RANGE = re.compile(rb"""mergeCell\s+ref=["']([A-Z]+)(\d+):[A-Z]+(\d+)["']""")
# openpyxl gives None for it, as for an empty cell. A formula whose result is empty text has the type `str`.
_UNCOMPUTED = re.compile(
    rb'<c r="([A-Z]+)(\d+)"(?![^>]*t="str")[^>/]*>\s*<f[^>]*(?:/>|>[^<]*</f>)\s*(?:<v\s*/>|<v></v>)?\s*</c>'
)
_SHOWS_TEXT = re.compile(r'"[^"]+"|\\\S|\d-\d')


@dataclass
class Table:
    header: list[str]
    rows: list[NumberedRow]  # below the header, without the empty ones
    # Of a text file:
    encoding: str | None = None  # if it is a guess
    separator: str | None = None
    # Of a workbook:
    uncomputed: set[Place] = field(default_factory=set)  # formulas without a stored value
    number_formats: dict[Place, str] = field(default_factory=dict)  # those that show text beside the number

    def __post_init__(self) -> None:
        self.rows = [row for row in self.rows if row[1] != self.header]  # Joined sheets repeat their header.

    def column(self, at: int) -> list[str]:
        """As text."""
        return [cell_at(cells, at) for _, cells in self.rows]

    def cells(self, at: int) -> list[Cell]:
        """With their types."""
        return [cells[at] if at < len(cells) and cells[at] != "" else None for _, cells in self.rows]


def cell_at(cells: Sequence[Cell], at: int) -> str:
    """As text."""
    return cell_text(cells[at]) if at < len(cells) else ""


class Header(NamedTuple):
    quality: tuple[int, int, int]  # required columns, all known columns, cells
    number: int
    cells: list[str]

    @property
    def is_usable(self) -> bool:
        return self.quality[0] == len(REQUIRED)


def find_header(rows: Iterable[NumberedRow], options: DataOptions) -> Header:
    """The first row that names the most of our columns. Failing that, the first of the widest rows, for the message."""
    best = Header((0, 0, 0), 0, [])
    for number, cells in islice(rows, _ROWS_ABOVE_HEADER):
        roles = roles_in(cells, options)
        quality = (len(roles.intersection(REQUIRED)), len(roles), sum(map(bool, cells)))
        if quality[:2] > best.quality[:2] or (quality > best.quality and not best.is_usable):
            best = Header(quality, number, cells)
    return best


def check_row_count(path: Path, count: int) -> None:
    if count > limits.MAX_SHEET_ROWS:
        raise UserError(f"{path} has more than {limits.MAX_SHEET_ROWS:,} rows, which is the limit. Divide it.")


def json_lines_table(path: Path, options: DataOptions, content: bytes | None = None) -> Table:
    text, encoding = read_text(path, options.encoding, content)
    check_row_count(path, text.count("\n"))
    records = {}
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        try:
            records[number] = {key: as_cell(value) for key, value in json.loads(line).items()}
        except (ValueError, RecursionError) as error:
            raise UserError(f"{path}, line {number}: not valid JSON ({error}). Each line holds one object.") from error
        except AttributeError:
            example = '{"file_name": "1.png", "label": "a"}'
            raise UserError(f"{path}, line {number}: write an object, such as {example}.") from None
    keys = dict.fromkeys(chain.from_iterable(records.values()))
    if not records:
        raise UserError(f"{path} is empty.")
    return Table(list(keys), [(number, list(map(record.get, keys))) for number, record in records.items()], encoding)


def read_workbook(path: Path, options: DataOptions, content: bytes | None = None) -> Table:
    """The worksheet is the one that has a usable header."""
    import openpyxl

    try:
        file = path.open("rb") if content is None else io.BytesIO(content)
        with file, zipfile.ZipFile(file) as archive, warnings.catch_warnings(action="ignore"):
            limits.check_unpacked_size(path, archive, limits.MAX_SHEET_BYTES)
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            sheets = {sheet.title: sheet for sheet in book.worksheets}
            headers = {title: find_header(_cell_rows(path, sheet, {}), options) for title, sheet in sheets.items()}
            title = _choose_worksheet(path, headers, options)
            return _read_worksheet(path, sheets[title], archive.read(sheets[title]._worksheet_path), headers[title])
    except UserError:
        raise
    except Exception as error:  # openpyxl has no error class of its own for a damaged file.
        raise UserError(
            f"{path} is damaged, locked with a password, or not an XLSX workbook ({error}). Save it as XLSX or CSV."
        ) from error


def _read_worksheet(path: Path, sheet: Any, xml: bytes, header: Header) -> Table:
    from openpyxl.utils import column_index_from_string

    formats: dict[Place, str] = {}
    rows = {number: cells for number, cells in _cell_rows(path, sheet, formats) if number > header.number}
    # A merged cell, such as one patient beside two eyes, counts for all its rows. openpyxl's fast mode knows of none.
    last = max(rows, default=0)
    for column, top, bottom in _MERGED_RANGE.findall(xml):
        at, first = column_index_from_string(column.decode()) - 1, rows.get(int(top), [])
        if at < len(first):
            for cells in filter(None, map(rows.get, range(int(top) + 1, min(int(bottom), last) + 1))):
                cells += [""] * (at + 1 - len(cells))
                cells[at] = first[at]
    uncomputed = set()
    for column, row in _UNCOMPUTED.findall(xml):
        if int(row) > header.number:
            uncomputed.add((int(row), column_index_from_string(column.decode()) - 1))
            rows.setdefault(int(row), [])
    return Table(header.cells, sorted(rows.items()), uncomputed=uncomputed, number_formats=formats)


def _choose_worksheet(path: Path, headers: dict[str, Header], options: DataOptions) -> str:
    usable = [title for title, header in headers.items() if header.is_usable]
    wanted, content = options.worksheet, "labels"
    if not usable and options.is_off("label"):
        usable, content = [title for title, header in headers.items() if header.quality[0]], "images"
    if wanted is None and len(usable) > 1:
        raise UserError(
            f"{path} has several worksheets with {content}: {listed(usable)}. Choose with {option('worksheet')}."
        )
    if wanted is None:
        wanted = max(headers, key=lambda title: headers[title].quality)
    title = match_name(wanted, headers)
    if title is None:
        raise UserError(f"{path} has no worksheet {wanted!r}. It has {listed(headers)}.")
    if not headers[title].cells:
        raise UserError(f"{path} is empty.")
    return title


def _cell_rows(path: Path, sheet: Any, formats: dict[Place, str]) -> Iterator[NumberedRow]:
    """`formats` gets the number formats that show more than a cell holds."""
    sheet.reset_dimensions()  # Some programs state too few rows, and openpyxl would believe them.
    for number, row in enumerate(sheet.iter_rows(), 1):
        check_row_count(path, number - 1)
        cells = list(map(_shown, row))
        for at, cell in enumerate(row):
            if isinstance(cell.value, int | float) and _SHOWS_TEXT.search(cell.number_format):
                formats[number, at] = cell.number_format
        if any(cells):
            yield number, cells


def _shown(cell: Any) -> str:
    """As the spreadsheet shows it, which is what a CSV file saved from it would hold."""
    value, text = cell.value, cell_text(as_cell(cell.value))
    if isinstance(value, bool):
        return text.upper()
    if isinstance(value, int | float) and "." not in text and set(cell.number_format) == {"0"}:
        return text.zfill(len(cell.number_format))  # The format 000 shows the number 7 as 007.
    return text
