"""Images for workers that are not forked, and would each be sent a copy of whatever is not in shared memory."""

import math
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from visionmlp.data import ImageSet
from visionmlp.data.stamps import is_stored
from visionmlp.images.decoding import LazyImage
from visionmlp.training.batches.workers import shared_memory_bytes


class SharedArrays(Sequence[np.ndarray]):
    """(H, W, C) of one type and any sizes, one after another in one block of shared memory."""

    def __init__(self, arrays: Sequence[np.ndarray]) -> None:
        self._shapes = np.array([array.shape for array in arrays])
        self._starts = np.cumsum([0, *(array.size for array in arrays)])
        dtype = torch.uint8 if arrays[0].dtype == np.uint8 else torch.float32
        self._block = torch.empty(int(self._starts[-1]), dtype=dtype).share_memory_()
        for index, array in enumerate(arrays):
            self[index][...] = array

    def __len__(self) -> int:
        return len(self._shapes)

    def __getitem__(self, index: Any) -> Any:
        start, shape = self._starts[index], self._shapes[index]
        return self._block.numpy()[start : start + math.prod(shape)].reshape(shape)


def in_shared_memory(images: ImageSet) -> ImageSet | None:
    """What `image` needs of images that are in memory, or None if shared memory has no room for that."""
    held = images.uncropped or images.resized
    assert held
    if sum(array.nbytes for array in held) > shared_memory_bytes():
        return None
    shared = SharedArrays(held)
    return replace(images, samples=(), resized=None if images.uncropped else shared, uncropped=shared)


def are_files(images: ImageSet) -> bool:
    return all(is_stored(sample.image) for sample in images.samples)


def would_be_copied(images: ImageSet) -> bool:
    """Whether streamed images are arrays or the like, and not files or the items of a Dataset."""
    return not all(isinstance(sample.image, str | os.PathLike | LazyImage) for sample in images.samples)
