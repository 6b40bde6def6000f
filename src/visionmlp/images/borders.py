"""Blank borders, which say how a picture was framed and nothing of what it shows."""

import numpy as np

_NEAR_BLANK = 16  # grey levels by which JPEG compression or a dark sensor may move black or white
# A line may cross a caption or a few stray pixels and still be blank.
_MOST_MARKED_FRACTION = 0.02
# Less than this is a small thing on a blank ground, whose size matters, and no picture in a frame.
_SMALLEST_KEPT_FRACTION = 0.25

Box = tuple[slice, slice]


def inside_borders(pixels: np.ndarray) -> Box:
    """Of uint8 (H, W, C): what is left without the white, and then the black, rows and columns at its edges."""
    rows, columns = _around(pixels.min(axis=2) < 255 - _NEAR_BLANK)
    down, across = _around(pixels[rows, columns].max(axis=2) > _NEAR_BLANK)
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
