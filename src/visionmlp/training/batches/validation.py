"""The validation split's batches: how large they are, and who decodes them."""

import math
from collections.abc import Generator, Sequence
from contextlib import closing
from functools import partial

import numpy as np
import torch

from visionmlp.data import ImageSet
from visionmlp.training.batches import workers
from visionmlp.training.batches.shared_images import are_files

_LARGEST_BATCH = 256


def validation_batch_size(usual: int, micro_batch_size: int, device: torch.device) -> int:
    """`usual` suits a CPU, and gives `evaluate`'s very scores. A GPU can score as many images as it can train on."""
    return max(usual, min(micro_batch_size, _LARGEST_BATCH)) if device.type == "cuda" else usual


def validation_batches(
    images: ImageSet, asked_workers: int | None, batches: Sequence[Sequence[int]]
) -> Generator[np.ndarray]:
    """What `images.batches` gives. Streamed files are decoded by workers, since threads wait for one another."""
    if images.in_memory or asked_workers == 0 or len(batches) < 2 or not are_files(images):
        yield from images.batches(batches)
        return
    batch_bytes = len(batches[0]) * math.prod(images.preprocessing.size) * images.preprocessing.bytes_a_pixel
    count = min(asked_workers or workers.default_workers(batch_bytes, len(batches)), len(batches))
    with closing(workers.in_workers(partial(_load, images), batches, count, batch_bytes, needs_main=False)) as loaded:
        for _, arrays in loaded:
            yield arrays["pixels"].numpy()


def _load(images: ImageSet, indices: Sequence[int]) -> dict[str, np.ndarray]:
    return {"pixels": images.batch(indices)}
