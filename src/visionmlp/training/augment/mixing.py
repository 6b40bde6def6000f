"""Noise, random erasing, mixup and CutMix on normalised batches.

timm has the last three, but draws from global state, refuses odd batches, and mixes only within one process's images.
"""

import math

import numpy as np
import torch
from torch import Tensor

from visionmlp.training.augment.device import to_device
from visionmlp.training.augment.draws import Draws


def add_noise(images: Tensor, strongest: float, draws: Draws) -> Tensor:
    """Add normal noise to every value, with a deviation of up to `strongest` that each image draws for itself."""
    deviations = draws.uniform("noise level", 1, 1, 1, high=strongest)
    noise = [draws.for_image("noise", row).standard_normal(images.shape[1:], np.float32) for row in range(len(images))]
    return images + to_device(deviations * np.stack(noise), images.device)


def erase(images: Tensor, chance: float, draws: Draws) -> Tensor:
    """Fill a box of 2% to a third of the image with normal noise, in place."""
    _, channels, height, width = images.shape
    for row in np.flatnonzero(draws.uniform("erase") < chance).tolist():
        random = draws.for_image("erased box", row)
        area = random.uniform(0.02, 1 / 3) * height * width
        aspect = math.exp(random.uniform(math.log(0.3), -math.log(0.3)))
        tall, wide = min(round(math.sqrt(area * aspect)), height), min(round(math.sqrt(area / aspect)), width)
        top, left = random.integers(height - tall + 1), random.integers(width - wide + 1)
        noise = random.standard_normal((channels, tall, wide), np.float32)
        images[row, :, top : top + tall, left : left + wide] = to_device(noise, images.device)
    return images


def mix(images: Tensor, targets: Tensor, mixup: float, cutmix: float, draws: Draws) -> tuple[Tensor, Tensor]:
    """Mix image 2i with image 2i + 1. An odd batch's last image stays as it is.

    With both alphas set, each step takes one method or the other.
    """
    random = draws.for_batch("mix")
    partners = (torch.arange(len(images), device=images.device) ^ 1).clamp(max=len(images) - 1)
    if cutmix and (not mixup or random.random() < 0.5):
        height, width = images.shape[-2:]
        side = math.sqrt(1 - random.beta(cutmix, cutmix))
        rows, columns = (_span(length, side, random) for length in (height, width))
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
