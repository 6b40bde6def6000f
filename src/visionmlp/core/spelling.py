"""Ordering the names of classes, sites and patients, and telling when two are spellings of one."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from decimal import Decimal

from visionmlp.core.errors import listed

_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?", re.ASCII)
_DIGITS = re.compile(r"(\d+)", re.ASCII)
_INVISIBLE = re.compile("[\u00ad\u200b-\u200f\u2060\ufeff]")
_SPREADSHEET_MARKS = re.compile(r"(?<=\d)(\.0+|,00?)$|(?<=\d),(?=\d{3}\b)")
_WORD_OR_NUMBER = re.compile(r"\d+|[^\d\s_.,:/#'\u00ad\u200b-\u2015\u2060\ufeff-]+")
_GAP = re.compile(r"(?<=\S)[\s_\u2010-\u2015-]+(?=\w)")


def folded(text: str) -> str:
    """Text without the differences of case, and of how systems encode accents."""
    return unicodedata.normalize("NFC", text).casefold()


def plain(name: str) -> str | Decimal:
    """What is left of a name without its case, its spacing, and the way in which a number is written."""
    text = folded(unicodedata.normalize("NFKC", _INVISIBLE.sub("", name))).strip()
    if _NUMBER.fullmatch(text):
        return Decimal(text)
    return _GAP.sub(" ", text)


def plain_id(name: str) -> tuple[str, ...]:
    """A patient's id as its words and numbers alone, so that `P7`, `p-007` and `P 7.0` are one."""
    text = _SPREADSHEET_MARKS.sub("", folded(unicodedata.normalize("NFKC", name)))
    return tuple(piece.lstrip("0") for piece in _WORD_OR_NUMBER.findall(text))


def natural_order(names: Iterable[str]) -> list[str]:
    """Sorted as people would: -1, 2, 10, then `grade 2`, `Grade 10`."""
    return sorted(names, key=_natural_key)


def _natural_key(name: str) -> tuple[object, ...]:
    if _NUMBER.fullmatch(name):
        return (0, float(name), name)
    pieces: list[object] = list(_DIGITS.split(folded(name)))
    pieces[1::2] = map(int, _DIGITS.findall(folded(name)))
    return (1, pieces, name)


def match_name(name: str, known: Iterable[str]) -> str | None:
    """The known name that is `name`, or the only one that differs from it in case alone."""
    close = [other for other in known if folded(other) == folded(name)]
    if name in close:
        return name
    return close[0] if len(close) == 1 else None


def by_spelling(names: Iterable[str]) -> dict[str | Decimal, list[str]]:
    """The names in groups that have one `plain` form."""
    groups = defaultdict(list)
    for name in names:
        groups[plain(name)].append(name)
    return groups


def alike(names: Iterable[str]) -> list[str]:
    """A line for each group of names that differ only in case, in spacing, or in how a number is written."""
    return [listed(group) for group in by_spelling(sorted(names)).values() if len(group) > 1]
