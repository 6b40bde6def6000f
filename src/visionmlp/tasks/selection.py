"""The one figure by which training chooses its best model."""

from typing import Literal

import numpy as np

SelectionMetric = Literal["accuracy", "balanced_accuracy", "auroc", "loss", "kappa"]


def selection_score(name: SelectionMetric, labels: np.ndarray, probabilities: np.ndarray) -> float | None:
    """The figure, or None where it is undefined. Lower is better for "loss" alone.

    Predictions are by the largest probability, and kappa takes the classes in their order as grades.
    """
    from sklearn.metrics import cohen_kappa_score, roc_auc_score

    labels, probabilities = np.asarray(labels), np.asarray(probabilities, dtype=np.float64)
    if not len(labels) or not np.isfinite(probabilities).all():
        return None
    predicted, present = probabilities.argmax(axis=1), np.unique(labels)
    if name == "accuracy":
        return float(np.mean(predicted == labels))
    if name == "balanced_accuracy":
        return float(np.mean([np.mean(predicted[labels == k] == k) for k in present]))
    if name == "loss":
        return float(-np.log(np.maximum(probabilities[np.arange(len(labels)), labels], 1e-15)).mean())
    if len(present) < 2:
        return None
    if name == "auroc":
        return float(np.mean([roc_auc_score(labels == k, probabilities[:, k]) for k in present]))
    return float(cohen_kappa_score(labels, predicted, labels=np.arange(probabilities.shape[1]), weights="quadratic"))
