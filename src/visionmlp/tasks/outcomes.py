"""What a model said of a group of images, beside the truth."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Outcomes:
    labels: np.ndarray  # (N,) class indices
    predicted: np.ndarray  # (N,)
    probabilities: np.ndarray  # (N, K)
    patients: np.ndarray  # (N,) numbers; an image without a patient id has a number of its own
    real_hits: np.ndarray | None = None  # (N,) 1, 0, or NaN for an image without ReaL labels

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: np.ndarray) -> "Outcomes":
        if np.array_equal(rows, np.arange(len(self))):
            return self
        real_hits = None if self.real_hits is None else self.real_hits[rows]
        return Outcomes(
            self.labels[rows], self.predicted[rows], self.probabilities[rows], self.patients[rows], real_hits
        )

    def by_patient(self, decide: Callable[[np.ndarray], np.ndarray]) -> "Outcomes":
        """One row for each patient and label, with the mean probabilities: two eyes with two labels count twice."""
        pairs, group = np.unique(np.stack([self.patients, self.labels], axis=1), axis=0, return_inverse=True)
        totals = np.zeros((len(pairs), self.probabilities.shape[1]))
        np.add.at(totals, group.ravel(), self.probabilities)
        means = totals / np.bincount(group.ravel())[:, None]
        return Outcomes(pairs[:, 1], decide(means), means, pairs[:, 0])


def number_patients(keys: Iterable[Hashable | None]) -> np.ndarray:
    """The same number for equal keys, and a new one for each None."""
    numbers: dict[Hashable, int] = {}
    patients = []
    for key in keys:
        patients.append(numbers.setdefault(object() if key is None else key, len(numbers)))
    return np.array(patients, dtype=np.int64)
