"""Telling a column of patient ids by its values, since its name may be anything, in any language."""

import math
import re
from collections import Counter
from collections.abc import Sequence

from visionmlp.tasks.classification.class_names import words_of

# Headers that may stand for the patient, though too loosely to be taken without asking.
_PATIENT_LIKE = re.compile(r"pa[tcz]ient|subj|participant|case|record|患者|(\b|_)id$", re.IGNORECASE)
_OF_A_PERSON = re.compile(r"\b(age|sex|gender|male|female|alter|âge|edad|возраст|пол)\b|年[龄齢]|性[别別]")
_MEASURED = re.compile(r"\b(height|width|weight|size|area|year|date|time|score|[xy] ?(min|max)?)\b")
_WHOLE_NUMBER = re.compile(r"(\d{1,18})(?:\.0)?", re.ASCII)
# Fractions, dates, times and sizes such as 640x480.
_NO_ID = re.compile(r"[+-]?\d*[.,]\d+|\d{1,4}([-./])\d\d?\1(\d\d|\d{4})([ T].*)?|\d+:\d\d.*|\d+ ?[x×] ?\d+")
_FEWEST_IDS = 8
_FEWEST_PLAIN_IDS = 15  # Words and small numbers are more often categories or scores.
_LARGEST_VITAL_SIGN = 300


def describes_a_person(header: str) -> bool:
    return bool(_OF_A_PERSON.search(" ".join(words_of(header))))


def may_hold_patients(header: str, cells: Sequence[str], labels: Sequence[str]) -> bool:
    """`cells` and `labels` have an entry for each row."""
    counts = Counter(filter(None, cells))
    repeated = sum(count for count in counts.values() if count > 1)
    is_the_label_again = len(counts) == len(set(labels)) == len(set(zip(cells, labels, strict=True))) > 1
    if not repeated or is_the_label_again or describes_a_person(header):
        return False
    if _PATIENT_LIKE.search(header):
        return True
    rows = counts.total()
    if len(counts) < _FEWEST_IDS or repeated < rows / 10 or max(counts.values()) > rows / 4:
        return False
    if _MEASURED.search(" ".join(words_of(header))):
        return False
    numbers = {int(match[1]) for value in counts if (match := _WHOLE_NUMBER.fullmatch(value))}
    if len(numbers) > 0.9 * len(counts):
        return _are_numbered_as_ids(numbers, rows)
    if 2 * sum(bool(_NO_ID.fullmatch(value)) for value in counts) > len(counts):
        return False
    if all(re.search(r"\d", value) for value in counts):
        return True
    # People's names, or hashes. A category has far more rows than a patient has.
    are_short = all(len(value.split()) <= 3 for value in counts)
    return are_short and len(counts) >= max(_FEWEST_PLAIN_IDS, rows / 10) and repeated > rows / 2


def _are_numbered_as_ids(numbers: set[int], rows: int) -> bool:
    lowest, span = min(numbers), max(numbers) - min(numbers) + 1
    if lowest >= 10_000:
        return not all(re.fullmatch(r"(19|20)\d\d[01]\d[0-3]\d", str(number)) for number in numbers)
    is_age_or_year = (lowest % 100 > 1 and lowest < _LARGEST_VITAL_SIGN) or 1900 <= lowest < 2100
    if not is_age_or_year and len(numbers) >= max(_FEWEST_PLAIN_IDS, 0.8 * span):
        return True  # They were counted up, as from 1 or 101 or 517.
    # Measurements repeat by chance, and ids far more often than that.
    by_chance = span * (1 - math.exp(-rows / span))
    return max(numbers) > _LARGEST_VITAL_SIGN and len(numbers) < 0.7 * by_chance


def has_too_many_sites(sites: Sequence[str], patients: Sequence[str]) -> bool:
    """A UK `Hospital Number` is a patient's id. A real site has many images, and many patients."""
    count, images = len(set(sites) - {""}), sum(map(bool, sites))
    if count < 10 or len(set(patients) - {""}) >= 2 * count:
        return False
    return images <= count * max(10, min(count, 100))
