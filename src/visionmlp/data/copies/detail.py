"""A picture's detail: what is left without its lighting and its broad shapes, which pictures of one kind share."""

from functools import cache

import numpy as np

# In grey levels. Fainter detail may be no more than rounding.
_FAINTEST = 0.25
# Of the picture's mean detail. Compression leaves ripples of about this strength in flat parts.
_RIPPLES = 0.2


def blurred(levels: np.ndarray, sigma: float, side: int | None = None) -> np.ndarray:
    """(side, side) after a Gaussian blur of `sigma` of those pixels. By default a square keeps its size."""
    height, width = levels.shape
    return _blur_matrix(height, side or height, sigma) @ levels @ _blur_matrix(width, side or width, sigma).T


def even_detail(levels: np.ndarray, sigma: float) -> np.ndarray:
    """A difference of Gaussians, divided by its local strength: about ±1 where there is detail, and 0 where not.

    So faint texture counts as much as a rim or a burnt-in caption does, and no change of brightness matters.
    """
    detail = blurred(levels, sigma) - blurred(levels, 2 * sigma)
    energy = detail * detail
    floor = _FAINTEST**2 + _RIPPLES**2 * energy.mean()
    return detail / np.sqrt(blurred(energy, 3 * sigma) + floor)


@cache
def _blur_matrix(before: int, after: int, sigma: float) -> np.ndarray:
    """(after, before). At this size a product of matrices is several times faster than a filter."""
    positions = (np.arange(before) + 0.5) * after / before
    distances = (np.arange(after)[:, None] + 0.5 - positions) / sigma
    weights = np.exp(-(distances**2) / 2) * (np.abs(distances) < 5)  # Tiny floats would slow the products down.
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)
