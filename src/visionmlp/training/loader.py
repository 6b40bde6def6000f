"""From the training and validation images to batches on the device."""

import math
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from visionmlp.config.recipe import Recipe, with_shorter_side
from visionmlp.core.distributed import Distributed
from visionmlp.core.terminal import log
from visionmlp.data import ImageSet
from visionmlp.data.image_set import in_batches
from visionmlp.images import Preprocessing
from visionmlp.training import workers
from visionmlp.training.augment import (
    augment_each,
    change_look,
    crop_at_once,
    draw_boxes,
    draw_crops,
    draw_noise,
    erase,
    erase_at_once,
    flip,
    mix,
    to_device,
    translate,
    warp,
)
from visionmlp.training.losses import TaskLoss
from visionmlp.training.schedule import MicroBatch, batch_count, micro_batches
from visionmlp.training.workers import are_files, in_shared_memory, would_be_copied

_MEAN_ERASED_FRACTION = 0.2
# Of the GPU's memory. `fitting_micro_batch` gives most of the rest to the activations.
_GPU_FRACTION = 0.1
_VALUES_AT_ONCE = 2**24
_LEVELS = 256
# Cropping on the device takes a matrix for each image and axis, and the whole picture as floats.
_LONGEST_SIDE_TO_CROP = 96
_LARGEST_VALIDATION_BATCH = 256

# Each micro-batch, with the network's input and the loss's targets.
Stream = Generator[tuple[MicroBatch, Tensor, Tensor]]


@dataclass(frozen=True)
class Loader:
    train: ImageSet
    recipe: Recipe
    loss: TaskLoss | None  # which makes the targets; without one they are empty rows

    def batches(self, first_step: int, micro_batch_size: int, distributed: Distributed) -> Stream:
        """This process's micro-batches from `first_step` on, without end. Close it to end the workers."""
        recipe = self.recipe
        plan = micro_batches(
            self.train.labels, recipe, first_step, micro_batch_size, distributed.rank, distributed.count
        )
        own_part = math.ceil(recipe.batch_size / distributed.count)
        return self.stream(plan, distributed.device, min(micro_batch_size, own_part))

    def stream(self, plan: Iterator[MicroBatch], device: torch.device, micro_batch_size: int | None = None) -> Stream:
        """`micro_batch_size` is the most images that the plan takes at once, if that is less than a batch."""
        preprocessing, length = self.train.preprocessing, micro_batch_size or self.recipe.batch_size
        on_device = all_on_device(self.train, preprocessing, device) if self._only_gathers else None
        uncropped = self._uncropped_on_device(device)
        images = self.train if on_device is None and uncropped is None else None
        batch_bytes = length * self._bytes_an_image(with_pixels=images is not None)
        count = self._worker_count(device, batch_bytes, batch_count(len(self.train), length))
        if count and images and images.in_memory and workers.start_method() != "fork":
            shared = in_shared_memory(images)
            if shared is None:
                log.warning("/dev/shm is too small to share the images, so no workers are used. Enlarge it.")
                count = 0
            else:
                images = shared
        source = None if uncropped is None else (uncropped.shape[1], uncropped.shape[2])
        work = partial(load, images, preprocessing, self.recipe, source=source)
        needs_main = bool(count) and images is not None and not are_files(images)
        loaded = workers.in_workers(work, plan, count, batch_bytes, pinned=device.type == "cuda", needs_main=needs_main)
        with closing(loaded):
            for micro_batch, arrays in loaded:
                if on_device is not None:
                    batch = on_device[to_device(micro_batch.indices, device)]
                elif uncropped is not None:
                    pixels = uncropped[to_device(micro_batch.indices, device)]
                    pixels = crop_at_once(pixels, to_device(arrays["crops"], device), preprocessing.size)
                    batch = looked_up(pixels, preprocessing)
                else:
                    batch = normalised(arrays["pixels"], preprocessing, device)
                yield micro_batch, *self.finish(micro_batch, batch, arrays)

    def finish(self, micro_batch: MicroBatch, images: Tensor, arrays: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        """The work that is done on the whole micro-batch. Gives the network's input and the loss's targets."""
        recipe, draws, device = self.recipe, micro_batch.draws, images.device
        targets = images.new_empty(len(images), 0)
        if self.loss:
            labels = self.loss.for_device(self.train.labels[micro_batch.indices])
            targets = self.loss.targets(to_device(labels, device))
        images = change_look(images, recipe, self.train.preprocessing, draws)
        if recipe.noise:
            images += to_device(arrays["noise"], device)
        if recipe.flip:
            images = flip(images, recipe.flip, draws)
        if recipe.rotate or recipe.zoom:
            images = warp(images, recipe.rotate, recipe.zoom, draws)
        if recipe.translate:
            images = translate(images, recipe.translate, draws)
        if recipe.erasing and "pixels" in arrays:
            images = erase(images, arrays["boxes"].tolist(), to_device(arrays["filling"], device))
        elif recipe.erasing:  # The device holds the images, so they are small and many.
            images = erase_at_once(images, arrays["boxes"], to_device(arrays["filling"], device))
        if recipe.mixup or recipe.cutmix:
            images, targets = mix(images, targets, recipe.mixup, recipe.cutmix, draws)
        return images[micro_batch.own], targets[micro_batch.own]

    @property
    def _only_gathers(self) -> bool:
        """Whether `load` does nothing to the pictures but put them side by side."""
        return not (self.train.uncropped_side or self.recipe.rand_augment)

    def _uncropped_on_device(self, device: torch.device) -> Tensor | None:
        """All the pictures as bytes (N, H, W, C), if the device can crop them and has room for them."""
        recipe, preprocessing, pictures = self.recipe, self.train.preprocessing, self.train.uncropped
        if not (recipe.crop_scale and pictures) or recipe.rand_augment or recipe.train_sizes:
            return None
        if preprocessing.floats or preprocessing.standardize != "dataset":
            return None
        shape = pictures[0].shape
        if max(shape[:2]) > _LONGEST_SIDE_TO_CROP or len(pictures) * math.prod(shape) > _room(device):
            return None
        if any(picture.shape != shape for picture in pictures):
            return None
        pixels = torch.empty(len(pictures), *shape, dtype=torch.uint8, device=device)
        count = max(1, _VALUES_AT_ONCE // math.prod(shape))
        for chunk, rows in zip(pixels.split(count), in_batches(range(len(pictures)), count), strict=True):
            chunk.copy_(to_device(np.stack([pictures[row] for row in rows]), device))
        return pixels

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
    train: ImageSet | None,
    preprocessing: Preprocessing,
    recipe: Recipe,
    micro_batch: MicroBatch,
    source: tuple[int, int] | None = None,
) -> dict[str, np.ndarray]:
    """The work that is done image by image, and so in the workers.

    Without `train`, the device has the pixels. If it is to crop them, `source` is their size.
    """
    draws, arrays = micro_batch.draws, {}
    if recipe.train_sizes:
        side = int(draws.for_batch("size").choice(recipe.train_sizes))
        preprocessing = replace(preprocessing, size=with_shorter_side(preprocessing.size, side))
    if train is not None:
        images = [train.image(index) for index in micro_batch.indices.tolist()]
        if recipe.train_sizes and not recipe.crop_scale:
            images = [preprocessing.resized(image) for image in images]
        arrays["pixels"] = augment_each(images, recipe, draws, preprocessing.size, preprocessing.mean)
    if source:
        arrays["crops"] = draw_crops(source, recipe.crop_scale, draws)
    shape = (preprocessing.channels, *preprocessing.size)
    if recipe.noise:
        arrays["noise"] = draw_noise(shape, recipe.noise, draws)
    if recipe.erasing:
        arrays["boxes"], arrays["filling"] = draw_boxes(shape, recipe.erasing, draws)
    return arrays


def normalised(pixels: np.ndarray | Tensor, preprocessing: Preprocessing, device: torch.device) -> Tensor:
    """`preprocessing.normalize(pixels)` on the device."""
    if device.type == "cpu" or preprocessing.standardize != "dataset" or preprocessing.floats:
        return to_device(preprocessing.normalize(np.asarray(pixels)), device)
    return looked_up(to_device(pixels, device), preprocessing)


def looked_up(pixels: Tensor, preprocessing: Preprocessing) -> Tensor:
    """Normalise by a table of each channel's levels, so that the host sends bytes and does no arithmetic on them."""
    channels, device = preprocessing.channels, pixels.device
    levels = np.arange(_LEVELS, dtype=np.uint8).repeat(channels).reshape(1, 1, _LEVELS, channels)
    table = to_device(preprocessing.normalize(levels).ravel(), device)
    starts = _LEVELS * torch.arange(channels, device=device)[:, None, None]
    return table[pixels.permute(0, 3, 1, 2).contiguous() + starts]


def all_on_device(train: ImageSet, preprocessing: Preprocessing, device: torch.device) -> Tensor | None:
    """All the images as (N, C, H, W), if the device has room for them."""
    shape = (preprocessing.channels, *preprocessing.size)
    if not train.in_memory or len(train) * math.prod(shape) * torch.float32.itemsize > _room(device):
        return None
    images = torch.empty(len(train), *shape, device=device)
    count = max(1, _VALUES_AT_ONCE // math.prod(shape))
    for chunk, pixels in zip(images.split(count), train.batches(in_batches(range(len(train)), count)), strict=True):
        chunk.copy_(normalised(pixels, preprocessing, device))
    return images


def _room(device: torch.device) -> float:
    if device.type != "cuda":
        return 0
    return _GPU_FRACTION * torch.cuda.get_device_properties(device).total_memory


def validation_batch_size(usual: int, micro_batch_size: int, device: torch.device) -> int:
    """`usual` suits a CPU, and gives `evaluate`'s very scores. A GPU can score as many images as it can train on."""
    if device.type != "cuda":
        return usual
    return max(usual, min(micro_batch_size, _LARGEST_VALIDATION_BATCH))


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
