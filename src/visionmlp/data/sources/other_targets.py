"""Labels that are not one class an image: several findings at once, or a measurement."""

import re
from collections import Counter
from collections.abc import Iterator

from visionmlp.core.errors import counted, listed
from visionmlp.core.naming import option
from visionmlp.data.findings import Finding, Question
from visionmlp.data.labels import labels_of, natural_order
from visionmlp.data.manifest import Sample

NO_MULTI_LABEL = "That is multi-label classification, which visionmlp does not do yet."

_LIST_MARKS = tuple("|;,；，、")
_LOOSE_MARKS = (" and ", *"+&/ ")  # These also stand inside the names of classes.
_MEASUREMENT = re.compile(r"[+-]?\d*[.,]?\d+(e[+-]?\d+)?", re.ASCII | re.IGNORECASE)
_ONE_GRADE = re.compile(r"\d+,(5|25|75)|[345]\+[345]")  # with a decimal comma, or Gleason's
_MOST_NUMBERED_GRADES = 20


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
        f"{counted(counts.total(), 'image')}, each of which would be a class. Predicting a number is regression, which "
        f"visionmlp does not do yet. Group the numbers into a few grades, or choose another {option('label_column')}."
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
                f"{NO_MULTI_LABEL} Train a model for each finding, from a column of 0 and 1; or, if each combination "
                f"is a class, give it a name of its own, as in {option('label_map', {cases[0]: 'NAME'})}."
            )
            return Question(summary) if mark in _LIST_MARKS and is_certain else Finding(summary)
    return None
