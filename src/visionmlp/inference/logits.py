"""Logits for a batch of pixels, and for a whole part of a data set on any number of processes."""

from typing import TYPE_CHECKING, Any

import numpy as np

from visionmlp.core.terminal import progress
from visionmlp.data import Part, Preprocessing
from visionmlp.inference.backend import Backend, TorchBackend

if TYPE_CHECKING:
    from visionmlp.core.processes import Processes

_PIXELS_A_BATCH = 2**20
_LARGEST_BATCH = 128


def default_batch_size(preprocessing: Preprocessing) -> int:
    height, width = preprocessing.size
    return max(1, min(_LARGEST_BATCH, _PIXELS_A_BATCH // (height * width)))


def batch_logits(backend: Backend, preprocessing: Preprocessing, pixels: np.ndarray, flips: bool) -> np.ndarray:
    """Fitted uint8 (B, H, W, C) to logits; with `flips`, their mean over each image and its mirror image."""
    images = preprocessing.normalize(pixels)
    logits = backend.logits(images)
    return (logits + backend.logits(images[..., ::-1].copy())) / 2 if flips else logits


def part_logits(
    backend: Backend,
    part: Part,
    preprocessing: Preprocessing,
    processes: "Processes",
    batch_size: int | None = None,
    flips: bool = False,
    title: str | None = None,
) -> np.ndarray:
    """Whole batches are dealt to the processes in turn, so the result is one process's, and no image counts twice."""
    size = batch_size or default_batch_size(preprocessing)
    batches = [range(start, min(start + size, len(part))) for start in range(0, len(part), size)]
    mine = batches[processes.rank :: processes.count]
    stream = (batch_logits(backend, preprocessing, pixels, flips) for pixels in part.batches(mine))
    shown = stream if title is None else _with_progress(stream, title, len(mine))
    shares = processes.gather(processes.on_each(lambda: list(shown)))
    ordered = [shares[index % processes.count][index // processes.count] for index in range(len(batches))]
    return np.concatenate(ordered) if ordered else np.empty((0, 0), np.float32)


def _with_progress(stream: Any, title: str, total: int) -> Any:
    with progress(title, total) as report:
        for done, logits in enumerate(stream, 1):
            report(done)
            yield logits


def compute_logits(
    model: Any,
    part: Part,
    preprocessing: Preprocessing,
    processes: "Processes",
    batch_size: int | None = None,
    flips: bool = False,
) -> np.ndarray:
    """A torch module's float32 (N, K) logits for the part, the same on every process."""
    return part_logits(TorchBackend(model), part, preprocessing, processes, batch_size, flips)
