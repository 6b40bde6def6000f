"""A decoded image, before anything has been decided about its intensity."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from visionmlp.core import limits
from visionmlp.core.errors import UserError


class UnreadableImage(UserError):
    def __init__(self, cause: str, name: str = "The array") -> None:
        super().__init__(cause, name)
        self.cause, self.name = cause, name

    def __str__(self) -> str:
        return f"{self.name} cannot be read: {self.cause}."


@dataclass(eq=False)
class Image:
    """Upright values in their own dtype, with any number of bands, and what the file says about showing them."""

    values: np.ndarray  # (H, W, bands)
    opacity: np.ndarray | None = None  # (H, W)
    # From values to brightness between 0 and 1, where the file or the range of an array settles that.
    window: Callable[[np.ndarray], np.ndarray] | None = None
    zero_is_white: bool = False
    frames: int = 1  # in the file; `values` is the first
    reduced_from: tuple[int, int] | None = None  # (H, W) of a large JPEG that was decoded at a smaller size
    name: str = "The array"  # for messages

    @property
    def full_shape(self) -> tuple[int, int, int]:
        """The height and width in the file, and the number of bands."""
        height, width = self.reduced_from or self.values.shape[:2]
        return height, width, self.values.shape[2]


def with_opacity_band(values: np.ndarray) -> Image:
    """(H, W, bands) in which a second or fourth band is opacity, as in PNG."""
    if values.shape[2] in (2, 4):
        return Image(values[..., :-1], values[..., -1])
    return Image(values)


def check_pixel_count(height: int, width: int) -> None:
    if height * width > limits.MAX_PIXELS:
        raise too_many_pixels(f"it has {width:,} × {height:,} pixels")


def too_many_pixels(found: str) -> UnreadableImage:
    return UnreadableImage(f"{found}, and the limit is {limits.MAX_PIXELS:,} pixels; reduce it or cut it into tiles")
