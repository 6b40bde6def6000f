"""A picture's strongest spots, each with 128 bits that describe its surroundings wherever a crop has moved it."""

from collections.abc import Sequence

import numpy as np

from visionmlp.data.copies.detail import blurred
from visionmlp.data.copies.thumbnails import SIDE

KEYPOINT = np.dtype(
    [
        ("picture", np.int32),
        ("wide", np.uint64),  # where the detail is bright, on a wide grid of 8 × 8
        ("close", np.uint64),  # the same for finer detail on a closer grid
        ("place", np.float16, 2),  # down and across from the picture's centre, mirrored as the grids are
        ("mirror", np.int8, 2),  # -1 for an axis along which they are mirrored, else 1
    ]
)

MOST_A_PICTURE = 24
_MARGIN = 10
_GRID = np.arange(8, dtype=np.float32) - 3.5
_WIDE_STEP, _CLOSE_STEP = 3.2, 2.0


def find_keypoints(pictures: Sequence[np.ndarray]) -> np.ndarray:
    """KEYPOINTs for a batch of thumbnails' levels. Lengths are in pixels of a SIDE × SIDE square."""
    fine, middle, coarse = np.empty((3, len(pictures), SIDE, SIDE), np.float32)
    for row, levels in enumerate(pictures):
        values = levels.astype(np.float32)
        fine[row], middle[row], coarse[row] = (blurred(values, sigma, SIDE) for sigma in (1.1, 1.8, 3.2))
    owners, places = _strongest_spots(middle)
    wide = _sample(middle - coarse, owners, places, _WIDE_STEP) > 0
    close = _sample(fine - middle, owners, places, _CLOSE_STEP) > 0

    # Each grid is turned so that its brighter side comes last, which gives a mirrored picture the same bits.
    light = _sample(coarse, owners, places, _CLOSE_STEP)
    slopes = np.stack([light.sum(axis=2) @ _GRID, light.sum(axis=1) @ _GRID], axis=1)
    mirror = np.where(slopes < 0, -1, 1)
    keypoints = np.empty(len(owners), KEYPOINT)
    for name, bits in (("wide", wide), ("close", close)):
        bits = np.where(mirror[:, 0, None, None] < 0, bits[:, ::-1], bits)
        bits = np.where(mirror[:, 1, None, None] < 0, bits[:, :, ::-1], bits)
        keypoints[name] = np.packbits(bits.reshape(-1, 64), axis=1).view("<u8")[:, 0]
    keypoints["picture"], keypoints["mirror"] = owners, mirror
    keypoints["place"] = (places - (SIDE - 1) / 2) * mirror
    return keypoints


def _strongest_spots(pictures: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The peaks of the Hessian's determinant, which a mere edge lacks: their pictures (K,) and places (K, 2)."""

    def moved(values: np.ndarray, down: int, across: int) -> np.ndarray:
        side = values.shape[1]
        return values[:, 1 + down : side - 1 + down, 1 + across : side - 1 + across]

    inner = pictures[:, _MARGIN - 2 : 2 - _MARGIN, _MARGIN - 2 : 2 - _MARGIN]
    yy = moved(inner, -1, 0) + moved(inner, 1, 0) - 2 * moved(inner, 0, 0)
    xx = moved(inner, 0, -1) + moved(inner, 0, 1) - 2 * moved(inner, 0, 0)
    xy = (moved(inner, 1, 1) + moved(inner, -1, -1) - moved(inner, 1, -1) - moved(inner, -1, 1)) / 4
    strength = np.abs(yy * xx - xy * xy)

    centre = moved(strength, 0, 0)
    is_peak = centre > 1e-5  # Less is the rounding of floats in a flat part.
    for down, across in ((0, 1), (1, -1), (1, 0), (1, 1)):
        is_peak &= (centre > moved(strength, down, across)) & (centre >= moved(strength, -down, -across))
    owners, rows, columns = np.nonzero(is_peak)
    order = np.lexsort((-centre[owners, rows, columns], owners))
    kept = order[np.arange(len(owners)) - np.searchsorted(owners, owners) < MOST_A_PICTURE]
    owners, rows, columns = owners[kept], rows[kept], columns[kept]

    # The top of a parabola through three values gives the place between the pixels.
    places = np.stack([rows, columns], axis=1).astype(np.float32) + _MARGIN
    peak = centre[owners, rows, columns]
    for axis, (down, across) in enumerate(((1, 0), (0, 1))):
        fall_before = peak - moved(strength, -down, -across)[owners, rows, columns]
        fall_after = peak - moved(strength, down, across)[owners, rows, columns]
        places[:, axis] += (fall_before - fall_after) / (fall_before + fall_after) / 2
    return owners, places


def _sample(pictures: np.ndarray, owners: np.ndarray, places: np.ndarray, step: float) -> np.ndarray:
    """(K, 8, 8): the nearest pixels to a grid around each place."""
    grid = np.rint(places[:, :, None] + _GRID * step).astype(np.intp).clip(0, SIDE - 1)
    return pictures.take((owners[:, None, None] * SIDE + grid[:, 0, :, None]) * SIDE + grid[:, 1, None, :])
