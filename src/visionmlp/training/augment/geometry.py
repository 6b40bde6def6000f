"""Flips, shifts, turns and zooms of a whole batch, with a draw for each image."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from visionmlp.training.augment.device import to_device
from visionmlp.training.augment.draws import Draws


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
