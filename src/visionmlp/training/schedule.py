"""What each step does: its images and its learning rate. Both are functions of the seed and the step alone."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, pairwise

import numpy as np

from visionmlp.config.recipe import Recipe
from visionmlp.training.augment import Draws, generator

_LONGEST_WARMUP = 0.1
_AIMED_STEPS, _FEWEST_EPOCHS, _MOST_EPOCHS = 1000, 5, 40
# Each epoch is validated and saved, which on a handful of images would take longer than the training.
_MOST_EPOCHS_FOR_MIN_STEPS = 200
_FEWEST_EPOCHS_FOR_STEPS = 3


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
    if recipe.repeats > 1:
        return [random.permutation(batch) for batch in batches]
    return batches


def micro_batches(
    labels: np.ndarray, recipe: Recipe, first_step: int, micro_batch_size: int, rank: int = 0, world_size: int = 1
) -> Iterator[MicroBatch]:
    """One process's micro-batches from `first_step` on, without end."""
    per_epoch = batch_count(len(labels), recipe.batch_size)
    mixes = bool(recipe.mixup or recipe.cutmix)
    for epoch in count(first_step // per_epoch):
        for step, batch in enumerate(epoch_batches(labels, recipe, epoch), epoch * per_epoch):
            if step < first_step:
                continue
            first, end = len(batch) * rank // world_size, len(batch) * (rank + 1) // world_size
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


def epochs_of(recipe: Recipe, images: int) -> int:
    """The recipe's own, or else a number that suits this many training images."""
    if recipe.epochs:
        return recipe.epochs
    steps_an_epoch = batch_count(images, recipe.batch_size)
    if recipe.steps:
        return max(math.ceil(recipe.steps / steps_an_epoch), _FEWEST_EPOCHS_FOR_STEPS)
    usual = min(max(math.ceil(_AIMED_STEPS / steps_an_epoch), _FEWEST_EPOCHS), _MOST_EPOCHS)
    return max(usual, min(math.ceil(recipe.min_steps / steps_an_epoch), _MOST_EPOCHS_FOR_MIN_STEPS))


def fraction_done(recipe: Recipe, epochs_done: float, seconds: float) -> float:
    if recipe.time:
        return min(seconds / recipe.time, 1.0)
    return min(epochs_done / (recipe.epochs or 1), 1.0)


def learning_rate(recipe: Recipe, epochs_done: float, done: float) -> float:
    height = {"cosine": (1 + math.cos(math.pi * done)) / 2, "linear": 1 - done, "constant": 1.0}[recipe.schedule]
    rate = recipe.min_lr + (recipe.lr - recipe.min_lr) * height
    if not recipe.warmup_epochs:
        return rate
    # The cap keeps a long recipe sensible when --epochs or --time cuts it short.
    warmed = min(max(epochs_done / recipe.warmup_epochs, done / _LONGEST_WARMUP), 1.0)
    return recipe.warmup_lr + (rate - recipe.warmup_lr) * warmed
