"""The pictures that the report shows."""

from collections.abc import Sequence
from itertools import chain, zip_longest

import numpy as np

from visionmlp.evaluation.report.page import Mistake
from visionmlp.evaluation.sets import PredictedSet

_SHOWN = 12


def confident_mistakes(one: PredictedSet, classes: Sequence[str]) -> list[Mistake]:
    """With two classes, misses and false alarms share the places, so that the commoner kind does not hide the other."""
    labels, predicted, samples = one.outcomes.labels, one.outcomes.predicted, one.samples
    confidence = one.outcomes.probabilities[np.arange(len(labels)), predicted]
    wrong = [row for row in np.argsort(-confidence, kind="stable") if labels[row] != predicted[row]]
    if len(classes) == 2:
        of_first, of_second = [row for row in wrong if labels[row] == 0], [row for row in wrong if labels[row] == 1]
        in_turn = [row for row in chain(*zip_longest(of_first, of_second)) if row is not None]
        wrong = sorted(in_turn[:_SHOWN], key=lambda row: labels[row])
    mistakes = []
    for row in wrong[:_SHOWN]:
        label, prediction = classes[labels[row]], classes[predicted[row]]
        mistakes.append(Mistake(samples[row].id, label, prediction, float(confidence[row]), one.data.images.image(row)))
    return mistakes
