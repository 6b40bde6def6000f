"""Every figure of one group of images."""

from dataclasses import dataclass

import numpy as np

from visionmlp.tasks.classification.curves import calibration_error
from visionmlp.tasks.classification.per_class import score_classes
from visionmlp.tasks.estimate import Estimate, mean_over_classes, ratio
from visionmlp.tasks.outcomes import Outcomes, Task
from visionmlp.tasks.resampling import Resampling

_OF_THE_POSITIVE_CLASS = ("sensitivity", "specificity", "ppv", "npv", "prevalence")


@dataclass(frozen=True)
class Scores:
    overall: dict[str, Estimate]
    by_class: list[dict[str, Estimate]]


def score(outcomes: Outcomes, task: Task, resampling: Resampling) -> Scores:
    by_class = score_classes(outcomes, task, resampling)
    patients = resampling.patients_among(np.arange(len(outcomes)))

    def mean(values: np.ndarray, is_share: bool = False) -> Estimate:
        return Estimate(resampling.sum(values) / resampling.total, patients, is_share)

    probabilities, labels = outcomes.probabilities, outcomes.labels
    of_label = probabilities[np.arange(len(labels)), labels]
    overall = {
        "accuracy": mean(outcomes.predicted == labels, is_share=True),
        "top1_accuracy": mean(probabilities.argmax(axis=1) == labels, is_share=True),
    }
    if len(task.classes) > 5:
        overall["top5_accuracy"] = mean(_rank(probabilities, labels, of_label) < 5, is_share=True)
    if outcomes.real_hits is not None:
        overall["real_accuracy"] = _real_accuracy(outcomes.real_hits, resampling)
    overall["balanced_accuracy"] = mean_over_classes([own["sensitivity"] for own in by_class])
    for name in ("auroc", "average_precision"):
        overall[name] = _ranking_figure([own[name] for own in by_class], task, labels)
    if task.positive is not None:
        overall |= {name: by_class[task.positive][name] for name in _OF_THE_POSITIVE_CLASS}
    if task.grades is not None:
        overall["kappa"] = _quadratic_kappa(outcomes, task, resampling, patients)
    squared_error = np.einsum("nk,nk->n", probabilities, probabilities) - 2 * of_label + 1
    overall["brier"] = mean(squared_error / 2 if len(task.classes) == 2 else squared_error)
    overall["log_loss"] = mean(-np.log(np.maximum(of_label, 1e-15)))
    # Resampling can only add to this error, so its percentiles would be no interval for it: support 0 leaves them out.
    overall["calibration_error"] = Estimate(np.full(len(resampling.total), calibration_error(outcomes, task)))
    return Scores(overall, by_class)


def _rank(probabilities: np.ndarray, labels: np.ndarray, of_label: np.ndarray) -> np.ndarray:
    """How many classes come before the label. A tie goes to the earlier class, as with argmax."""
    is_earlier = np.arange(probabilities.shape[1]) < labels[:, None]
    return ((probabilities > of_label[:, None]) | ((probabilities == of_label[:, None]) & is_earlier)).sum(axis=1)


def _ranking_figure(by_class: list[Estimate], task: Task, labels: np.ndarray) -> Estimate:
    if len(task.classes) == 2 and task.positive is not None:
        return by_class[task.positive]
    return by_class[labels[0]] if (labels == labels[0]).all() else mean_over_classes(by_class)


def _real_accuracy(hits: np.ndarray, resampling: Resampling) -> Estimate:
    labelled = ~np.isnan(hits)
    if not labelled.any():
        return Estimate(undefined="no image has a ReaL label")
    draws = ratio(resampling.sum(hits == 1), resampling.sum(labelled))
    return Estimate(draws, resampling.patients_among(labelled), is_share=True)


def _quadratic_kappa(outcomes: Outcomes, task: Task, resampling: Resampling, patients: int) -> Estimate:
    """1 − E(a − b)² / (the same if a and b were independent), for the grades a of the label and b of the prediction."""
    if (outcomes.labels == outcomes.labels[0]).all():
        return Estimate(undefined=f"every image is labelled {task.classes[outcomes.labels[0]]}")
    grades = np.array(task.grades, dtype=np.float64)
    a, b = grades[outcomes.labels], grades[outcomes.predicted]
    observed, mean_a, mean_b, squares = (
        resampling.sum(v) / resampling.total for v in ((a - b) ** 2, a, b, a**2 + b**2)
    )
    return Estimate(1 - ratio(observed, squares - 2 * mean_a * mean_b), patients)
