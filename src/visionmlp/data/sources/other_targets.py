"""Labels that are not one class an image: several findings at once, or a measurement."""

import re
from collections import Counter
from collections.abc import Iterator

from visionmlp.core.errors import counted, listed
from visionmlp.core.naming import option
from visionmlp.core.task_names import CLASSIFICATION, MULTILABEL, REGRESSION, TaskName
from visionmlp.data.findings import Finding, Question
from visionmlp.data.labels import labels_of, natural_order
from visionmlp.data.manifest import Sample
from visionmlp.data.sources.label_lists import EMPTY_LIST, is_row, multi_hot_rows
from visionmlp.data.sources.measurements import number_in

_LIST_MARKS = tuple("|;,；，、")
_LOOSE_MARKS = (" and ", *"+&/ ")  # These also stand inside the names of classes.
_MEASUREMENT = re.compile(r"[+-]?\d*[.,]?\d+(e[+-]?\d+)?", re.ASCII | re.IGNORECASE)
_ONE_GRADE = re.compile(r"\d+,(5|25|75)|[345]\+[345]")  # with a decimal comma, or Gleason's
_MOST_NUMBERED_GRADES = 20
_MOST_DECIMAL_GRADES = 100


def evident_task(samples: list[Sample], for_new_run: bool) -> TaskName:
    """A model that exists already may have learnt each combination or number as a class."""
    counts = Counter(labels_of(samples))
    if any(is_row(label) or label == EMPTY_LIST for label in counts):
        return MULTILABEL
    if not for_new_run:
        return CLASSIFICATION
    if any(row.count("1") != 1 for row in multi_hot_rows(counts).values()):
        return MULTILABEL
    if _are_fractions(counts):
        return REGRESSION
    has_bars = any("|" in label for label in counts)
    return MULTILABEL if has_bars and isinstance(_combinations("", set(counts)), Question) else CLASSIFICATION


def _are_fractions(counts: Counter[str]) -> bool:
    """Numbers with decimals, of which there are too many, or too many that occur once, to be grades."""
    numbers = [number for label in counts if (number := number_in(label)) is not None]
    lone = sum(count == 1 for count in counts.values())
    if len(numbers) < 0.9 * len(counts) or all(number.is_integer() for number in numbers):
        return False
    return (
        2 * lone > len(counts) > _MOST_NUMBERED_GRADES or lone == len(counts) > 2 or len(counts) > _MOST_DECIMAL_GRADES
    )


def check_labels(origin: str, samples: list[Sample]) -> Iterator[Finding]:
    counts = Counter(labels_of(samples))
    finding = _measurements(origin, counts) or _combinations(origin, set(counts))
    if finding:
        yield finding


def _measurements(origin: str, counts: Counter[str]) -> Finding | None:
    numbers = {float(label.replace(",", ".")) for label in counts if _MEASUREMENT.fullmatch(label)}
    if len(numbers) <= _MOST_NUMBERED_GRADES or len(numbers) < 0.9 * len(counts):
        return None
    lone = sum(count == 1 for count in counts.values())
    are_whole = all(number.is_integer() for number in numbers)
    if are_whole and (not lone or (min(numbers) in (0, 1) and max(numbers) <= len(numbers))):
        return None  # They number the classes.
    is_certain = 2 * lone > len(counts)
    summary = (
        f"The labels of {origin} look like measurements: {len(counts):,} different numbers for "
        f"{counted(counts.total(), 'image')}, each of which would be a class. To predict the number, give "
        f"{option('task', REGRESSION)}; if they are classes, {option('task', CLASSIFICATION)}."
    )
    return Question(summary) if is_certain else Finding(summary)


def _combinations(origin: str, labels: set[str]) -> Finding | None:
    for mark in _LIST_MARKS + _LOOSE_MARKS:
        parts = {label: {part.strip(" []'\"") for part in label.split(mark)} - {""} for label in labels}
        alone = {part for own in parts.values() if len(own) == 1 for part in own}
        uses = Counter(part for own in parts.values() for part in own)
        combined, is_certain = [], False
        for label, own in parts.items():
            # `carcinoma, ductal` and `carcinoma, lobular` share a part, and are plain classes all the same.
            shares_a_part = mark in "|;" and any(uses[part] > 1 for part in own)
            adds_to_a_class = mark in _LIST_MARKS and any(uses[part] > 2 for part in own & alone)
            is_list = mark == "," and label.startswith("[") and label.endswith("]")
            if (
                len(own) > 1
                and not _ONE_GRADE.fullmatch(label)
                and (own <= alone or shares_a_part or adds_to_a_class or is_list)
            ):
                combined.append(label)
                is_certain |= is_list or own <= alone or (shares_a_part and bool(own & alone))
        if combined:
            cases = natural_order(combined)
            summary = (
                f"Some labels of {origin} seem to name several classes at once, such as {listed(cases[:3])}. "
                f"If an image can have several labels, give {option('task', MULTILABEL)}; if each combination is a "
                f"class, {option('task', CLASSIFICATION)}."
            )
            return Question(summary) if mark in _LIST_MARKS and is_certain else Finding(summary)
    return None
