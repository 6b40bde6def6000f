"""The points behind the ROC, reliability and confusion plots."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from visionmlp.tasks.outcomes import Outcomes

if TYPE_CHECKING:
    from visionmlp.tasks.classification.task import Classification

_RELIABILITY_BINS = 10
_ROC_POINTS = 400


@dataclass(frozen=True)
class ReliabilityBin:
    stated: float
    observed: float
    images: int


@dataclass(frozen=True)
class RocCurve:
    false_positive_rate: list[float]
    true_positive_rate: list[float]


@dataclass(frozen=True)
class ConfusionCell:
    label: str
    prediction: str
    images: int


def reliability(outcomes: Outcomes, task: "Classification") -> list[ReliabilityBin]:
    """The stated probability against the observed fraction, in ten bins of equal width; empty bins are left out.

    With two classes the probability is the positive class's. With more it is the largest, against being right.
    """
    if len(task.classes) == 2 and task.positive is not None:
        stated, happened = outcomes.probabilities[:, task.positive], outcomes.labels == task.positive
    else:
        stated, happened = outcomes.probabilities.max(axis=1), outcomes.probabilities.argmax(axis=1) == outcomes.labels
    bins = np.searchsorted(np.linspace(0, 1, _RELIABILITY_BINS + 1)[1:-1], stated)
    points = []
    for index in np.unique(bins):
        rows = bins == index
        points.append(ReliabilityBin(float(stated[rows].mean()), float(happened[rows].mean()), int(rows.sum())))
    return points


def roc(outcomes: Outcomes, task: "Classification") -> RocCurve | None:
    """The positive class's curve if there are two classes, else the mean of each class's curve against the rest."""
    from sklearn.metrics import roc_curve

    present = np.unique(outcomes.labels)
    if len(present) < 2:
        return None
    if len(task.classes) == 2:
        false, true, _ = roc_curve(outcomes.labels == task.positive, outcomes.probabilities[:, task.positive])
        kept = np.unique(np.linspace(0, len(false) - 1, _ROC_POINTS).round().astype(int))
        false, true = false[kept], true[kept]
    else:
        grid = np.linspace(0, 1, _ROC_POINTS // 4) ** 2  # dense near 0, where the curves of many classes rise
        mean = np.mean([_true_rates(outcomes.probabilities[:, k], outcomes.labels == k, grid) for k in present], axis=0)
        false, true = np.append(0, grid), np.append(0, mean)
    return RocCurve(false.round(5).tolist(), true.round(5).tolist())


def _true_rates(scores: np.ndarray, is_positive: np.ndarray, false_rates: np.ndarray) -> np.ndarray:
    negatives, positives = np.sort(scores[~is_positive])[::-1], np.sort(scores[is_positive])
    cuts = np.append(negatives, -np.inf)[(false_rates * len(negatives)).astype(int)]
    return 1 - np.searchsorted(positives, cuts, side="right") / len(positives)


def confusion(outcomes: Outcomes, task: "Classification") -> list[ConfusionCell]:
    """The cells that are not 0, since most of a table of 1,000 by 1,000 are."""
    cells, counts = np.unique(np.stack([outcomes.labels, outcomes.predicted], axis=1), axis=0, return_counts=True)
    return [
        ConfusionCell(task.classes[label], task.classes[predicted], int(count))
        for (label, predicted), count in zip(cells, counts, strict=True)
    ]
