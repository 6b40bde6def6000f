"""Turning off, before a run, each augmentation that would erase the label.

Linear probes predict the labels of some training images, as they are and under each change. A cue that only helps,
as one camera's colours do, leaves the score nearly whole when it goes. The label itself takes the score with it.
"""

from contextlib import closing
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from visionmlp.config.recipe import Recipe
from visionmlp.core.distributed import Distributed
from visionmlp.core.naming import option
from visionmlp.core.terminal import log
from visionmlp.data import ImageSet
from visionmlp.models.own_modules import copy_module
from visionmlp.models.wrappers import WithFeatures
from visionmlp.speed import accelerate
from visionmlp.training.augment import generator
from visionmlp.training.finetuning import with_precision
from visionmlp.training.loader import Loader
from visionmlp.training.losses import loss_for
from visionmlp.training.schedule import batch_count
from visionmlp.training.setup import Setup
from visionmlp.training.state import autocast

# What a label may be a matter of, and the settings that change it.
_CHANGES = {
    "colour or brightness": ("colour", "lighting"),
    "fine detail": ("detail", "noise"),
    "size": ("zoom",),
    "left and right": ("flip",),
}
_MOST_IMAGES, _IMAGES_AT_ONCE = 160, 16
_FEWEST_CASES = 12  # of a class or finding. With fewer, its score is noise.
# A score collapses if it falls by this much, and to less than this fraction of what it was.
_LEAST_FALL, _MOST_LEFT = 0.3, 0.6
_PENALTIES = np.logspace(-2, 1, 7)  # for each feature
_THUMBNAIL_SIDE, _DIRECTIONS = 6, 16
_QUANTILES = (0.001, 0.01, 0.05, 0.25, 0.5, 0.75, 0.95, 0.99, 0.999)


def without_harmful_changes(setup: Setup, device: torch.device) -> Recipe:
    """The recipe with nothing left to guard, so that it repeats the run."""
    recipe, train = setup.recipe, setup.data.train
    rows = generator(recipe.seed, "guard").permutation(len(train))[:_MOST_IMAGES]
    sample = train.subset(rows).prepared_by(train.preprocessing)
    settled: dict[str, Any] = {"guarded": ()}
    before = None
    for matter, names in _CHANGES.items():
        change = {name: getattr(recipe, name) for name in names if name in recipe.guarded and getattr(recipe, name)}
        if not change or len(sample) < 2 * _FEWEST_CASES or recipe.is_probe:
            continue
        if before is None:
            before = _probe_scores(setup, sample, {}, device)
        if before.max() < _LEAST_FALL:
            break
        after = _probe_scores(setup, sample, change, device)
        log.debug(f"A probe's R² is {before.round(2)}, and with {change} it is {after.round(2)}.")
        fall = np.where(after < _MOST_LEFT * before, before - after, 0)
        if fall.max() >= _LEAST_FALL:
            settled |= dict.fromkeys(change, 0.0)
            worst, flags = fall.argmax(), " ".join(option(name, value) for name, value in change.items())
            log.info(
                f"The label seems to depend on {matter}, so training leaves that unchanged: a probe's R² would fall "
                f"from {before[worst]:.2f} to {after[worst]:.2f}. If that is only a shortcut, give {flags}."
            )
    if "test_flips" in recipe.guarded and not settled.get("flip", recipe.flip):
        settled["test_flips"] = False
    return recipe.model_copy(update=settled)


def _probe_scores(setup: Setup, sample: ImageSet, change: dict[str, float], device: torch.device) -> np.ndarray:
    """For each of the loss's targets, the best R² of any kind of features, with each image left out in turn."""
    from sklearn.linear_model import RidgeCV
    from sklearn.preprocessing import StandardScaler

    recipe = Recipe.parse({"seed": setup.recipe.seed, "batch_size": _IMAGES_AT_ONCE, "workers": 0} | change)
    loader = Loader(sample, recipe, loss_for(setup.data.task, recipe))
    network = accelerate(copy_module(setup.model)).to(device).eval()
    batches = []
    with closing(loader.batches(0, _IMAGES_AT_ONCE, Distributed(device))) as stream, torch.no_grad():
        for _, images, labels in islice(stream, batch_count(len(sample), _IMAGES_AT_ONCE)):
            parts = [labels, _features(network, images, setup.recipe), *_statistics(images.cpu())]
            batches.append([part.float().nan_to_num(0, 0, 0).cpu().numpy() for part in parts])
    targets, *kinds = (np.concatenate(parts, dtype=np.float64) for parts in zip(*batches, strict=True))

    scores = np.zeros(targets.shape[1])
    cases = np.minimum((targets > targets.min(axis=0)).sum(axis=0), (targets < targets.max(axis=0)).sum(axis=0))
    is_scored = cases >= _FEWEST_CASES
    for features in kinds:
        if features.size and is_scored.any():
            probe = RidgeCV(_PENALTIES * features.shape[1], alpha_per_target=True)
            probe.fit(StandardScaler().fit_transform(features), StandardScaler().fit_transform(targets[:, is_scored]))
            # Its score is minus the squared error, and the targets' variance is 1.
            scores[is_scored] = np.maximum(scores[is_scored], 1 + probe.best_score_)
    return scores


def _features(network: nn.Module, images: Tensor, recipe: Recipe) -> Tensor:
    with autocast(with_precision(recipe, network, images.device), images.device):
        return WithFeatures(network)(images)[1]


def _statistics(images: Tensor) -> list[Tensor]:
    """A pretrained network was taught to overlook colour, size and mirroring. These see them."""
    thumbnails = functional.adaptive_avg_pool2d(images, _THUMBNAIL_SIDE).flatten(1)
    grey = images.mean(dim=1, keepdim=True)
    down, across = grey.roll(1, 2) - grey.roll(-1, 2), grey.roll(1, 3) - grey.roll(-1, 3)
    edges = torch.hypot(down, across)
    planes = torch.cat([images, images - grey, edges], dim=1).flatten(2)
    levels = torch.from_numpy(np.quantile(planes.numpy(), _QUANTILES, axis=2)).transpose(0, 1).flatten(1)
    direction = (torch.atan2(down, across) / (2 * np.pi) * _DIRECTIONS).nan_to_num().round().long() % _DIRECTIONS
    by_direction = torch.zeros(len(images), _DIRECTIONS).scatter_add(1, direction.flatten(1), edges.flatten(1) ** 2)
    return [thumbnails, torch.cat([levels, planes.std(dim=2)], dim=1), functional.normalize(by_direction, p=1)]
