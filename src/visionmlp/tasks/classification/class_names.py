"""What the names of the classes say: which one is the finding, and whether they are grades."""

import re
from collections.abc import Sequence

from visionmlp.core.errors import UserError, did_you_mean
from visionmlp.core.naming import option

_WELL = re.compile(r"(?<![a-z])(?:normal|healthy|negative|neg|benign|control|none|absent|false|good|ok)s?(?![a-z])")
_NEGATED = re.compile(r"(?<![a-z])(?:no|not|without)(?![a-z])|^non(?!e$)|^(?:0|-1|n)$|[-−]$")
_GRADE = re.compile(r"(\D*?)(-?\d+)", re.ASCII)


def find_class(classes: Sequence[str], requested: str, setting: str) -> str:
    """The class that a user means, whatever the case of its letters."""
    if requested in classes:
        return requested
    matches = [name for name in classes if name.casefold() == requested.casefold()]
    if len(matches) != 1:
        known = f" The classes are {', '.join(classes)}." if len(classes) <= 10 else did_you_mean(requested, classes)
        raise UserError(f"{option(setting)} {requested!r} is not a class.{known}")
    return matches[0]


def choose_positive_class(classes: Sequence[str], requested: str | None = None) -> str | None:
    """The requested class; else, of two, the one whose name does not mean "nothing found"; else the second."""
    if requested is not None:
        return find_class(classes, requested, "positive_class")
    if len(classes) != 2:
        return None
    first, second = classes
    return first if _means_nothing_found(second) and not _means_nothing_found(first) else second


def _means_nothing_found(name: str) -> bool:
    return bool(_WELL.search(name.casefold())) != bool(_NEGATED.search(name.casefold()))


def find_grades(classes: Sequence[str]) -> tuple[int, ...] | None:
    """Each class's rank, if the names are 3 to 7 consecutive numbers after one prefix, such as `0` or `grade 0`.

    Longer runs of numbers, such as the ten digits, are more often names than grades.
    """
    matches = [match for name in classes if (match := _GRADE.fullmatch(name))]
    if not 3 <= len(matches) == len(classes) <= 7 or len({match[1].casefold() for match in matches}) > 1:
        return None
    # After a prefix, as in `grade-1`, a hyphen is no minus sign.
    numbers = [abs(int(match[2])) if match[1] else int(match[2]) for match in matches]
    ranks = tuple(number - min(numbers) for number in numbers)
    return ranks if sorted(ranks) == list(range(len(ranks))) else None
