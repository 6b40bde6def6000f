"""A table as rows of text below a header, whatever file it came from."""

import datetime
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from visionmlp.config.data import DataOptions
from visionmlp.core import limits
from visionmlp.core.errors import UserError
from visionmlp.data.sources.columns import REQUIRED, roles_in

NumberedRow = tuple[int, list[str]]  # its number as a spreadsheet shows it, and its cells
Place = tuple[int, int]  # a row's number and a column's position

_ROWS_ABOVE_HEADER = 50
_PADDING = re.compile(r"^[\s\ufeff\u200b]+|[\s\ufeff\u200b]+$")


@dataclass
class Table:
    header: list[str]
    rows: list[NumberedRow]  # below the header, without the empty ones
    # Of a text file:
    encoding: str | None = None
    separator: str | None = None
    # Of a workbook:
    uncomputed: set[Place] = field(default_factory=set)  # formulas without a stored value
    number_formats: dict[Place, str] = field(default_factory=dict)  # those that show text beside the number

    def __post_init__(self) -> None:
        self.rows = [row for row in self.rows if row[1] != self.header]  # Joined sheets repeat their header.

    def column(self, at: int) -> list[str]:
        return [cell_at(cells, at) for _, cells in self.rows]


def cell_at(cells: Sequence[str], at: int) -> str:
    return cells[at] if at < len(cells) else ""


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


def trimmed(text: str) -> str:
    return text.strip() if text.isascii() else _PADDING.sub("", text)


def value_text(value: Any) -> str:
    """A cell's value as its owner would type it: 7 for 7.0, and nothing for a missing value."""
    if value is None or isinstance(value, bytes) or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, set | frozenset):
        value = sorted(value, key=str)
    if isinstance(value, list | tuple):
        return "|".join(map(value_text, value)) or "|"  # An empty list is no label, where a blank cell is unknown.
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    return trimmed(str(value))
