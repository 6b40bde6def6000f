"""Flips and shifts of a whole batch, with a draw for each image."""

import torch
from torch import Tensor

from visionmlp.augment.draws import Draws


def flip(images: Tensor, chance: float, draws: Draws) -> Tensor:
    chosen = torch.from_numpy(draws.uniform("flip") < chance).to(images.device)
    return torch.where(chosen[:, None, None, None], images.flip(-1), images)


def translate(images: Tensor, reach: float, draws: Draws) -> Tensor:
    """Shift by whole pixels, so that nothing is blurred. The border is repeated."""
    count, _, height, width = images.shape
    device = images.device
    shifts = (draws.uniform("translate", 2, low=-reach, high=reach) * (height, width)).round()
    down, right = torch.from_numpy(shifts).long().to(device).T[:, :, None]
    rows = (torch.arange(height, device=device) - down).clamp(0, height - 1)
    columns = (torch.arange(width, device=device) - right).clamp(0, width - 1)
    each = torch.arange(count, device=device)[:, None, None]
    return images[each, :, rows[:, :, None], columns[:, None, :]].permute(0, 3, 1, 2)
