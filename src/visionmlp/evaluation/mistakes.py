"""The pictures that the report shows."""

from itertools import chain, zip_longest

import numpy as np

from visionmlp.core.task_names import CLASSIFICATION
from visionmlp.data import ImageSet
from visionmlp.evaluation.report.page import Mistake
from visionmlp.evaluation.sets import PredictedSet
from visionmlp.images import decode
from visionmlp.tasks import Task
from visionmlp.tasks.outcomes import DECISIONS, PROBABILITIES

_SHOWN = 12
_SHOWN_SIDE = 320


def confident_mistakes(one: PredictedSet, task: Task) -> list[Mistake]:
    """With two classes, misses and false alarms share the places, so that the commoner kind does not hide the other."""
    outcomes = one.outcomes
    if DECISIONS in outcomes.lacks:
        return []
    labels, predicted = outcomes.labels, outcomes.predicted
    wrongness = task.wrongness(outcomes)
    worst_of_patient: dict[int, int] = {}
    for row in np.argsort(-wrongness, kind="stable"):
        if wrongness[row]:
            worst_of_patient.setdefault(outcomes.patients[row], row)
    has_classes = task.name == CLASSIFICATION
    wrong = list(worst_of_patient.values())
    if has_classes and len(task.classes) == 2:
        of_first, of_second = [row for row in wrong if labels[row] == 0], [row for row in wrong if labels[row] == 1]
        in_turn = [row for row in chain(*zip_longest(of_first, of_second)) if row is not None]
        wrong = sorted(in_turn[:_SHOWN], key=lambda row: labels[row])
    mistakes = []
    for row in wrong[:_SHOWN]:
        probability = float(wrongness[row]) if has_classes and PROBABILITIES not in outcomes.lacks else None
        names = task.text(labels[row]), task.text(predicted[row])
        mistakes.append(Mistake(one.samples[row].id, *names, probability, _sharp(one.data.images, row)))
    return mistakes


def _sharp(images: ImageSet, row: int) -> np.ndarray:
    """The picture itself, since the model's input is often too small to judge a mistake by."""
    return images.preprocessing.for_eye(images.preprocessing.levels(decode(images.samples[row].image, _SHOWN_SIDE)))
