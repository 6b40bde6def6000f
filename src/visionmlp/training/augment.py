"""Augmentation in which every draw is a function of the seed, the step and the image's position in the batch.

So a run is the same however it is interrupted, and however its batches are dealt to workers and processes.
"""

import math
import random
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from PIL import Image
from timm.data.auto_augment import rand_augment_transform
from timm.data.transforms import RandomResizedCropAndInterpolation
from torch import Tensor
from torch.nn import functional

from visionmlp.config.recipe import AugmentSettings
from visionmlp.images import Preprocessing
from visionmlp.images.resizing import through_pillow

# Where values have no range of their own, they are taken to be spread as those of photographs are.
_USUAL_MEAN, _USUAL_STD = 0.45, 0.225
_GREY_CHANCE = 0.2
_LIGHT_GRID = 3  # points a side, between which the light varies smoothly
_BEND = 0.3
_COARSEST_SIDE = 24
# An equalised histogram ends at ±√3. Further out the curve does not bend, which would blow bright spots up.
_LARGEST_SQUARE = 3.0
_PILLOWS_ONE = 2**22  # It resizes bytes in fixed point, whose sums float64 holds exactly.


def generator(seed: int, purpose: str, *counters: int) -> np.random.Generator:
    return np.random.default_rng([seed, zlib.crc32(purpose.encode()), *counters])


@dataclass(frozen=True)
class Draws:
    """The random numbers of the images at some positions of one step's batch."""

    seed: int
    step: int
    positions: range

    def for_batch(self, purpose: str) -> np.random.Generator:
        """The same for all positions."""
        return generator(self.seed, purpose, self.step)

    def for_image(self, purpose: str, row: int) -> np.random.Generator:
        return generator(self.seed, purpose, self.step, self.positions[row])

    def uniform(self, purpose: str, *shape: int, low: float = 0.0, high: float = 1.0) -> np.ndarray:
        """An array of `shape` for each image."""
        values = self.for_batch(purpose).uniform(low, high, (self.positions.stop, *shape))
        return values[self.positions.start :].astype(np.float32)


def to_device(values: np.ndarray | Tensor, device: torch.device) -> Tensor:
    tensor = torch.as_tensor(values)
    # From memory that is not pinned, CUDA may first finish all the work in its queue.
    if device.type == "cuda":
        tensor = tensor.pin_memory()
    # MPS could read the array after we have freed it.
    return tensor.to(device, non_blocking=device.type != "mps")


def augment_each(
    pictures: Sequence[np.ndarray],
    settings: AugmentSettings,
    draws: Draws,
    size: tuple[int, int],
    mean: Sequence[float],
) -> np.ndarray:
    """timm's random crop and RandAugment, from (H, W, C) pictures to one batch at `size`.

    Without a random crop they must have that size already.
    """
    transforms: list[Callable[[Image.Image], Image.Image]] = []
    if settings.crop_scale:
        transforms.append(_random_crop(size, settings.crop_scale))
    if settings.rand_augment:
        fill = tuple(round(255 * level) for level in mean)
        transforms.append(rand_augment_transform(settings.rand_augment, {"img_mean": fill}))
    if not transforms:
        return np.stack(pictures)

    def augmented(picture: Image.Image, seed: int) -> Image.Image:
        random.seed(seed)
        np.random.seed(seed)
        for transform in transforms:
            picture = transform(picture)
        return picture

    batch = np.empty((len(pictures), *size, len(mean)), pictures[0].dtype)
    with _global_generators_restored():
        for row, pixels in enumerate(pictures):
            # Floats go band by band, and one seed gives every band the same crop.
            batch[row] = through_pillow(pixels, partial(augmented, seed=_seed_of_picture(draws, row)))
    return batch


def _random_crop(size: tuple[int, int], least_area: float) -> RandomResizedCropAndInterpolation:
    return RandomResizedCropAndInterpolation(size, (least_area, 1.0), interpolation="random")


def _seed_of_picture(draws: Draws, row: int) -> int:
    return int(draws.for_image("picture", row).integers(2**32))


def draw_crops(source: tuple[int, int], least_area: float, draws: Draws) -> np.ndarray:
    """What `augment_each` draws for pictures of the size `source`: (top, left, height, width, is bicubic) for each."""
    transform, blank = _random_crop(source, least_area), Image.new("L", source[::-1])
    crops = []
    with _global_generators_restored():
        for row in range(len(draws.positions)):
            random.seed(_seed_of_picture(draws, row))
            box = transform.get_params(blank, transform.scale, transform.ratio)
            crops.append([*box, random.choice(transform.interpolation).value == "bicubic"])
    return np.array(crops, np.float64)


def crop_at_once(pixels: Tensor, crops: Tensor, size: tuple[int, int]) -> Tensor:
    """Cut what `draw_crops` gave from bytes (B, H, W, C), and resize it as Pillow does, the width first."""
    top, left, tall, wide, is_bicubic = crops.T[:, :, None, None]
    across = _resizing(left, wide, is_bicubic, pixels.shape[2], size[1])
    down = _resizing(top, tall, is_bicubic, pixels.shape[1], size[0])
    values = pixels.double()
    for matrices, formula in ((across, "bxw,bhwc->bhxc"), (down, "byh,bhxc->byxc")):
        values = (torch.einsum(formula, matrices, values) + 0.5).floor().clamp(0, 255)
    return values.to(torch.uint8)


def _resizing(start: Tensor, length: Tensor, is_bicubic: Tensor, source: int, target: int) -> Tensor:
    """The matrices (B, target, source) that take each image's `length` pixels from `start` to `target` pixels."""
    pixels = torch.arange(source, device=start.device) + 0.5 - start
    centres = (torch.arange(target, device=start.device)[:, None] + 0.5) * length / target
    # In shrinking, the filter widens with the step between the centres, so that no pixel is skipped.
    distance = (pixels - centres).abs() / (length / target).clamp(min=1)
    near = (1.5 * distance - 2.5) * distance**2 + 1
    far = -0.5 * (distance - 1) * (distance - 2).clamp(max=0) ** 2
    weights = torch.where(is_bicubic > 0, torch.where(distance < 1, near, far), (1 - distance).clamp(min=0))
    weights = weights * ((pixels > 0) & (pixels < length))
    return (weights / weights.sum(dim=2, keepdim=True) * _PILLOWS_ONE).round() / _PILLOWS_ONE


@contextmanager
def _global_generators_restored() -> Iterator[None]:
    """timm draws from the global generators, which belong to the caller's program."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def brightness_scale(preprocessing: Preprocessing, device: torch.device) -> tuple[Tensor, Tensor]:
    """The mean and std, each (C, 1, 1), that take normalised images back to a brightness of about 0 to 1."""
    scale = np.array([preprocessing.mean, preprocessing.std], np.float32)
    if preprocessing.floats or preprocessing.standardize != "dataset":
        scale[0], scale[1] = _USUAL_MEAN, _USUAL_STD
    mean, std = to_device(scale[:, :, None, None], device)
    return mean, std


def change_look(images: Tensor, settings: AugmentSettings, preprocessing: Preprocessing, draws: Draws) -> Tensor:
    """The changes of colour, detail and light, which move nothing in the picture."""
    if settings.colour:
        images = recolour(images, settings.colour, preprocessing, draws)
    if settings.detail:
        images = blur_or_sharpen(images, settings.detail, draws)
    if settings.lighting:
        images = relight(images, settings.lighting, draws)
    return images


def recolour(images: Tensor, strength: float, preprocessing: Preprocessing, draws: Draws) -> Tensor:
    """Change gamma, saturation, contrast and brightness, as another stain, camera or screen would."""
    channels, device = images.shape[1], images.device

    def amount(purpose: str, count: int = 1) -> Tensor:
        return to_device(draws.uniform(purpose, count, 1, 1, low=-strength, high=strength), device)

    mean, std = brightness_scale(preprocessing, device)
    values = images * std + mean
    gamma = 1.8 ** amount("gamma") * 1.4 ** amount("channel gamma", channels)
    values = values.abs().pow(gamma).copysign(values)
    if channels == 3:
        grey = values.mean(dim=1, keepdim=True)
        values = grey + (values - grey) * 2 ** amount("saturation")
    level = values.mean(dim=(1, 2, 3), keepdim=True)
    values = level + (values - level) * 1.8 ** amount("contrast")
    values = values + 0.14 * amount("brightness") + 0.1 * amount("channel brightness", channels)
    if channels == 3:
        turns_grey = to_device(draws.uniform("grey", 1, 1, 1) < _GREY_CHANCE * strength, device)
        values = torch.where(turns_grey, values.mean(dim=1, keepdim=True), values)
    if not preprocessing.floats and preprocessing.standardize == "dataset":  # A sensor of 8 bits saturates.
        values = values.clamp(0, 1)
    return (values - mean) / std


def blur_or_sharpen(images: Tensor, strength: float, draws: Draws) -> Tensor:
    """At a `strength` of 1, from two 3×3 means to as far the other way."""
    # On a CPU, sums of slices are several times as fast as pooling.
    blurred = functional.pad(images, (2, 2, 2, 2), mode="replicate")
    for _ in range(2):
        blurred = (blurred[:, :, :-2] + blurred[:, :, 1:-1]).add_(blurred[:, :, 2:])
        blurred = (blurred[..., :-2] + blurred[..., 1:-1]).add_(blurred[..., 2:])
    amount = to_device(draws.uniform("detail", 1, 1, 1, low=-strength, high=strength), images.device)
    return images.lerp(blurred.div_(9**2), amount)


def coarsen(images: Tensor, chance: float, draws: Draws) -> Tensor:
    """Shrink some images to about a third of their sides and enlarge them again, as tiny pictures are enlarged."""
    size, factor = images.shape[2:], draws.for_batch("coarseness").uniform(2, 3.5)
    small = [min(side, max(round(side / factor), _COARSEST_SIDE)) for side in size]
    rows = to_device(np.flatnonzero(draws.uniform("coarse") < chance), images.device)
    if not len(rows):
        return images
    shrunk = functional.interpolate(images[rows], small, mode="bilinear", antialias=True)
    return images.index_put((rows,), functional.interpolate(shrunk, size, mode="bicubic"))


def relight(images: Tensor, strength: float, draws: Draws) -> Tensor:
    """Another camera's tone curve and uneven light, whose deviation is up to `strength`, on standardised images."""
    channels, device = images.shape[1], images.device
    bends = draws.uniform("tone", channels, 1, 1, low=-_BEND, high=_BEND) * strength
    points = draws.uniform("light", 1, _LIGHT_GRID, _LIGHT_GRID, low=-np.sqrt(3), high=np.sqrt(3))
    points = points * draws.uniform("light level", 1, 1, 1, high=strength)
    field = functional.interpolate(to_device(points, device), images.shape[2:], mode="bilinear", align_corners=True)
    return images + to_device(bends, device) * (images.square().clamp(max=_LARGEST_SQUARE) - 1) + field


def draw_noise(shape: tuple[int, int, int], strongest: float, draws: Draws) -> np.ndarray:
    """Normal noise (B, C, H, W), with a deviation of up to `strongest` that each image draws for itself.

    Drawing noise takes long, so the workers do that, and the device only applies it.
    """
    noise = np.empty((len(draws.positions), *shape), np.float32)
    for row, values in enumerate(noise):
        draws.for_image("noise", row).standard_normal(dtype=np.float32, out=values)
    noise *= draws.uniform("noise level", 1, 1, 1, high=strongest)
    return noise


def draw_boxes(shape: tuple[int, int, int], chance: float, draws: Draws) -> tuple[np.ndarray, np.ndarray]:
    """Boxes of 2% to a third of an image, as (row, top, left, height, width), and the noise of all in one line."""
    channels, height, width = shape
    boxes, fillings = [], [np.empty(0, np.float32)]
    for row in np.flatnonzero(draws.uniform("erase") < chance).tolist():
        random = draws.for_image("erased box", row)
        area = random.uniform(0.02, 1 / 3) * height * width
        aspect = math.exp(random.uniform(math.log(0.3), -math.log(0.3)))
        tall, wide = min(round(math.sqrt(area * aspect)), height), min(round(math.sqrt(area / aspect)), width)
        top, left = random.integers(height - tall + 1), random.integers(width - wide + 1)
        boxes.append((row, top, left, tall, wide))
        fillings.append(random.standard_normal(channels * tall * wide, np.float32))
    return np.array(boxes, np.int64).reshape(-1, 5), np.concatenate(fillings)


def erase(images: Tensor, boxes: list[list[int]], filling: Tensor) -> Tensor:
    """Fill what `draw_boxes` gave, in place."""
    channels, start = images.shape[1], 0
    for row, top, left, tall, wide in boxes:
        stop = start + channels * tall * wide
        images[row, :, top : top + tall, left : left + wide] = filling[start:stop].view(channels, tall, wide)
        start = stop
    return images


def erase_at_once(images: Tensor, boxes: Tensor, filling: Tensor) -> Tensor:
    """As `erase`, in a few operations on the whole batch. A CPU is faster box by box, and a GPU is not."""
    by_image = boxes.new_zeros(len(images), 4).index_copy_(0, boxes[:, 0], boxes[:, 1:])
    top, left, tall, wide = to_device(by_image, images.device).T[:, :, None, None, None]
    down = torch.arange(images.shape[2], device=images.device)[:, None] - top
    across = torch.arange(images.shape[3], device=images.device) - left
    is_inside = (down >= 0) & (down < tall) & (across >= 0) & (across < wide)
    return images.masked_scatter_(is_inside.expand_as(images), filling)


def flip(images: Tensor, chance: float, draws: Draws) -> Tensor:
    chosen = to_device(draws.uniform("flip") < chance, images.device)
    return torch.where(chosen[:, None, None, None], images.flip(-1), images)


def translate(images: Tensor, fraction: float, draws: Draws) -> Tensor:
    """Shift by whole pixels, so that nothing is blurred. The border is repeated."""
    count, channels, height, width = images.shape
    device = images.device
    shifts = (draws.uniform("translate", 2, low=-fraction, high=fraction) * (height, width)).round()
    down, right = to_device(shifts.astype(np.int64), device).T[:, :, None]
    rows = (torch.arange(height, device=device) - down).clamp(0, height - 1)
    columns = (torch.arange(width, device=device) - right).clamp(0, width - 1)
    sources = (rows[:, :, None] * width + columns[:, None, :]).view(count, 1, -1).expand(-1, channels, -1)
    # The result is channels last, as the networks work.
    shifted = images.new_empty(count, height * width, channels).transpose(1, 2)
    return torch.gather(images.flatten(2), 2, sources, out=shifted).unflatten(2, (height, width))


def warp(images: Tensor, degrees: float, zoom: float, draws: Draws) -> Tensor:
    """Turn about the centre, and enlarge or shrink by a factor of up to 1 + `zoom`. The border is repeated."""
    height, width = images.shape[2:]
    angle = np.radians(draws.uniform("rotate", low=-degrees, high=degrees))
    scale = (1 + zoom) ** draws.uniform("zoom", low=-1, high=1)
    cos, sin, zero = scale * np.cos(angle), scale * np.sin(angle), np.zeros_like(angle)
    # The grid runs from -1 to 1 along both sides, so a turn must allow for their lengths.
    rows = np.stack([cos, -sin * height / width, zero, sin * width / height, cos, zero], axis=1)
    matrices = to_device(rows.reshape(-1, 2, 3), images.device)
    grid = functional.affine_grid(matrices, list(images.shape), align_corners=False)
    return functional.grid_sample(images, grid, padding_mode="border", align_corners=False)


def mix(images: Tensor, targets: Tensor, mixup: float, cutmix: float, draws: Draws) -> tuple[Tensor, Tensor]:
    """Mix image 2i with image 2i + 1. An odd batch's last image stays as it is.

    With both alphas set, each step takes mixup or CutMix. timm has both, but draws from global state, refuses odd
    batches, and mixes only within one process's images.
    """
    random = draws.for_batch("mix")
    partners = (torch.arange(len(images), device=images.device) ^ 1).clamp(max=len(images) - 1)
    if cutmix and (not mixup or random.random() < 0.5):
        height, width = images.shape[-2:]
        side = math.sqrt(1 - random.beta(cutmix, cutmix))
        rows, columns = _span(height, side, random), _span(width, side, random)
        mixed = images.clone()
        mixed[..., rows, columns] = images[..., rows, columns][partners]
        fraction = (rows.stop - rows.start) * (columns.stop - columns.start) / (height * width)
    else:
        fraction = 1 - random.beta(mixup, mixup)
        mixed = images.lerp(images[partners], fraction)
    return mixed, targets.lerp(targets[partners], fraction)


def _span(length: int, fraction: float, random: np.random.Generator) -> slice:
    centre, half = int(random.integers(length)), int(length * fraction) // 2
    return slice(max(centre - half, 0), min(centre + half, length))
