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
        in_turn = chain(*zip_longest(*([row for row in wrong if labels[row] == k] for k in (0, 1))))
        wrong = sorted([row for row in in_turn if row is not None][:_SHOWN], key=lambda row: labels[row])
    return [
        Mistake(
            samples[row].id,
            classes[labels[row]],
            classes[predicted[row]],
            float(confidence[row]),
            one.data.part.image(int(one.rows[row])),
        )
        for row in wrong[:_SHOWN]
    ]
