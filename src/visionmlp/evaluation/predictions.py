"""predictions.csv: a row for each model and image."""

from collections.abc import Iterator, Sequence

import numpy as np

from visionmlp.evaluation.sets import PredictedSet
from visionmlp.inference.predictor import DECIMALS
from visionmlp.tasks import Task

_FURTHER_COLUMNS = ("label", "site", "patient", "set", "model", "seen_picture", "seen_patient")


class PredictionTable:
    """Holds no image and no model, so that a result is cheap to keep and can be pickled."""

    def __init__(self, sets: Sequence[PredictedSet], task: Task) -> None:
        self.columns = [*task.columns(), *_FURTHER_COLUMNS]
        self._rows: list[tuple[list[object], np.ndarray, list[object]]] = []
        for one in sets:
            outcomes, data = one.outcomes, one.data
            for row, sample in enumerate(one.samples):
                seen = (
                    [int(data.seen_pictures[row]), int(data.seen_patients[row])] if one.predictor.seen else [None] * 2
                )
                further = [task.label(outcomes.labels[row]), sample.site, sample.patient, one.name, one.model, *seen]
                self._rows.append(
                    ([sample.id, task.label(outcomes.predicted[row])], outcomes.probabilities[row], further)
                )

    def __iter__(self) -> Iterator[list[object]]:
        for start, probabilities, further in self._rows:
            yield [*start, *probabilities.round(DECIMALS).tolist(), *further]
