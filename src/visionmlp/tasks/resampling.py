"""The bootstrap over patients, as products of a sparse matrix with a table of weights.

A resample draws patients with replacement, which gives each a whole-number weight. Every metric is a function of
weighted sums, so one product gives a sum for all resamples at once. Draw 0 has all weights 1: the data themselves.
"""

import copy
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

_WEIGHTS_A_BLOCK = 2**22


class Resampling:
    def __init__(self, patients: np.ndarray, resamples: int, seed: int | Sequence[int]) -> None:
        distinct, self._patient = np.unique(patients, return_inverse=True)
        self.patients = count = len(distinct)
        random = np.random.default_rng(seed)
        width = max(16, _WEIGHTS_A_BLOCK // count)
        self._blocks = [np.ones((count, 1))]
        for start in range(0, resamples, width):
            columns = min(width, resamples - start)
            drawn = random.integers(count, size=(count, columns)) * columns + np.arange(columns)
            weights = np.bincount(drawn.ravel(), minlength=count * columns).reshape(count, columns)
            self._blocks.append(weights.astype(np.float32))
        self.total = self.sum(np.ones(len(patients)))

    def among(self, rows: np.ndarray) -> Self:
        """The same resamples, for some of the images."""
        some = copy.copy(self)
        some._patient = self._patient[rows]
        some.total = some.sum(np.ones(len(rows)))
        return some

    def patients_among(self, rows: np.ndarray) -> int:
        return int(np.count_nonzero(np.bincount(self._patient[rows])))

    def sum(self, values: np.ndarray) -> np.ndarray:
        """(N,) to (draws,)."""
        by_patient = np.bincount(self._patient, values, self.patients)
        return np.concatenate([by_patient.astype(block.dtype) @ block for block in self._blocks], dtype=np.float64)

    def count(
        self,
        rows: np.ndarray,
        bins: np.ndarray,
        bin_count: int,
        reduce: Callable[[np.ndarray], Any] = lambda counts: counts,
    ) -> np.ndarray:
        """How many of `rows` fall in each bin: (bin_count, draws). `reduce` shrinks it a block of draws at a time."""
        from scipy.sparse import csc_array

        table = csc_array((np.ones(len(bins), np.float32), (bins, self._patient[rows])), (bin_count, self.patients))
        return np.concatenate([reduce((table @ block).astype(np.float64)) for block in self._blocks], axis=-1)
