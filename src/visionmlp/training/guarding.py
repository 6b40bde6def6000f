"""Turning off, before a run, each augmentation or trimming that would erase the label.

Linear probes predict the labels of some training images, with and without each cue. One that only helps, as a camera's
colours do, leaves most of the score when it goes. The label itself takes the score with it.
"""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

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


class _Cue(NamedTuple):
    """What a label may be a matter of. A score collapses if it falls by so much, and to so little of what it was."""

    words: str
    settings: tuple[str, ...]  # that change it
    least_fall: float = 0.3
    most_left: float = 0.5

    def collapse(self, before: np.ndarray, after: np.ndarray) -> str | None:
        """In words, if the score of any target collapses."""
        fall = np.where(after < self.most_left * before, before - after, 0)
        if fall.max(initial=0) < self.least_fall:
            return None
        worst = fall.argmax()
        scores = f"from {before[worst]:.2f} to {after[worst]:.2f}"
        return f"The label seems to depend on {self.words}: a probe's R² falls {scores} without it"


# A camera's colours can hold half of a probe's score at one site, and are just what a model must not learn.
_COLOUR = _Cue("colour or brightness", ("colour", "lighting"), most_left=0.3)
# Flips gain little, and erase such a label wholly. So less evidence will do.
_SIDES = _Cue("left and right", ("flip",), least_fall=0.12)
_CUES = (_COLOUR, _Cue("fine detail", ("detail", "noise")), _Cue("size", ("zoom",)), _SIDES)
_GROUND = _Cue("the size or place of a thing on a blank ground", ("resize",))
# A backbone's first blocks were taught to drop a shade of colour. Where that is the label, they must learn too.
_LEAST_DECAY_FOR_COLOUR = 0.9
_MOST_IMAGES, _IMAGES_AT_ONCE = 160, 16
_FEWEST_CASES = 12  # of a class or finding. With fewer, its score is noise.
_LEAST_SEEN = 0.05
_LEAST_TRIMMED = 0.05  # in the deviations of a normalised image
_ZOOM_AFTER_TRIMMING = 0.57
_PENALTIES = np.logspace(-2, 1, 7)  # for each feature
_THUMBNAIL_SIDE, _MOMENTS_SIDE, _DIRECTIONS = 6, 48, 16
_QUANTILES = (0.001, 0.01, 0.05, 0.25, 0.5, 0.75, 0.95, 0.99, 0.999)


def trimming_erases_label(setup: Setup, device: torch.device) -> bool:
    """It is meant for a picture's frame, but also cuts a black or white ground away from a cell or a seed."""
    if len(setup.data.train) < 2 * _FEWEST_CASES:
        return False
    cause = _GROUND.collapse(*_Probes(setup, device).whole_and_trimmed())
    if cause:
        log.info(f"{cause}. The images are read again with their borders, unless you give {option('resize', 'trim')}.")
    return bool(cause)


def without_harmful_changes(setup: Setup, device: torch.device) -> Recipe:
    """The recipe with nothing left to guard, so that it repeats the run."""
    recipe = setup.recipe
    settled: dict[str, Any] = {"guarded": ()}
    probes = None
    for cue in _CUES:
        guarded: list[str] = [name for name in cue.settings if name in recipe.guarded]
        change = {name: getattr(recipe, name) for name in guarded if getattr(recipe, name)}
        if not change or len(setup.data.train) < 2 * _FEWEST_CASES or recipe.is_probe:
            continue
        probes = probes or _Probes(setup, device)
        before, after = probes.with_and_without(cue, change)
        if not before.size:
            break
        log.debug(f"A probe's R² is {before.round(2)}, and without {cue.words} it is {after.round(2)}.")
        cause = cue.collapse(before, after)
        if cue == _SIDES and before.max() < _LEAST_SEEN:
            cause = f"No probe can predict the label, so it might depend on {cue.words}"
        if not cause:
            continue
        settled |= dict.fromkeys(change, 0.0)
        flags = " ".join(option(name, value) for name, value in change.items())
        log.info(f"{cause}. Training leaves that unchanged, unless you give {flags}.")
        if cue == _COLOUR and recipe.freeze_below and "freeze_below" in recipe.guarded:
            settled |= {"freeze_below": 0.0, "layer_decay": max(recipe.layer_decay, _LEAST_DECAY_FOR_COLOUR)}
    if "test_flips" in recipe.guarded and not settled.get("flip", recipe.flip):
        settled["test_flips"] = False
    return recipe.model_copy(update=settled)


class _Probes:
    """Ridge regressions from several kinds of features to the loss's targets, which every task has."""

    def __init__(self, setup: Setup, device: torch.device) -> None:
        self.setup, self.device, train = setup, device, setup.data.train
        rows = generator(setup.recipe.seed, "guard").permutation(len(train))[:_MOST_IMAGES]
        self.sample = train.subset(rows).prepared_by(train.preprocessing)
        targets, *self.statistics = self._targets_and_features(with_network=False)
        above, below = targets > targets.min(axis=0), targets < targets.max(axis=0)
        self.targets = targets[:, np.minimum(above.sum(axis=0), below.sum(axis=0)) >= _FEWEST_CASES]

    @cached_property
    def network(self) -> nn.Module:
        return accelerate(copy_module(self.setup.model)).to(self.device).eval()

    @cached_property
    def plain(self) -> list[np.ndarray]:
        return self._targets_and_features()[1:]

    @cached_property
    def plain_scores(self) -> np.ndarray:
        return self._scores(self.plain)

    def whole_and_trimmed(self) -> tuple[np.ndarray, np.ndarray]:
        sample = self.sample.prepared_by(replace(self.sample.preprocessing, resize="squash"))
        statistics = self._targets_and_features(with_network=False, sample=sample)[1:]
        whole = self._scores(statistics)
        thumbnail_change = np.abs(statistics[0] - self.statistics[0]).mean()
        if thumbnail_change < _LEAST_TRIMMED:
            return whole, whole
        # A thing that was enlarged more has softer edges. That is a frail sign of its size, and a zoom removes it.
        change = {"zoom": _ZOOM_AFTER_TRIMMING}
        # The statistics alone clear most sets, and cost far less than the network.
        trimmed = self._scores(self._targets_and_features(change, with_network=False)[1:])
        if _GROUND.collapse(whole, trimmed):
            trimmed = self._scores(self._targets_and_features(change)[1:])
        return whole, trimmed

    def with_and_without(self, cue: _Cue, change: dict[str, float]) -> tuple[np.ndarray, np.ndarray]:
        if cue == _SIDES:
            # Features hardly differ between an image and its mirror image, so only their difference shows a side.
            pairs = list(zip(self.plain, self._targets_and_features(view=_mirrored)[1:], strict=True))
            sided = self._scores([own - mirrored for own, mirrored in pairs])
            return np.maximum(self.plain_scores, sided), self._scores([own + mirrored for own, mirrored in pairs])
        if self.plain_scores.max(initial=0) < cue.least_fall:
            return self.plain_scores, self.plain_scores
        if cue == _COLOUR:
            # Wild colours confuse a frozen network, whatever the label. The statistics would see a hue's own grey.
            features = self._targets_and_features(view=_without_colour)[1]
            statistics = self._targets_and_features(change, _without_colour, with_network=False)[1:]
            return self.plain_scores, self._scores([features, *statistics])
        return self.plain_scores, self._scores(self._targets_and_features(change)[1:])

    @torch.no_grad()
    def _targets_and_features(
        self,
        change: dict[str, float] | None = None,
        view: Callable[[Tensor], Tensor] = torch.clone,
        with_network: bool = True,
        sample: ImageSet | None = None,
    ) -> list[np.ndarray]:
        """The images come in the same order at every call."""
        recipe = Recipe.parse(
            {"seed": self.setup.recipe.seed, "batch_size": _IMAGES_AT_ONCE, "workers": 0, **(change or {})}
        )
        loader = Loader(sample or self.sample, recipe, loss_for(self.setup.data.task, recipe))
        batches = []
        with closing(loader.batches(0, _IMAGES_AT_ONCE, Distributed(self.device))) as stream:
            for _, images, targets in islice(stream, batch_count(len(self.sample), _IMAGES_AT_ONCE)):
                images = view(images)
                parts = [targets]
                if with_network:
                    with autocast(with_precision(self.setup.recipe, self.network, self.device), self.device):
                        parts.append(WithFeatures(self.network)(images)[1])
                parts += _statistics(images.cpu())
                batches.append([part.float().nan_to_num(0, 0, 0).cpu().numpy() for part in parts])
        return [np.concatenate(parts, dtype=np.float64) for parts in zip(*batches, strict=True)]

    def _scores(self, kinds: list[np.ndarray]) -> np.ndarray:
        """For each target, the best R² of any kind of features, with each image left out in turn."""
        from sklearn.linear_model import RidgeCV
        from sklearn.preprocessing import StandardScaler

        scores = np.zeros(self.targets.shape[1])
        for features in kinds:
            if features.size and scores.size:
                probe = RidgeCV(_PENALTIES * features.shape[1], alpha_per_target=True)
                probe.fit(StandardScaler().fit_transform(features), StandardScaler().fit_transform(self.targets))
                scores = np.maximum(scores, 1 + probe.best_score_)  # That is minus the mean squared error.
        return scores


def _mirrored(images: Tensor) -> Tensor:
    return images.flip(-1)


def _without_colour(images: Tensor) -> Tensor:
    """Grey, and of one brightness and contrast. A sensor's bands stay apart, since a shape may show in one alone."""
    if images.shape[1] == 3:
        images = images.mean(dim=1, keepdim=True).expand_as(images)
    centred = images - images.mean(dim=(2, 3), keepdim=True)
    return centred / centred.std(dim=(2, 3), keepdim=True, correction=0).clamp(min=1e-3)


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
    return [thumbnails, levels, functional.normalize(by_direction, p=1), _moments(images)]


def _moments(images: Tensor) -> Tensor:
    """The spread and the skew of whatever stands out from the ground, wherever it lies."""
    small = functional.adaptive_avg_pool2d(images, _MOMENTS_SIDE).flatten(2)
    distance = (small - small.median(dim=2, keepdim=True).values).norm(dim=1)
    mass = functional.normalize((distance - distance.amax(dim=1, keepdim=True) / 2).relu(), p=1)
    places = torch.cartesian_prod(*[torch.arange(float(_MOMENTS_SIDE))] * 2)
    down, across = (places - (mass @ places)[:, None]).unbind(dim=2)
    spread = (mass * (down**2 + across**2)).sum(dim=1, keepdim=True).sqrt().clamp(min=1e-3)
    moments = [spread[:, 0]]
    for first, second in ((2, 0), (1, 1), (3, 0), (2, 1), (1, 2), (0, 3)):
        moments.append((mass * (down / spread) ** first * (across / spread) ** second).sum(dim=1))
    return torch.stack(moments, dim=1)
