"""Made-up data for the examples: one bright rectangle on noise."""

from typing import NamedTuple

import torch
from torch import Tensor


class Batch(NamedTuple):
    images: Tensor  # (B, 3, H, W)
    masks: Tensor  # (B, 1, H, W)
    boxes: Tensor  # (B, 4): left, top, right, bottom


def draw_batch(count: int, size: tuple[int, int]) -> Batch:
    """The sides of a rectangle are 12 to 24 px."""
    masks, boxes = torch.zeros(count, 1, *size), []
    for mask in masks:
        height, width = torch.randint(12, 25, (2,)).tolist()
        top = int(torch.randint(size[0] - height + 1, ()))
        left = int(torch.randint(size[1] - width + 1, ()))
        mask[:, top : top + height, left : left + width] = 1
        boxes.append([left, top, left + width, top + height])
    images = 0.3 + 0.4 * masks + 0.2 * torch.randn(count, 3, *size)
    return Batch(images.clamp(0, 1), masks, torch.tensor(boxes, dtype=torch.float32))
