"""Which images each process takes at each step: a function of the seed and the step alone."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, pairwise

import numpy as np

from visionmlp.config.recipe import Recipe
from visionmlp.training.augment.draws import Draws, generator


@dataclass(frozen=True)
class MicroBatch:
    """What one process takes in one forward pass."""

    draws: Draws
    indices: np.ndarray  # into the training split; with a neighbour at either end where mixing needs one
    own: slice  # the rows that are its own, and not such neighbours
    batch_length: int
    is_last: bool


def batch_count(images: int, batch_size: int) -> int:
    # BatchNorm needs two images in every batch.
    return max(1, min(math.ceil(images / batch_size), images // 2))


def epoch_batches(labels: np.ndarray, recipe: Recipe, epoch: int) -> list[np.ndarray]:
    """Batches of nearly equal length: 33 images at batch 32 give 17 and 16, so none is dropped or left alone."""
    random = generator(recipe.seed, "order", epoch)
    order = _balanced(labels, random) if recipe.balance else random.permutation(len(labels))
    order = order.repeat(recipe.repeats)[: len(labels)]
    batches = np.array_split(order, batch_count(len(labels), recipe.batch_size))
    # Neighbours are mixed with each other, so an image's repeats must not stay side by side.
    return [random.permutation(batch) for batch in batches] if recipe.repeats > 1 else batches


def micro_batches(
    labels: np.ndarray, recipe: Recipe, first_step: int, micro_batch_size: int, rank: int = 0, processes: int = 1
) -> Iterator[MicroBatch]:
    """One process's micro-batches from `first_step` on, without end."""
    per_epoch = batch_count(len(labels), recipe.batch_size)
    mixes = bool(recipe.mixup or recipe.cutmix)
    for epoch in count(first_step // per_epoch):
        for step, batch in enumerate(epoch_batches(labels, recipe, epoch), epoch * per_epoch):
            if step < first_step:
                continue
            first, end = len(batch) * rank // processes, len(batch) * (rank + 1) // processes
            passes = batch_count(end - first, micro_batch_size)
            cuts = [first + (end - first) * cut // passes for cut in range(passes + 1)]
            for start, stop in pairwise(cuts):
                low, high = start, stop
                if mixes:  # Image 2i is mixed with image 2i + 1, so a pair that is cut in two is loaded on both sides.
                    low, high = start - start % 2, min(stop + stop % 2, len(batch))
                draws = Draws(recipe.seed, step, range(low, high))
                yield MicroBatch(draws, batch[low:high], slice(start - low, stop - low), len(batch), stop == end)


def _balanced(labels: np.ndarray, random: np.random.Generator) -> np.ndarray:
    classes = np.unique(labels)
    each = math.ceil(len(labels) / len(classes))
    drawn = [np.resize(random.permutation(np.flatnonzero(labels == label)), each) for label in classes]
    return random.permutation(np.concatenate(drawn))
