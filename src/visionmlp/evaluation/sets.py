"""One model's predictions on one set, with what is known of each image."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from visionmlp.data import EvaluationData, Sample
from visionmlp.inference import Predictor
from visionmlp.tasks import Task
from visionmlp.tasks.outcomes import Outcomes, number_patients


@dataclass(frozen=True)
class PredictedSet:
    """A set is all internal, all external, or of unknown kind: a source that has both is made into two."""

    model: str
    predictor: Predictor
    source: str
    name: str
    data: EvaluationData
    outcomes: Outcomes  # in the evaluation's order of classes, which is the first model's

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


def outcomes_of(predictor: Predictor, data: EvaluationData, logits: np.ndarray, task: Task) -> Outcomes:
    predicted, probabilities = predictor.decide(logits)
    labels = data.images.labels
    if predictor.classes != task.classes:
        position = np.array([task.classes.index(name) for name in predictor.classes])
        labels, predicted, probabilities = position[labels], position[predicted], probabilities[:, position.argsort()]
    return Outcomes(labels, predicted, probabilities, number_patients(sample.patient for sample in data.images.samples))
