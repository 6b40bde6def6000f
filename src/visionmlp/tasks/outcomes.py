"""What a model said of a group of images, beside the truth."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

# What a model gives. A clinician's reading may be decisions alone, and another tool's scores may only rank the images.
DECISIONS, SCORES, PROBABILITIES = "decisions", "scores", "probabilities"


@dataclass(frozen=True)
class Outcomes:
    labels: np.ndarray  # the task's targets: (N,) class indices or numbers, or (N, K) for several labels
    predicted: np.ndarray  # in the same form
    probabilities: np.ndarray  # (N, K), or (N, 0) for numbers
    patients: np.ndarray  # (N,) numbers; an image without a patient id has a number of its own
    real_hits: np.ndarray | None = None  # (N,) 1, 0, or NaN for an image without ReaL labels
    unfamiliar: np.ndarray | None = None  # (N,), if that was checked
    lacks: tuple[str, ...] = ()  # The arrays hold stand-ins for these, and no metric may rest on them.
    # Whether `predicted` also says which images are positive. If not, several positive classes go by their sum.
    has_own_rule: bool = False
    logits: np.ndarray | None = None  # for a rule for patients to pool; in the model's own order of classes

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: np.ndarray) -> "Outcomes":
        if np.array_equal(rows, np.arange(len(self))):
            return self
        by_image: dict[str, Any] = {name: own[rows] for name, own in vars(self).items() if isinstance(own, np.ndarray)}
        return replace(self, **by_image)

    def in_two_classes(self, is_positive: np.ndarray) -> "Outcomes":
        """As negative (0) and positive (1), where `is_positive` tells the side of each class."""
        sums = np.stack([self.probabilities[:, side].sum(axis=1) for side in (~is_positive, is_positive)], axis=1)
        says_positive = is_positive[self.predicted]
        if is_positive.sum() > 1 and not self.has_own_rule:
            says_positive = sums[:, 1] >= 0.5
        labels = is_positive[self.labels].astype(int)
        return replace(self, labels=labels, predicted=says_positive.astype(int), probabilities=sums)

    def by_patient(self) -> "Outcomes":
        """One row for each patient and label, with the mean probabilities: two eyes with two labels count twice.

        The task has yet to decide by those means. Until then, a row holds its first image's prediction.
        """
        keys = np.column_stack([self.patients, np.nan_to_num(self.labels, nan=-1)])  # NaN would equal nothing.
        _, firsts, group = np.unique(keys, axis=0, return_index=True, return_inverse=True)
        totals = np.zeros((len(firsts), self.probabilities.shape[1]))
        np.add.at(totals, group.ravel(), self.probabilities)
        means = totals / np.bincount(group.ravel())[:, None]
        return replace(self.take(firsts), probabilities=means, real_hits=None, unfamiliar=None)


def number_patients(keys: Iterable[Hashable | None]) -> np.ndarray:
    """The same number for equal keys, and a new one for each None."""
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(object() if key is None else key, len(numbers)) for key in keys], np.int64)
