"""Mixup and CutMix on normalised batches.

timm has them, but draws from global state, refuses odd batches, and mixes only within one process's images.
"""

import math

import numpy as np
import torch
from torch import Tensor

from visionmlp.training.augment.draws import Draws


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
