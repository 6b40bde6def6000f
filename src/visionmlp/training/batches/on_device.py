"""Normalised images on the device: one batch, or a whole training split that is small enough to stay there."""

import math

import numpy as np
import torch
from torch import Tensor

from visionmlp.data import ImageSet
from visionmlp.data.image_set import in_batches
from visionmlp.images import Preprocessing
from visionmlp.training.augment.device import to_device

# Of the GPU's memory. `training/memory.py` gives most of the rest to the activations.
_GPU_FRACTION = 0.1
_VALUES_AT_ONCE = 2**24
_LEVELS = 256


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
    return _GPU_FRACTION * torch.cuda.get_device_properties(device).total_memory if device.type == "cuda" else 0
