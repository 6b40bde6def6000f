"""The points behind the ROC, reliability and confusion plots."""

import numpy as np

from visionmlp.tasks.outcomes import Outcomes, Task

_RELIABILITY_BINS = 10
_ROC_POINTS = 400


def reliability(outcomes: Outcomes, task: Task) -> list[dict[str, float]]:
    """The stated probability against the observed share, in ten bins of equal width; empty bins are left out.

    With two classes the probability is the positive class's. With more it is the largest, against being right.
    """
    if len(task.classes) == 2 and task.positive is not None:
        stated, happened = outcomes.probabilities[:, task.positive], outcomes.labels == task.positive
    else:
        stated, happened = outcomes.probabilities.max(axis=1), outcomes.probabilities.argmax(axis=1) == outcomes.labels
    bins = np.searchsorted(np.linspace(0, 1, _RELIABILITY_BINS + 1)[1:-1], stated)
    return [
        {"stated": float(stated[rows].mean()), "observed": float(happened[rows].mean()), "images": int(rows.sum())}
        for rows in (bins == index for index in np.unique(bins))
    ]


def calibration_error(outcomes: Outcomes, task: Task) -> float:
    gaps = (abs(row["stated"] - row["observed"]) * row["images"] for row in reliability(outcomes, task))
    return sum(gaps) / len(outcomes)


def roc(outcomes: Outcomes, task: Task) -> dict[str, list[float]] | None:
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
    return {"false_positive_rate": false.round(5).tolist(), "true_positive_rate": true.round(5).tolist()}


def _true_rates(scores: np.ndarray, is_positive: np.ndarray, false_rates: np.ndarray) -> np.ndarray:
    negatives, positives = np.sort(scores[~is_positive])[::-1], np.sort(scores[is_positive])
    cuts = np.append(negatives, -np.inf)[(false_rates * len(negatives)).astype(int)]
    return 1 - np.searchsorted(positives, cuts, side="right") / len(positives)


def confusion(outcomes: Outcomes, task: Task) -> list[dict[str, str | int]]:
    """The cells that are not 0, since most of a table of 1,000 by 1,000 are."""
    cells, counts = np.unique(np.stack([outcomes.labels, outcomes.predicted], axis=1), axis=0, return_counts=True)
    return [
        {"label": task.classes[label], "prediction": task.classes[predicted], "images": int(count)}
        for (label, predicted), count in zip(cells, counts, strict=True)
    ]
