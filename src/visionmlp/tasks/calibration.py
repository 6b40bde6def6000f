"""The temperature, the intercepts and the decision threshold: fitted once, then frozen."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, ClassVar, Literal, Self

import numpy as np

from visionmlp.core.errors import UserError
from visionmlp.core.task_names import CLASSIFICATION, MULTILABEL, REGRESSION, TaskName
from visionmlp.tasks.classification.class_names import either_of

Pooling = Literal["mean", "max"]


@dataclass(frozen=True)
class Calibration:
    """How logits become probabilities, and probabilities a prediction. The defaults change nothing.

    Every task first takes `logits / temperature + intercepts`. In regression that is the prediction itself.
    """

    temperature: float = 1.0
    positive_class: str | None = None
    threshold: float | None = None
    validation_images: int = 0
    intercepts: tuple[float, ...] = ()  # one a class, added to the logits after the temperature
    positive_classes: tuple[str, ...] = ()  # in place of `positive_class`, if there are several
    task: TaskName = CLASSIFICATION
    thresholds: tuple[float, ...] = ()  # one a label, in place of `threshold`. Without them, each is 0.5.

    unit: ClassVar[str] = "image"  # what it decides on

    def __post_init__(self) -> None:
        for name in ("intercepts", "positive_classes", "thresholds"):
            object.__setattr__(self, name, tuple(getattr(self, name)))
        threshold_fits = self.threshold is None or (0 < self.threshold < 1 and bool(self.positives))
        threshold_fits &= all(0 < threshold < 1 for threshold in self.thresholds)
        if not (0 < self.temperature < math.inf and threshold_fits and self.validation_images >= 0):
            raise UserError("A calibration needs a temperature above 0, and a threshold between 0 and 1.")

    @property
    def positives(self) -> tuple[str, ...]:
        if self.positive_classes or self.positive_class is None:
            return self.positive_classes
        return (self.positive_class,)

    def reordered(self, classes: Sequence[str], new_order: Sequence[str]) -> Self:
        """For the same `classes` in another order."""
        order = list(map(classes.index, new_order))
        intercepts = self.intercepts and tuple(np.take(self.intercepts, order).tolist())
        thresholds = self.thresholds and tuple(np.take(self.thresholds, order).tolist())
        return replace(self, intercepts=intercepts, thresholds=thresholds)

    def suits(self, classes: Sequence[str]) -> bool:
        if len(self.thresholds) not in (0, len(classes)) or (self.task == REGRESSION and len(classes) != 1):
            return False
        others = set(classes) - set(self.positives)
        has_both_sides = self.threshold is None or bool(others)
        return set(self.positives) <= set(classes) and has_both_sides and len(self.intercepts) in (0, len(classes))

    def scaled(self, logits: np.ndarray) -> np.ndarray:
        scaled = np.divide(logits, self.temperature, dtype=np.float64)
        if self.intercepts:
            scaled += self.intercepts
        return scaled

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        scaled = self.scaled(logits)
        scaled -= scaled.max(axis=1, keepdims=True)
        np.exp(scaled, out=scaled)
        scaled /= scaled.sum(axis=1, keepdims=True)
        return scaled

    def decide(self, probabilities: np.ndarray, classes: Sequence[str]) -> np.ndarray:
        """The index of each row's predicted class. Every entry point predicts through this."""
        if self.threshold is None:
            return probabilities.argmax(axis=1)
        # The threshold chooses between the positive classes and the others, and the largest probability among those.
        is_positive = np.isin(classes, self.positives)
        says_positive = probabilities[:, is_positive].sum(axis=1) >= self.threshold
        return np.where(says_positive[:, None] == is_positive, probabilities, -1).argmax(axis=1)

    @property
    def has_threshold(self) -> bool:
        return self.threshold is not None or bool(self.thresholds)

    @property
    def keeps_networks_decisions(self) -> bool:
        """Whether the threshold of two classes was not fitted, and only makes up for their intercepts."""
        if self.threshold is None or len(self.intercepts) != 2:
            return False
        shifted = sigmoid(self.intercepts[1] - self.intercepts[0])
        return math.isclose(self.threshold, shifted) or math.isclose(self.threshold, 1 - shifted)

    def rule(self) -> str:
        if self.task == REGRESSION:
            return "a number, in the units of its labels"
        if self.task == MULTILABEL:
            lowest, highest = min(self.thresholds, default=0.5), max(self.thresholds, default=0.5)
            cut = f"{lowest:.4g}" if lowest == highest else f"its own threshold, from {lowest:.4g} to {highest:.4g}"
            return f"each label whose probability is at least {cut}"
        if self.threshold is None:
            return "the class with the largest probability"
        whose = "their summed" if self.positive_classes else "its"
        return f"{either_of(self.positives)} if {whose} probability is at least {self.threshold_text}"

    @property
    def threshold_text(self) -> str:
        """Four digits, or as many as tell it from 1."""
        threshold = self.threshold or 0.5
        return f"{threshold:.{max(4, 1 - math.floor(math.log10(1 - threshold)))}g}"

    def to_dict(self) -> dict[str, Any]:
        content = {name: value for name, value in asdict(self).items() if value != ()}
        if self.task == CLASSIFICATION:
            del content["task"]
        return content


@dataclass(frozen=True)
class PatientRule(Calibration):
    """The same for the pooled logits of a patient's images. `validation_images` counts patients."""

    pooling: Pooling = "mean"

    unit = "patient"

    def rule(self) -> str:
        pooled = "the worst" if self.pooling == "max" else "the mean"
        return f"{super().rule()}, going by {pooled} of the patient's images"


def sigmoid(log_odds: float) -> float:
    return 1 / (1 + math.exp(-log_odds))


def mean_threshold(thresholds: Sequence[float]) -> float:
    """An ensemble's log odds are the mean of its models', so its threshold is the mean of theirs on that scale."""
    return sigmoid(statistics.fmean(math.log(one / (1 - one)) for one in thresholds))
