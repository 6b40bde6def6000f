"""One model's predictions on one set, with what is known of each image."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from visionmlp.core.task_names import MULTILABEL
from visionmlp.data import EvaluationData, Sample, Seen
from visionmlp.data.labels import match_name
from visionmlp.inference import Predictor
from visionmlp.inference.predictor import Outputs
from visionmlp.tasks import Task
from visionmlp.tasks.outcomes import Outcomes, number_patients


@dataclass(frozen=True)
class PredictedSet:
    """A set is all internal, all external, or of unknown kind: a source that has both is made into two."""

    model: str
    predictor: Predictor | Path  # or a file of predictions
    source: str
    name: str
    data: EvaluationData
    outcomes: Outcomes  # in the evaluation's order of classes, which is the first model's
    kind_is_assumed: bool = False

    @property
    def seen(self) -> Seen | None:
        return None if isinstance(self.predictor, Path) else self.predictor.seen

    @property
    def kind(self) -> str:
        return str(self.data.kinds[0])

    @property
    def samples(self) -> Sequence[Sample]:
        return self.data.images.samples

    def divided_by_kind(self) -> list["PredictedSet"]:
        kinds = [kind for kind in ("internal", "external", "unknown") if kind in self.data.kinds]
        if len(kinds) == 1:
            return [self]
        sets = []
        for kind in kinds:
            rows = np.flatnonzero(self.data.kinds == kind)
            name = f"{self.name} ({kind} sites)"
            sets.append(replace(self, name=name, data=self.data.subset(rows), outcomes=self.outcomes.take(rows)))
        return sets


def outcomes_of(predictor: Predictor, data: EvaluationData, outputs: Outputs, task: Task) -> Outcomes:
    predicted, probabilities = predictor.decide(outputs.logits)
    labels = data.images.labels
    if predictor.task.probability_classes != task.probability_classes:
        position = np.array([task.classes.index(name) for name in predictor.classes])
        probabilities = probabilities[:, position.argsort()]
        if task.name == MULTILABEL:
            labels, predicted = labels[:, position.argsort()], predicted[:, position.argsort()]
        else:
            labels, predicted = position[labels], position[predicted]
    patients = number_patients(sample.patient for sample in data.images.samples)
    calibration = predictor.calibration
    has_own_rule = calibration.threshold is not None and set(calibration.positives) == set(task.positive_classes)
    return Outcomes(
        labels, predicted, probabilities, patients, unfamiliar=outputs.unfamiliar, has_own_rule=has_own_rule
    )


def merged_classes(label_map: Mapping[str, str], classes: Sequence[str]) -> dict[int, int]:
    """Where a label map folds one of the model's classes into another, so that no image can have it any more."""
    renamed = {}
    for old, new in label_map.items():
        if (source := match_name(old, classes)) is not None:
            renamed[source] = match_name(new.strip(), classes)
    in_use = {match_name(new.strip(), classes) for new in label_map.values()}
    merged = {}
    for old, target in renamed.items():
        # If the target is itself renamed, the map translates another site's numbering, and merges nothing.
        if target is not None and old not in in_use and renamed.get(target, target) == target:
            merged[classes.index(old)] = classes.index(target)
    return merged if len(classes) - len(merged) > 1 else {}


def with_merged_predictions(outcomes: Outcomes, merged: Mapping[int, int], has_threshold: bool) -> Outcomes:
    """A model with a threshold keeps its decisions."""
    probabilities, predicted = outcomes.probabilities.copy(), outcomes.predicted.copy()
    for old, new in merged.items():
        probabilities[:, new] += probabilities[:, old]
        probabilities[:, old] = 0
        predicted[outcomes.predicted == old] = new
    if not has_threshold:
        predicted = probabilities.argmax(axis=1)
    return replace(outcomes, predicted=predicted, probabilities=probabilities)
