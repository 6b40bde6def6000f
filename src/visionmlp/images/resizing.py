"""Resizing and cropping of (H, W, C): 8-bit grey or RGB at once, and float32 band by band.

Blank borders can be trimmed first. They say how a picture was framed, and nothing of what it shows.
"""

from collections.abc import Callable
from functools import reduce

import numpy as np
from PIL import Image as Pillow

from visionmlp.images.rendering import as_array, as_pillow

_LUMA = np.array([[0.299], [0.587], [0.114]], np.float32)  # as Pillow makes a picture grey
_NEAR_BLANK = 16  # grey levels by which JPEG compression or a dark sensor may move black or white
# A line may cross a caption or a few stray pixels and still be blank.
_MOST_MARKED_FRACTION = 0.02
# Less than this is a small thing on a blank ground, whose size matters, and no picture in a frame.
_SMALLEST_KEPT_FRACTION = 0.25

Box = tuple[slice, slice]


def through_pillow(pixels: np.ndarray, change: Callable[[Pillow.Image], Pillow.Image]) -> np.ndarray:
    if pixels.dtype == np.uint8:
        return as_array(change(as_pillow(pixels)))
    bands = []
    for band in pixels.transpose(2, 0, 1):
        bands.append(np.asarray(change(Pillow.fromarray(np.ascontiguousarray(band)))))
    return np.dstack(bands)


def in_channels(pixels: np.ndarray, channels: int) -> np.ndarray:
    """Grey as RGB, or RGB as grey."""
    if pixels.shape[-1] == channels:
        return pixels
    if pixels.dtype == np.uint8:
        return as_array(as_pillow(pixels).convert("L" if channels == 1 else "RGB"))
    if channels == 1:
        return pixels @ _LUMA
    return pixels.repeat(channels, axis=-1)


def inside_borders(pixels: np.ndarray) -> Box:
    """Of uint8 (H, W, C): what is left without the white, and then the black, rows and columns at its edges."""
    # NumPy takes many times as long to reduce over a short last axis.
    bands = pixels.transpose(2, 0, 1)
    rows, columns = _around(reduce(np.minimum, bands) < 255 - _NEAR_BLANK)
    down, across = _around(reduce(np.maximum, bands[:, rows, columns]) > _NEAR_BLANK)
    top, left = rows.start, columns.start
    return slice(top + down.start, top + down.stop), slice(left + across.start, left + across.stop)


def _around(marked: np.ndarray) -> Box:
    height, width = marked.shape
    rows = np.flatnonzero(marked.mean(axis=1) > _MOST_MARKED_FRACTION)
    columns = np.flatnonzero(marked.mean(axis=0) > _MOST_MARKED_FRACTION)
    if rows.size and columns.size:
        kept = (rows[-1] + 1 - rows[0]) / height, (columns[-1] + 1 - columns[0]) / width
        if min(kept) >= _SMALLEST_KEPT_FRACTION:
            return slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1)
    return slice(0, height), slice(0, width)
