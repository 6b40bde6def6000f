"""Labelled images as a model takes them, held in memory or decoded on demand. The pixels are the same."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from visionmlp.core.threads import in_threads
from visionmlp.data.manifest import Sample
from visionmlp.images import Preprocessing, decode


@dataclass(eq=False, repr=False)
class ImageSet:
    samples: Sequence[Sample]
    labels: np.ndarray  # the task's targets
    preprocessing: Preprocessing
    uncropped_side: int | None = None
    resized: Sequence[np.ndarray] | None = field(default=None, kw_only=True)
    uncropped: Sequence[np.ndarray] | None = field(default=None, kw_only=True)

    def __len__(self) -> int:
        return len(self.samples)

    @property
    def in_memory(self) -> bool:
        return self.resized is not None

    def image(self, index: int) -> np.ndarray:
        """uint8 (H, W, C) in the model's size; with `uncropped_side`, in its own aspect instead. Do not write to it."""
        if self.uncropped_side is None:
            return self._resized(index)
        if self.uncropped is not None:
            return self.uncropped[index]
        return self.preprocessing.uncropped(self._levels(index, self.uncropped_side), self.uncropped_side)

    def batches(self, index_batches: Iterable[Sequence[int]]) -> Iterator[np.ndarray]:
        """uint8 (B, H, W, C) in the model's size, for each list of indices."""
        return map(self._batch, index_batches) if self.in_memory else in_threads(self._batch, index_batches)

    def subset(self, rows: np.ndarray) -> "ImageSet":
        resized = None if self.resized is None else [self.resized[row] for row in rows]
        return ImageSet([self.samples[row] for row in rows], self.labels[rows], self.preprocessing, resized=resized)

    def _batch(self, indices: Sequence[int]) -> np.ndarray:
        batch = np.empty((len(indices), *self.preprocessing.size, self.preprocessing.channels), np.uint8)
        for row, index in enumerate(indices):
            batch[row] = self._resized(index)
        return batch

    def _resized(self, index: int) -> np.ndarray:
        if self.resized is not None:
            return self.resized[index]
        return self.preprocessing.resized(self._levels(index, self.preprocessing.needed_side))

    def _levels(self, index: int, side: int) -> np.ndarray:
        return self.preprocessing.levels(decode(self.samples[index].image, side))


def in_batches(rows: Sequence[int], size: int) -> list[Sequence[int]]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]
