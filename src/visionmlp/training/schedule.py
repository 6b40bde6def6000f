"""The length of a run and its learning rate, both as functions of the fraction of the run that is done."""

import math

from visionmlp.config.recipe import Recipe
from visionmlp.training.batches.plan import batch_count

_LONGEST_WARMUP = 0.1
_AIMED_STEPS, _FEWEST_EPOCHS, _MOST_EPOCHS = 1000, 5, 40
# Each epoch is validated and saved, which on a handful of images would take longer than the training.
_MOST_EPOCHS_FOR_MIN_STEPS = 200


def epochs_of(recipe: Recipe, images: int) -> int:
    """The recipe's own, or else a number that suits this many training images."""
    if recipe.epochs:
        return recipe.epochs
    steps_an_epoch = batch_count(images, recipe.batch_size)
    usual = min(max(math.ceil(_AIMED_STEPS / steps_an_epoch), _FEWEST_EPOCHS), _MOST_EPOCHS)
    return max(usual, min(math.ceil(recipe.min_steps / steps_an_epoch), _MOST_EPOCHS_FOR_MIN_STEPS))


def fraction_done(recipe: Recipe, epochs_done: float, seconds: float) -> float:
    return min(seconds / recipe.time if recipe.time else epochs_done / (recipe.epochs or 1), 1.0)


def learning_rate(recipe: Recipe, epochs_done: float, done: float) -> float:
    height = {"cosine": (1 + math.cos(math.pi * done)) / 2, "linear": 1 - done, "constant": 1.0}[recipe.schedule]
    rate = recipe.min_lr + (recipe.lr - recipe.min_lr) * height
    if not recipe.warmup_epochs:
        return rate
    # The cap keeps a long recipe sensible when --epochs or --time cuts it short.
    warmed = min(max(epochs_done / recipe.warmup_epochs, done / _LONGEST_WARMUP), 1.0)
    return recipe.warmup_lr + (rate - recipe.warmup_lr) * warmed
