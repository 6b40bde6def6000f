"""Whether classes are grades, and in which order. Words are never ordered by the alphabet."""

import re
from collections.abc import Sequence

from visionmlp.core.errors import UserError, listed
from visionmlp.core.naming import option
from visionmlp.tasks.classification.class_names import words_of

Grades = tuple[int, ...]  # each class's rank, from 0

_GRADE = re.compile(r"(\D*?)(-?\d+)(?:[.,]0+)?", re.ASCII)
_NUMBER = re.compile(r"(?:^-)?\d+(?:\.\d+)?", re.ASCII)
_NOTHING = "none|no|non|normal|healthy|absent|negative"
# Each scale has a pattern for each of its grades, from the lowest up.
_SCALES = (
    (_NOTHING, "doubtful|trace", "minimal|slight|very mild", "mild", "moderate", "severe", "very severe",
     "proliferative|proliferate|pdr"),
    (_NOTHING, "very low", "low", "medium|mid|moderate|intermediate", "high", "very high"),
    (_NOTHING, "early", "intermediate|moderate", "advanced|late"),
    (_NOTHING, "small", "medium", "large"),
    ("poor|bad", "fair", "good", "very good", "excellent"),
    (f"{_NOTHING}|0", "i", "ii", "iii", "iv", "v", "vi"),
)  # fmt: skip


def choose_grades(classes: Sequence[str], graded: bool | None, class_order: Sequence[str]) -> Grades | None:
    """The user's order, else the one that the names tell. With `graded`, there must be one."""
    if graded is False:
        return None
    if class_order:
        return ranks_in(class_order, classes)
    grades = find_grades(classes)
    return _grades_on_request(classes) if graded and grades is None else grades


def ranks_in(class_order: Sequence[str], classes: Sequence[str]) -> Grades:
    """The order may name more classes than there are, and spell them in another case or as 1 for 1.0."""

    def loosely(name: str) -> str | float:
        return float(name) if _NUMBER.fullmatch(name) else name.casefold()

    exact = {name: place for place, name in enumerate(class_order)}
    loose = {loosely(name): place for name, place in exact.items()}
    if lacking := [name for name in classes if loosely(name) not in loose]:
        raise UserError(f"{option('class_order')} lacks {listed(lacking)}. Name every class, from the lowest grade up.")
    grades = _ranks([exact.get(name, loose[loosely(name)]) for name in classes])
    if grades is None:
        raise UserError(f"{option('class_order')} must tell {listed(classes)} apart. Spell each as the data does.")
    return grades


def find_grades(classes: Sequence[str]) -> Grades | None:
    """Of 3 to 7 classes: consecutive numbers after one prefix, such as `0` or `grade 0`, or the words of a scale.

    Longer runs of numbers, such as the ten digits, are more often names than grades.
    """
    if not 3 <= len(classes) <= 7:
        return None
    for scale in _SCALES:
        if grades := _grades_on(scale, classes):
            return grades
    matches = [match for name in classes if (match := _GRADE.fullmatch(name))]
    if len(matches) < len(classes) or len({match[1].casefold() for match in matches}) > 1:
        return None
    # After a prefix, as in `grade-1`, a hyphen is no minus sign.
    numbers = [abs(int(match[2])) if match[1] else int(match[2]) for match in matches]
    return _ranks(numbers) if max(numbers) - min(numbers) == len(numbers) - 1 else None


def _grades_on(scale: Sequence[str], classes: Sequence[str]) -> Grades | None:
    places, subjects = [], set()
    for name in classes:
        text = " ".join(words_of(name))
        found = []
        for place, pattern in enumerate(scale):
            if match := re.search(rf"(?<!very )\b(?:{pattern})\b", text):
                found.append((place, text[: match.start()] + text[match.end() :]))
        if len(found) != 1:
            return None
        place, rest = found[0]
        places.append(place)
        subjects.add(" ".join(word for word in rest.replace("npdr", "dr").split() if not word.isdigit()))
    # `mild cataract` and `severe glaucoma` are not grades of one thing.
    return _ranks(places) if len(subjects - {""}) <= 1 else None


def _grades_on_request(classes: Sequence[str]) -> Grades:
    numbers = [float(match[0]) for name in classes if (match := _NUMBER.search(name))]
    if len(numbers) == len(classes) and (grades := _ranks(numbers)):
        return grades
    # Classes in any other order than the alphabet's have it from their source, as from classes.txt.
    is_alphabetical = list(classes) in (sorted(classes), sorted(classes, key=str.casefold))
    are_letters = all(len(name) == 1 and name.isascii() for name in classes)
    if len(classes) > 2 and (is_alphabetical or numbers) and not are_letters:
        raise UserError(
            f"Kappa needs the order of the grades, and the names {listed(classes)} do not tell it. "
            f"Give it with {option('class_order')}, from the lowest grade up."
        )
    return tuple(range(len(classes)))


def _ranks(values: Sequence[float]) -> Grades | None:
    """None if two are equal."""
    rank_of = {value: rank for rank, value in enumerate(sorted(values))}
    return tuple(rank_of[value] for value in values) if len(rank_of) == len(values) else None
