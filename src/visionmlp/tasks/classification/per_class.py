"""The figures of one class against the rest."""

import numpy as np

from visionmlp.tasks.estimate import Estimate, ratio
from visionmlp.tasks.outcomes import Outcomes, Task
from visionmlp.tasks.resampling import Resampling


def score_classes(outcomes: Outcomes, task: Task, resampling: Resampling) -> list[dict[str, Estimate]]:
    labels, predicted, count = outcomes.labels, outcomes.predicted, len(task.classes)
    everyone, right = np.arange(len(labels)), np.flatnonzero(labels == predicted)
    actual = resampling.count(everyone, labels, count)
    called = resampling.count(everyone, predicted, count)
    found = resampling.count(right, labels[right], count)
    total = resampling.total

    def share(top: np.ndarray, bottom: np.ndarray, rows: np.ndarray, reason: str) -> Estimate:
        if bottom[0] == 0:
            return Estimate(undefined=reason)
        return Estimate(ratio(top, bottom), resampling.patients_among(rows), is_share=True)

    figures = []
    for k, name in enumerate(task.classes):
        is_k, said_k = labels == k, predicted == k
        cleared = total - actual[k] - called[k] + found[k]
        own = {
            "sensitivity": share(found[k], actual[k], is_k, f"no image is labelled {name}"),
            "specificity": share(cleared, total - actual[k], ~is_k, f"every image is labelled {name}"),
            "ppv": share(found[k], called[k], said_k, f"no image was predicted as {name}"),
            "npv": share(cleared, total - called[k], ~said_k, f"every image was predicted as {name}"),
            "prevalence": share(actual[k], total, everyone, "there is no image"),
        }
        if reason := own["sensitivity"].undefined or own["specificity"].undefined:
            own["auroc"] = own["average_precision"] = Estimate(undefined=reason)
        else:
            auroc, precision = _ranking(outcomes.probabilities[:, k].copy(), is_k, total - actual[k], resampling)
            support = min(own["sensitivity"].support, own["specificity"].support)
            own["auroc"] = Estimate(auroc, support, is_share=True)
            own["average_precision"] = Estimate(precision, support, is_share=True)
        figures.append(own)
    return figures


def _ranking(
    scores: np.ndarray, is_positive: np.ndarray, negatives: np.ndarray, resampling: Resampling
) -> tuple[np.ndarray, np.ndarray]:
    """AUROC and average precision for every draw.

    Both depend only on how many negatives lie at and above each positive's score. So the images are binned once
    by those scores, and the negatives below them all, most of a large set, are never touched.
    """
    cuts = np.unique(scores[is_positive])
    rows = np.flatnonzero(scores >= cuts[0])
    cut = np.searchsorted(cuts, scores[rows], side="right") - 1
    kind = np.where(is_positive[rows], 0, np.where(scores[rows] == cuts[cut], 1, 2))

    def reduce(counts: np.ndarray) -> list[np.ndarray]:
        positive, tied, above = counts.reshape(3, len(cuts), -1)  # each from the highest cut down
        true, false = positive.cumsum(axis=0), (tied + above).cumsum(axis=0)
        misordered = (positive * (false - tied / 2)).sum(axis=0)
        return [true[-1].copy(), misordered, (positive * true / np.maximum(true + false, 1)).sum(axis=0)]

    bins = kind * len(cuts) + (len(cuts) - 1 - cut)
    positives, misordered, precisions = resampling.count(rows, bins, 3 * len(cuts), reduce)
    return 1 - ratio(misordered, positives * negatives), ratio(precisions, positives)
