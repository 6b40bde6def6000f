"""The temperature and the decision threshold: fitted once on validation data, then frozen."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from visionmlp.core.errors import UserError
from visionmlp.tasks.classification.class_names import choose_positive_class

MIN_IMAGES_FOR_TEMPERATURE = 20
MIN_IMAGES_A_CLASS_FOR_THRESHOLD = 10
_TEMPERATURE_RANGE = (0.1, 10.0)
_THRESHOLD_RANGE = (0.001, 0.999)


@dataclass(frozen=True)
class Calibration:
    """How logits become probabilities, and probabilities a prediction. The defaults change nothing."""

    temperature: float = 1.0
    positive_class: str | None = None
    threshold: float | None = None
    validation_images: int = 0

    def __post_init__(self) -> None:
        threshold_fits = self.threshold is None or (0 < self.threshold < 1 and self.positive_class is not None)
        if not (0 < self.temperature < math.inf and threshold_fits and self.validation_images >= 0):
            raise UserError("A calibration needs a temperature above 0, and a threshold between 0 and 1.")

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        scaled = np.divide(logits, self.temperature, dtype=np.float64)
        scaled -= scaled.max(axis=1, keepdims=True)
        np.exp(scaled, out=scaled)
        scaled /= scaled.sum(axis=1, keepdims=True)
        return scaled

    def decide(self, probabilities: np.ndarray, classes: Sequence[str]) -> np.ndarray:
        """The index of each row's predicted class. Every entry point predicts through this."""
        if self.threshold is None:
            return probabilities.argmax(axis=1)
        positive = classes.index(self.positive_class)
        return np.where(probabilities[:, positive] >= self.threshold, positive, 1 - positive)

    def rule(self) -> str:
        if self.threshold is None:
            return "the class with the largest probability"
        return f"{self.positive_class} if its probability is at least {self.threshold:.4g}"

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def fit_calibration(
    labels: np.ndarray, logits: np.ndarray, classes: Sequence[str], positive_class: str | None = None
) -> Calibration:
    """Fit on validation data. What the data are too few to settle keeps its default."""
    labels, logits = np.asarray(labels), np.asarray(logits, dtype=np.float64)
    positive_class = choose_positive_class(classes, positive_class)
    if len(labels) < MIN_IMAGES_FOR_TEMPERATURE or not np.isfinite(logits).all():
        return Calibration(positive_class=positive_class)
    temperature = _fit_temperature(labels, logits)
    threshold = None
    if len(classes) == 2:
        positive = classes.index(positive_class)
        log_odds = (logits[:, positive] - logits[:, 1 - positive]) / temperature
        threshold = _fit_threshold(log_odds[labels == positive], log_odds[labels != positive])
    return Calibration(temperature, positive_class, threshold, len(labels))


def _fit_temperature(labels: np.ndarray, logits: np.ndarray) -> float:
    """Minimise the log loss, which is convex in 1 / temperature.

    Without a mistake in the data, the loss would fall for ever as the temperature goes to 0. So each target keeps
    a doubt of 1 / (N + 2), as in Platt's scaling, and the temperature is not lowered at all.
    """
    from scipy.optimize import minimize_scalar

    count, class_count = logits.shape
    logits = logits - logits.max(axis=1, keepdims=True)
    if not logits.any():
        return 1.0
    right = logits[np.arange(count), labels]
    others = (logits.sum(axis=1) - right) / (class_count - 1)
    target = np.mean(right + (others - right) / (count + 2))

    def loss(log_temperature: float) -> float:
        scale = math.exp(-log_temperature)
        return float(np.log(np.exp(logits * scale).sum(axis=1)).mean() - target * scale)

    best = math.exp(minimize_scalar(loss, bounds=np.log(_TEMPERATURE_RANGE), options={"xatol": 1e-4}).x)
    return round(best if right.any() else max(best, 1.0), 4)


def _fit_threshold(positives: np.ndarray, negatives: np.ndarray) -> float | None:
    """The probability with the best sensitivity + specificity (Youden), from the log odds of both classes.

    It lies midway between two validation images. None, for the largest probability, unless it gains more than
    one image of the smaller class is worth.
    """
    fewest = min(len(positives), len(negatives))
    if fewest < MIN_IMAGES_A_CLASS_FOR_THRESHOLD:
        return None
    positives, negatives = np.sort(positives), np.sort(negatives)
    seen = np.unique(np.concatenate([positives, negatives]))
    lowest, highest = (math.log(p / (1 - p)) for p in _THRESHOLD_RANGE)
    cuts = np.concatenate([[0.0], np.clip((seen[1:] + seen[:-1]) / 2, lowest, highest)])
    youden = np.searchsorted(negatives, cuts) / len(negatives) - np.searchsorted(positives, cuts) / len(positives)
    if youden.max() - youden[0] <= 1 / fewest + 1e-9:
        return None
    best = cuts[youden >= youden.max() - 1e-9]
    return 1 / (1 + math.exp(-best[np.abs(best).argmin()]))
