"""Resizing and cropping of (H, W, C): 8-bit grey or RGB at once, and float32 band by band."""

from collections.abc import Callable

import numpy as np
from PIL import Image as Pillow

from visionmlp.images.rendering import as_array, as_pillow

_LUMA = np.array([[0.299], [0.587], [0.114]], np.float32)  # as Pillow makes a picture grey


def through_pillow(pixels: np.ndarray, change: Callable[[Pillow.Image], Pillow.Image]) -> np.ndarray:
    if pixels.dtype == np.uint8:
        return as_array(change(as_pillow(pixels)))
    bands = (Pillow.fromarray(np.ascontiguousarray(band)) for band in pixels.transpose(2, 0, 1))
    return np.dstack([np.asarray(change(band)) for band in bands])


def in_channels(pixels: np.ndarray, channels: int) -> np.ndarray:
    """Grey as RGB, or RGB as grey."""
    if pixels.shape[-1] == channels:
        return pixels
    if pixels.dtype == np.uint8:
        return as_array(as_pillow(pixels).convert("L" if channels == 1 else "RGB"))
    return pixels @ _LUMA if channels == 1 else pixels.repeat(channels, axis=-1)
