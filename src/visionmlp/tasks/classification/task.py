"""The task of naming one class for each image."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from visionmlp.tasks.classification import curves
from visionmlp.tasks.classification.calibration import Calibration, fit_calibration
from visionmlp.tasks.classification.class_names import choose_positive_class
from visionmlp.tasks.classification.grades import choose_grades
from visionmlp.tasks.classification.metrics import METRICS, Scorer
from visionmlp.tasks.estimate import Estimate
from visionmlp.tasks.outcomes import Outcomes
from visionmlp.tasks.resampling import Resampling
from visionmlp.tasks.task import Task


@dataclass(frozen=True)
class Classification(Task):
    classes: tuple[str, ...]
    positive: int | None = None  # the class that sensitivity is about
    grades: tuple[int, ...] | None = None  # each class's rank, where the classes are ordered

    metrics = METRICS

    @classmethod
    def of(
        cls,
        classes: Sequence[str],
        positive_class: str | None = None,
        graded: bool | None = None,
        class_order: Sequence[str] = (),
    ) -> Self:
        positive = choose_positive_class(classes, positive_class)
        grades = choose_grades(classes, graded, class_order)
        return cls(tuple(classes), None if positive is None else classes.index(positive), grades)

    @property
    def positive_class(self) -> str | None:
        return None if self.positive is None else self.classes[self.positive]

    @property
    def class_order(self) -> tuple[str, ...]:
        return tuple(name for _, name in sorted(zip(self.grades, self.classes, strict=True))) if self.grades else ()

    def targets(self, labels: Sequence[str]) -> np.ndarray:
        indices = {name: index for index, name in enumerate(self.classes)}
        return np.array([indices[label] for label in labels], np.int64)

    def strata(self, labels: Sequence[str]) -> Sequence[str]:
        return labels

    def calibrate(self, targets: np.ndarray, logits: np.ndarray) -> Calibration:
        return fit_calibration(targets, logits, self.classes, self.positive_class)

    def decide(self, logits: np.ndarray, calibration: Calibration) -> tuple[np.ndarray, np.ndarray]:
        probabilities = calibration.probabilities(logits)
        return calibration.decide(probabilities, self.classes), probabilities

    def label(self, target: int) -> str:
        return self.classes[target]

    def scorer(self, outcomes: Outcomes, resampling: Resampling) -> Scorer:
        return Scorer(outcomes, self, resampling)

    def by_class(self, scorer: Scorer) -> list[tuple[int, dict[str, Estimate]]]:
        counts = np.bincount(scorer.outcomes.labels, minlength=len(self.classes))
        return list(zip(counts.tolist(), scorer.by_class, strict=True))

    def curves(self, outcomes: Outcomes) -> dict[str, Any]:
        return {
            "confusion": curves.confusion(outcomes, self),
            "roc": curves.roc(outcomes, self),
            "reliability": curves.reliability(outcomes, self),
        }
