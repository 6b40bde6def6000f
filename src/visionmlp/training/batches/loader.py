"""From the plan's micro-batches to augmented tensors on the device."""

import multiprocessing
import signal
import traceback
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from visionmlp.config.recipe import Recipe, with_shorter_side
from visionmlp.core.errors import UserError
from visionmlp.core.threads import own_cores
from visionmlp.data import ImageSet
from visionmlp.training.augment.device import to_device
from visionmlp.training.augment.geometry import flip, translate, warp
from visionmlp.training.augment.mixing import add_noise, erase, mix
from visionmlp.training.augment.per_image import augment_each
from visionmlp.training.batches.on_device import all_on_device, normalised
from visionmlp.training.batches.plan import MicroBatch
from visionmlp.training.objective import Objective

_MOST_WORKERS = 8
WORKER_DIED = "DataLoader worker (pid"  # how PyTorch's error begins; it has no class of its own


@dataclass(frozen=True)
class Loader(Dataset[Any]):
    train: ImageSet
    recipe: Recipe
    objective: Objective

    def stream(self, plan: Iterator[MicroBatch], device: torch.device) -> Generator[tuple[MicroBatch, Tensor, Tensor]]:
        preprocessing = self.train.preprocessing
        if self._is_light and (images := all_on_device(self.train, preprocessing, device)) is not None:
            for micro_batch in plan:
                yield micro_batch, *self.finish(micro_batch, images[to_device(micro_batch.indices, device)])
            return
        with closing(self._loaded(plan, self._worker_count(device))) as loaded:
            for micro_batch, pixels in loaded:
                yield micro_batch, *self.finish(micro_batch, normalised(pixels, preprocessing, device))

    def load(self, micro_batch: MicroBatch) -> np.ndarray:
        """The work that is done image by image, and so in the workers. Gives uint8 (B, H, W, C)."""
        recipe, preprocessing = self.recipe, self.train.preprocessing
        images = [self.train.image(index) for index in micro_batch.indices.tolist()]
        if recipe.train_sizes:
            side = int(micro_batch.draws.for_batch("size").choice(recipe.train_sizes))
            preprocessing = replace(preprocessing, size=with_shorter_side(preprocessing.size, side))
            if not recipe.crop_scale:
                images = [preprocessing.resized(image) for image in images]
        return augment_each(images, recipe, micro_batch.draws, preprocessing.size, preprocessing.mean)

    def finish(self, micro_batch: MicroBatch, images: Tensor) -> tuple[Tensor, Tensor]:
        """The work that is done on the whole micro-batch. Gives the network's input and the loss's targets."""
        recipe, draws = self.recipe, micro_batch.draws
        targets = self.objective.targets(to_device(self.train.labels[micro_batch.indices], images.device))
        if recipe.noise:
            images = add_noise(images, recipe.noise, draws)
        if recipe.flip:
            images = flip(images, recipe.flip, draws)
        if recipe.rotate or recipe.zoom:
            images = warp(images, recipe.rotate, recipe.zoom, draws)
        if recipe.translate:
            images = translate(images, recipe.translate, draws)
        if recipe.erasing:
            images = erase(images, recipe.erasing, draws)
        if recipe.mixup or recipe.cutmix:
            images, targets = mix(images, targets, recipe.mixup, recipe.cutmix, draws)
        return images[micro_batch.own], targets[micro_batch.own]

    def __getitem__(self, micro_batch: MicroBatch) -> tuple[MicroBatch, Tensor | UserError]:
        try:
            return micro_batch, torch.from_numpy(self.load(micro_batch))  # A tensor travels in shared memory.
        except UserError as error:  # If it were raised, DataLoader would put a traceback into its message.
            return micro_batch, error

    def _loaded(self, plan: Iterator[MicroBatch], workers: int) -> Generator[tuple[MicroBatch, np.ndarray]]:
        # The generator is never drawn from, but keeps DataLoader from drawing its workers' seed from the global one.
        loader = DataLoader(
            self, None, sampler=plan, num_workers=workers, worker_init_fn=_ignore_signals, generator=torch.Generator()
        )
        try:
            for micro_batch, pixels in loader:
                if isinstance(pixels, UserError):
                    raise pixels
                yield micro_batch, pixels.numpy()
        except BaseException as error:
            # DataLoader stops its workers once nothing refers to its iterator, as the traceback's frames still do.
            traceback.clear_frames(error.__traceback__)
            # These mean that a worker died while it was handing over its shared memory.
            if workers and isinstance(error, ConnectionError | EOFError | FileNotFoundError):
                raise RuntimeError(f"{WORKER_DIED} unknown) is gone") from error
            raise

    @property
    def _is_light(self) -> bool:
        """Whether `load` has nothing to do but gather the images."""
        return not (self.train.uncropped_side or self.recipe.rand_augment)

    def _worker_count(self, device: torch.device) -> int:
        if self.recipe.workers is not None:
            return self.recipe.workers
        # On a CPU, workers would take their cores from the network. Unless forked, each would copy all the images.
        would_help = not self._is_light and device.type != "cpu" and multiprocessing.get_start_method() == "fork"
        if self.train.in_memory and not would_help:
            return 0
        return min(_MOST_WORKERS, max(1, own_cores() - 1))


def _ignore_signals(_worker: int) -> None:
    """Ctrl-C and schedulers signal every process, but the run needs its workers to finish the step before it saves."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
