"""From the plan's micro-batches to augmented tensors on the device."""

import math
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from visionmlp.config.recipe import Recipe, with_shorter_side
from visionmlp.core.terminal import log
from visionmlp.data import ImageSet
from visionmlp.images import Preprocessing
from visionmlp.training.augment.device import to_device
from visionmlp.training.augment.geometry import flip, translate, warp
from visionmlp.training.augment.lighting import relight
from visionmlp.training.augment.mixing import mix
from visionmlp.training.augment.noise import draw_boxes, draw_noise, erase
from visionmlp.training.augment.per_image import augment_each
from visionmlp.training.batches import workers
from visionmlp.training.batches.on_device import all_on_device, normalised
from visionmlp.training.batches.plan import MicroBatch, batch_count
from visionmlp.training.batches.shared_images import are_files, in_shared_memory, would_be_copied
from visionmlp.training.objective import Objective

_MEAN_ERASED_FRACTION = 0.2


@dataclass(frozen=True)
class Loader:
    train: ImageSet
    recipe: Recipe
    objective: Objective

    def stream(
        self, plan: Iterator[MicroBatch], device: torch.device, micro_batch_size: int | None = None
    ) -> Generator[tuple[MicroBatch, Tensor, Tensor]]:
        """`micro_batch_size` is the most images that the plan takes at once, if that is less than a batch."""
        preprocessing, length = self.train.preprocessing, micro_batch_size or self.recipe.batch_size
        on_device = all_on_device(self.train, preprocessing, device) if self._only_gathers else None
        images = self.train if on_device is None else None
        batch_bytes = length * self._bytes_an_image(with_pixels=on_device is None)
        count = self._worker_count(device, batch_bytes, batch_count(len(self.train), length))
        if count and images and images.in_memory and workers.start_method() != "fork":
            if (shared := in_shared_memory(images)) is None:
                log.warning("/dev/shm is too small to share the images, so no workers are used. Enlarge it.")
                count = 0
            else:
                images = shared
        work = partial(load, images, preprocessing, self.recipe)
        needs_main = bool(count) and images is not None and not are_files(images)
        loaded = workers.in_workers(work, plan, count, batch_bytes, pinned=device.type == "cuda", needs_main=needs_main)
        with closing(loaded):
            for micro_batch, arrays in loaded:
                if on_device is None:
                    batch = normalised(arrays["pixels"], preprocessing, device)
                else:
                    batch = on_device[to_device(micro_batch.indices, device)]
                yield micro_batch, *self.finish(micro_batch, batch, arrays)

    def finish(self, micro_batch: MicroBatch, images: Tensor, arrays: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        """The work that is done on the whole micro-batch. Gives the network's input and the loss's targets."""
        recipe, draws, device = self.recipe, micro_batch.draws, images.device
        labels = self.objective.for_device(self.train.labels[micro_batch.indices])
        targets = self.objective.targets(to_device(labels, device))
        if recipe.lighting:
            images = relight(images, recipe.lighting, draws)
        if recipe.noise:
            images += to_device(arrays["noise"], device)
        if recipe.flip:
            images = flip(images, recipe.flip, draws)
        if recipe.rotate or recipe.zoom:
            images = warp(images, recipe.rotate, recipe.zoom, draws)
        if recipe.translate:
            images = translate(images, recipe.translate, draws)
        if recipe.erasing:
            images = erase(images, arrays["boxes"].tolist(), to_device(arrays["filling"], device))
        if recipe.mixup or recipe.cutmix:
            images, targets = mix(images, targets, recipe.mixup, recipe.cutmix, draws)
        return images[micro_batch.own], targets[micro_batch.own]

    @property
    def _only_gathers(self) -> bool:
        """Whether `load` does nothing to the pictures but put them side by side."""
        return not (self.train.uncropped_side or self.recipe.rand_augment)

    def _bytes_an_image(self, with_pixels: bool) -> int:
        recipe, preprocessing = self.recipe, self.train.preprocessing
        values = preprocessing.channels * math.prod(recipe.largest_size(preprocessing.size))
        floats = bool(recipe.noise) + recipe.erasing * _MEAN_ERASED_FRACTION
        return math.ceil(
            values * (with_pixels * np.dtype(preprocessing.dtype).itemsize + floats * torch.float32.itemsize)
        )

    def _worker_count(self, device: torch.device, batch_bytes: int, batches: int) -> int:
        recipe = self.recipe
        if recipe.workers is not None:
            return recipe.workers
        if self.train.in_memory:
            # On a CPU, workers would take their cores from the network.
            has_work = not self._only_gathers or recipe.noise or recipe.erasing
            if device.type == "cpu" or not has_work:
                return 0
        elif workers.start_method() != "fork" and would_be_copied(self.train):
            return 0
        return workers.default_workers(batch_bytes, batches)


def load(
    train: ImageSet | None, preprocessing: Preprocessing, recipe: Recipe, micro_batch: MicroBatch
) -> dict[str, np.ndarray]:
    """The work that is done image by image, and so in the workers. Without `train`, the device has the pixels."""
    draws, arrays = micro_batch.draws, {}
    if recipe.train_sizes:
        side = int(draws.for_batch("size").choice(recipe.train_sizes))
        preprocessing = replace(preprocessing, size=with_shorter_side(preprocessing.size, side))
    if train is not None:
        images = [train.image(index) for index in micro_batch.indices.tolist()]
        if recipe.train_sizes and not recipe.crop_scale:
            images = [preprocessing.resized(image) for image in images]
        arrays["pixels"] = augment_each(images, recipe, draws, preprocessing.size, preprocessing.mean)
    shape = (preprocessing.channels, *preprocessing.size)
    if recipe.noise:
        arrays["noise"] = draw_noise(shape, recipe.noise, draws)
    if recipe.erasing:
        arrays["boxes"], arrays["filling"] = draw_boxes(shape, recipe.erasing, draws)
    return arrays
