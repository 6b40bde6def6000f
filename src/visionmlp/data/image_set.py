"""A part of a data set, with its pictures either held in memory or decoded on demand. The pixels are the same."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from visionmlp.core.threads import in_threads
from visionmlp.data.manifest import Sample
from visionmlp.images import decode
from visionmlp.images.preprocessing import Preprocessing


@dataclass(eq=False, repr=False)
class Part:
    samples: Sequence[Sample]
    labels: np.ndarray  # int64 indices of classes
    preprocessing: Preprocessing
    whole_side: int | None = None
    fitted: Sequence[np.ndarray] | None = field(default=None, kw_only=True)
    whole: Sequence[np.ndarray] | None = field(default=None, kw_only=True)

    def __len__(self) -> int:
        return len(self.samples)

    @property
    def in_memory(self) -> bool:
        return self.fitted is not None

    def image(self, index: int) -> np.ndarray:
        """uint8 (H, W, C) in the model's size; with `whole_side`, in its own aspect instead. Do not write to it."""
        if self.whole_side is None:
            return self._fitted(index)
        if self.whole is not None:
            return self.whole[index]
        return self.preprocessing.whole(decode(self.samples[index].image, self.whole_side).pixels, self.whole_side)

    def batches(self, index_batches: Iterable[Sequence[int]]) -> Iterator[np.ndarray]:
        """uint8 (B, H, W, C) in the model's size, for each list of indices."""
        return map(self._batch, index_batches) if self.in_memory else in_threads(self._batch, index_batches)

    def _batch(self, indices: Sequence[int]) -> np.ndarray:
        batch = np.empty((len(indices), *self.preprocessing.size, self.preprocessing.channels), np.uint8)
        for row, index in enumerate(indices):
            batch[row] = self._fitted(index)
        return batch

    def _fitted(self, index: int) -> np.ndarray:
        if self.fitted is not None:
            return self.fitted[index]
        return self.preprocessing.fit(decode(self.samples[index].image, self.preprocessing.needed_side).pixels)
