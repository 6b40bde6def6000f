"""Telling a column of patient ids by its values, since its name may be anything, in any language."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from visionmlp.tasks.classification.class_names import words_of

# Headers that may stand for the patient, though too loosely to be taken without asking.
_PATIENT_LIKE = re.compile(r"pa[tcz]ient|subj|participant|case|record|患者|(\b|_)id$", re.IGNORECASE)
_OF_A_PERSON = re.compile(r"\b(age|sex|gender|male|female|alter|âge|edad|возраст|пол)\b|年[龄齢]|性[别別]")
_MEASURED = re.compile(
    r"\b(height|width|weight|size|area|year|date|time|score|quality|iso|country|stage|[xy] ?(min|max)|[xy]$)\b"
)
_NUMBER_OF_A_PATIENT = re.compile(r"(hospital|clinic) (number|no|nr|num)")
_WHOLE_NUMBER = re.compile(r"(\d{1,18})(?:\.0)?", re.ASCII)
# Fractions, dates, times, sizes such as 640x480, and visual acuities.
_NO_ID = re.compile(
    r"[+-]?\d*[.,]\d+|\d{1,4}([-./])\d\d?\1(\d\d|\d{4})([ T].*)?|\d+:\d\d.*|\d+ ?[x×] ?\d+"
    r"|(19|20)\d\d-[01]\d|\d\d?[ -][A-Za-z]{3,9}[ -]\d{2,4}|(6|20)/\d+"
)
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
    rows = counts.total()
    if _PATIENT_LIKE.search(header):
        return len(counts) > 3 or rows < 30  # `Patient Position` and `camera_id` are categories.
    if len(counts) < _FEWEST_IDS or repeated < rows / 10 or max(counts.values()) > rows / 4:
        return False
    if _MEASURED.search(" ".join(words_of(header))):
        return False
    numbers = {int(match[1]) for value in counts if (match := _WHOLE_NUMBER.fullmatch(value))}
    if len(numbers) > 0.9 * len(counts):
        are_years_of_birth = 1900 <= min(numbers) < 2000
        if len(numbers) >= _FEWEST_PLAIN_IDS and not are_years_of_birth and _each_has_one_label(cells, labels, 0.97):
            return True  # People of one age would differ in their labels.
        return _are_numbered_as_ids(numbers, rows)
    if 2 * sum(bool(_NO_ID.fullmatch(value)) for value in counts) > len(counts):
        return False
    if all(re.search(r"\d", value) for value in counts):
        return True
    # People's names, or hashes. A category has far more rows than a patient has.
    are_short = all(len(value.split()) <= 3 for value in counts)
    return are_short and len(counts) >= max(_FEWEST_PLAIN_IDS, rows / 10) and repeated > rows / 2


def _each_has_one_label(cells: Sequence[str], labels: Sequence[str], share: float) -> bool:
    """Whether `share` of the repeated values have one label each, and too many of them for chance."""
    groups = defaultdict(list)
    for cell, label in zip(cells, labels, strict=True):
        if cell:
            groups[cell].append(label)
    repeated = [own for own in groups.values() if len(own) > 1]
    alike = [own for own in repeated if len(set(own)) == 1]
    commonest = max(Counter(labels).values()) / len(labels)
    by_chance = commonest ** sum(len(own) - 1 for own in alike)
    return len(alike) >= share * len(repeated) and by_chance < 1e-4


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


def may_be_patients_and_not_sites(
    header: str, sites: Sequence[str], patients: Sequence[str], labels: Sequence[str]
) -> bool:
    """A UK `Hospital Number` is a patient's id. A real site has many images, many patients and several labels."""
    count, images = len(set(sites) - {""}), sum(map(bool, sites))
    if count < _FEWEST_IDS or len(set(patients) - {""}) >= 2 * count:
        return False
    is_named_so = bool(_NUMBER_OF_A_PATIENT.fullmatch(" ".join(words_of(header))))
    follows_the_label = count > len(set(labels)) and _each_has_one_label(sites, labels, 0.9)
    return is_named_so or follows_the_label or (count >= 10 and images <= 6 * count)
