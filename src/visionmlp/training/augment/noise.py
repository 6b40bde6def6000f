"""Noise and random erasing. Drawing them takes long, so the workers do that, and the device only applies them."""

import math

import numpy as np
from torch import Tensor

from visionmlp.training.augment.draws import Draws

Shape = tuple[int, int, int]  # channels, height, width


def draw_noise(shape: Shape, strongest: float, draws: Draws) -> np.ndarray:
    """Normal noise (B, C, H, W), with a deviation of up to `strongest` that each image draws for itself."""
    noise = np.empty((len(draws.positions), *shape), np.float32)
    for row, values in enumerate(noise):
        draws.for_image("noise", row).standard_normal(dtype=np.float32, out=values)
    noise *= draws.uniform("noise level", 1, 1, 1, high=strongest)
    return noise


def draw_boxes(shape: Shape, chance: float, draws: Draws) -> tuple[np.ndarray, np.ndarray]:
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
    return np.array(boxes, np.int64), np.concatenate(fillings)


def erase(images: Tensor, boxes: list[list[int]], filling: Tensor) -> Tensor:
    """Fill what `draw_boxes` gave, in place."""
    channels, start = images.shape[1], 0
    for row, top, left, tall, wide in boxes:
        stop = start + channels * tall * wide
        images[row, :, top : top + tall, left : left + wide] = filling[start:stop].view(channels, tall, wide)
        start = stop
    return images
