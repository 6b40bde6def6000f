"""predictions.csv: a row for each model and image."""

from collections.abc import Iterator, Sequence

import numpy as np

from visionmlp.evaluation.sets import PredictedSet
from visionmlp.evaluation.subgroups import values_of
from visionmlp.inference.predictor import DECIMALS, UNFAMILIAR
from visionmlp.tasks import Classification, MultiLabel, Task
from visionmlp.tasks.outcomes import DECISIONS, PROBABILITIES

_FURTHER_COLUMNS = ("label", "site", "patient", "set", "model", "seen_picture", "seen_patient")
_OF_SEVERAL_POSITIVE = ("positive_probability", "positive_prediction")


class PredictionTable:
    """Holds no image and no model, so that a result is cheap to keep and can be pickled."""

    def __init__(self, sets: Sequence[PredictedSet], task: Task, carried: Sequence[str] = ()) -> None:
        carried = list(dict.fromkeys(carried))
        self.columns = [*task.columns(), *_FURTHER_COLUMNS]
        if len(task.positive_classes) > 1:
            self.columns += _OF_SEVERAL_POSITIVE
        if isinstance(task, MultiLabel):
            self.columns.append("unknown_labels")
        for name in carried:
            self.columns.append(f"sheet_{name}" if name in (*self.columns, UNFAMILIAR) else name)
        self.columns.append(UNFAMILIAR)
        self._class_count = len(task.probability_classes)
        self._rows: list[tuple[list[object], np.ndarray | None, tuple[object, ...]]] = []
        for one in sets:
            outcomes = one.outcomes
            for row, further in enumerate(zip(*_further_columns(one, task, carried), strict=True)):
                prediction = None if DECISIONS in outcomes.lacks else task.label(outcomes.predicted[row])
                probabilities = None if PROBABILITIES in outcomes.lacks else outcomes.probabilities[row]
                self._rows.append(([one.samples[row].id, prediction], probabilities, further))

    def __iter__(self) -> Iterator[list[object]]:
        for start, probabilities, further in self._rows:
            cells = [None] * self._class_count if probabilities is None else probabilities.round(DECIMALS).tolist()
            yield [*start, *cells, *further]


def _further_columns(one: PredictedSet, task: Task, carried: Sequence[str]) -> Iterator[Sequence[object]]:
    outcomes, samples = one.outcomes, one.samples
    blank = [None] * len(samples)
    yield [task.label(label) for label in outcomes.labels]
    yield [sample.site for sample in samples]
    yield [sample.patient for sample in samples]
    yield [one.name] * len(samples)
    yield [one.model] * len(samples)
    for flags in (one.data.seen_pictures, one.data.seen_patients):
        yield flags.astype(int).tolist() if one.seen else blank
    if len(task.positive_classes) > 1 and isinstance(task, Classification) and (two := task.in_two_classes(outcomes)):
        yield blank if PROBABILITIES in outcomes.lacks else two[0].probabilities[:, 1].round(DECIMALS).tolist()
        yield blank if DECISIONS in outcomes.lacks else two[0].predicted.tolist()
    if isinstance(task, MultiLabel):
        yield [task.unknown_labels(label) for label in outcomes.labels]
    for column in carried:
        yield values_of(column, samples)
    yield blank if outcomes.unfamiliar is None else outcomes.unfamiliar.astype(int).tolist()
