"""The predictions on one set: a model's, or those that a reader or another tool gave in a file. And predictions.csv."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from visionmlp.data import Sample, Seen
from visionmlp.data.for_evaluation import ChosenImages
from visionmlp.data.splits.record import NO_SPLIT
from visionmlp.evaluation.subgroups import values_of
from visionmlp.inference.classifier import DECIMALS, UNFAMILIAR, Classifier, ModelOutputs
from visionmlp.inference.patients import IMAGES, Patients, are_named
from visionmlp.tasks import Calibration, Task
from visionmlp.tasks.calibration import PatientRule
from visionmlp.tasks.outcomes import DECISIONS, PROBABILITIES, Outcomes


@dataclass(frozen=True)
class PredictedSet:
    """A set is all internal, all external, or of unknown kind: a source that has both is made into two."""

    model: str
    path: Path | None
    classifier: Classifier | None  # A file of predictions has none.
    source: str  # as the user wrote it
    name: str
    data: ChosenImages
    outcomes: Outcomes  # in the evaluation's order of classes, which is the first model's
    label_map: Mapping[str, str] = field(default_factory=dict)  # the source's, which may merge the model's classes

    @cached_property
    def seen(self) -> Seen | None:
        if self.classifier and (seen := self.classifier.seen):
            return seen
        if self.data.is_seen_as_whole:
            return Seen(NO_SPLIT)
        return None

    @property
    def kind(self) -> str:
        return str(self.data.kinds[0])

    @property
    def samples(self) -> Sequence[Sample]:
        return self.data.samples

    @cached_property
    def patient_rule(self) -> PatientRule | None:
        """The model's, if the set names its patients."""
        if self.classifier and self.classifier.card.patient_rule and are_named(self.samples):
            return self.classifier.card.patient_rule
        return None

    def by_patient(self, rows: np.ndarray, task: Task, was_chosen: bool) -> tuple[Patients, Outcomes]:
        """By the `patient_rule`. `was_chosen` says that the evaluation has named the positive class."""
        classifier, rule, images = self.classifier, self.patient_rule, self.outcomes.take(rows)
        assert classifier and rule and images.logits is not None
        patients = Patients([self.samples[row] for row in rows])
        predicted, probabilities = patients.decide(classifier.task, images.logits, rule)
        outcomes = Outcomes(predicted, predicted, probabilities, np.arange(len(patients)))
        outcomes = task.merged(_in_order_of(task, outcomes, classifier, rule), self.label_map, self.model, rule)
        labels = patients.targets(task, images.labels, was_chosen or classifier.card.positive_class_was_chosen)
        return patients, replace(outcomes, labels=labels)

    def divided_by_kind(self) -> Iterator["PredictedSet"]:
        """The sets hold no pixels, so that the next model has the memory."""
        kinds = [kind for kind in ("internal", "external", "unknown") if kind in self.data.kinds]
        for kind in kinds:
            rows = np.flatnonzero(self.data.kinds == kind)
            name = self.name if len(kinds) == 1 else f"{self.name} ({kind} sites)"
            data = self.data.subset(rows)
            if len(kinds) > 1 and kind == "internal":  # That was known, whatever the user has said.
                data = replace(data, kind_is_stated=False)
            yield replace(self, name=name, data=data, outcomes=self.outcomes.take(rows))


def outcomes_of(classifier: Classifier, data: ChosenImages, outputs: ModelOutputs, task: Task) -> Outcomes:
    """`task` is the evaluation's, whose order of classes and positive classes may not be this model's."""
    predicted, probabilities = classifier.decide(outputs.logits)
    outcomes = Outcomes(data.labels, predicted, probabilities, data.patients, unfamiliar=outputs.unfamiliar)
    if classifier.card.patient_rule:
        outcomes = replace(outcomes, logits=outputs.logits)
    return _in_order_of(task, outcomes, classifier, classifier.calibration)


def _in_order_of(task: Task, outcomes: Outcomes, classifier: Classifier, rule: Calibration) -> Outcomes:
    has_own_rule = rule.threshold is not None and set(rule.positives) == set(task.positive_classes)
    outcomes = replace(outcomes, has_own_rule=has_own_rule)
    if classifier.classes == task.classes:
        return outcomes
    return task.reordered(outcomes, classifier.classes)


def patient_rows(sets: Sequence[PredictedSet], task: Task, was_chosen: bool) -> list[dict[str, object]]:
    """Those of patients.csv: one for each patient and each model that has a rule for them."""
    rows = []
    for one in sets:
        if one.patient_rule is None:
            continue
        patients, outcomes = one.by_patient(np.arange(len(one.samples)), task, was_chosen)
        is_seen = one.data.seen_pictures | one.data.seen_patients
        for row, (name, own) in enumerate(zip(patients.ids, patients.rows, strict=True)):
            answer = [name, task.label(outcomes.predicted[row]), *_cells(outcomes.probabilities[row], 0)]
            further = {"label": task.label(outcomes.labels[row]), IMAGES: len(own), "set": one.name, "model": one.model}
            seen = int(is_seen[own].any()) if one.seen else None
            rows.append({**dict(zip(task.columns(), answer, strict=True)), **further, "seen": seen})
    return rows


class PredictionTable:
    """A row for each model and image. It holds neither, so that a result is cheap to keep and can be pickled."""

    def __init__(self, sets: Sequence[PredictedSet], task: Task, carried: Sequence[str]) -> None:
        self._class_count = len(task.probability_classes)
        self._rows: list[tuple[list[object], np.ndarray | None, tuple[object, ...]]] = []
        for one in sets:
            outcomes, columns = one.outcomes, _further_columns(one, task, carried)
            self.columns = [*task.columns(), *columns]
            for row, further in enumerate(zip(*columns.values(), strict=True)):
                prediction = None if DECISIONS in outcomes.lacks else task.label(outcomes.predicted[row])
                probabilities = None if PROBABILITIES in outcomes.lacks else outcomes.probabilities[row]
                self._rows.append(([one.samples[row].id, prediction], probabilities, further))

    def __iter__(self) -> Iterator[list[object]]:
        for start, probabilities, further in self._rows:
            yield [*start, *_cells(probabilities, self._class_count), *further]


def _further_columns(one: PredictedSet, task: Task, carried: Sequence[str]) -> dict[str, Sequence[object]]:
    """Those after the probabilities."""
    outcomes, samples, count = one.outcomes, one.samples, len(one.samples)
    seen_pictures = seen_patients = None
    if one.seen and not one.data.is_seen_as_whole:
        seen_pictures, seen_patients = one.data.seen_pictures, one.data.seen_patients
    columns: dict[str, Sequence[object]] = {
        "label": list(map(task.label, outcomes.labels)),
        "site": [sample.site for sample in samples],
        "patient": [sample.patient for sample in samples],
        "set": [one.name] * count,
        "model": [one.model] * count,
        "seen_picture": _cells(seen_pictures, count),
        "seen_patient": _cells(seen_patients, count),
    }
    for name, values in task.further_columns(outcomes).items():
        columns[name] = _cells(values, count)
    for name in dict.fromkeys(carried):
        title = name
        while title in (*task.columns(), *columns, UNFAMILIAR):
            title = f"sheet_{title}"
        columns[title] = values_of(name, samples)
    columns[UNFAMILIAR] = _cells(outcomes.unfamiliar, count)
    return columns


def _cells(values: np.ndarray | None, count: int) -> list[object]:
    if values is None:
        return [None] * count
    if values.dtype == bool:
        values = values.astype(int)
    elif values.dtype.kind == "f":
        values = values.round(DECIMALS)
    return list(values.tolist())
