"""Uneven light and another tone curve, as another camera or scanner would give. It works on standardised images."""

import numpy as np
from torch import Tensor
from torch.nn import functional

from visionmlp.training.augment.device import to_device
from visionmlp.training.augment.draws import Draws

_GRID = 3  # points a side, between which the light varies smoothly
_BEND = 0.3
# An equalised histogram ends at ±√3. Further out the curve does not bend, which would blow bright spots up.
_LARGEST_SQUARE = 3.0


def relight(images: Tensor, strength: float, draws: Draws) -> Tensor:
    """Bend each channel's tones, and add a smooth field whose deviation is up to `strength`."""
    channels, device = images.shape[1], images.device
    bends = draws.uniform("tone", channels, 1, 1, low=-_BEND, high=_BEND) * strength
    points = draws.uniform("light", 1, _GRID, _GRID, low=-np.sqrt(3), high=np.sqrt(3))
    points = points * draws.uniform("light level", 1, 1, 1, high=strength)
    field = functional.interpolate(to_device(points, device), images.shape[2:], mode="bilinear", align_corners=True)
    return images + to_device(bends, device) * (images.square().clamp(max=_LARGEST_SQUARE) - 1) + field
