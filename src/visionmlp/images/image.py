"""A decoded image, before anything has been decided about its intensity."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from visionmlp.core import limits
from visionmlp.core.errors import UserError

# EXIF orientations.
QUARTER_TURNS = (5, 6, 7, 8)
_MIRRORED_LEFT_TO_RIGHT = (2, 3, 6, 7)
_MIRRORED_TOP_TO_BOTTOM = (3, 4, 7, 8)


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
    unshown_band: np.ndarray | None = None  # (H, W): a last band that a viewer would pass over
    # From values to brightness between 0 and 1, where the file or the range of an array settles that.
    window: Callable[[np.ndarray], np.ndarray] | None = None
    stated_range: tuple[float, float] | None = None  # what the values can be, where more is known than their dtype
    missing: np.ndarray | None = None  # True beside the values that the file calls no data or padding
    stands_for_8_bits: bool = False  # in another dtype, such as floats from 0 to 1
    # DICOM's inversion comes before the rounding to 8 bits, and TIFF's after it. Fingerprints depend on that.
    is_negative: bool = False
    zero_is_white: bool = False
    pixel_aspect: float = 1  # a pixel's height over its width
    frames: int = 1  # in the file; `values` is the first
    reduced_from: tuple[int, int] | None = None  # (H, W) of a large JPEG that was decoded at a smaller size
    name: str = "The array"  # for messages
    # What release 0.1 made of the same file, where it was decoded differently. Its runs hold fingerprints of that.
    as_released: Callable[[], "Image"] | None = None

    @property
    def full_shape(self) -> tuple[int, int, int]:
        """The height and width in the file, and the number of bands."""
        height, width = self.reduced_from or self.values.shape[:2]
        return height, width, self.values.shape[2]

    def known_values(self) -> np.ndarray:
        """In one dimension, without NaN, infinities, no-data values and padding."""
        values = self.values.ravel() if self.missing is None else self.values[~self.missing]
        return values[np.isfinite(values)] if values.dtype.kind == "f" else values


def with_opacity_band(values: np.ndarray) -> Image:
    """(H, W, bands) in which a second or fourth band is opacity, as in PNG."""
    if values.shape[2] in (2, 4):
        return Image(values[..., :-1], values[..., -1])
    return Image(values)


def turn_upright(image: Image, orientation: Any) -> Image:
    """Pillow's own function takes 8 bits only, and fails on some cameras' EXIF blocks."""

    def turn(values: np.ndarray) -> np.ndarray:
        if orientation in QUARTER_TURNS:
            values = values.swapaxes(0, 1)
        if orientation in _MIRRORED_LEFT_TO_RIGHT:
            values = values[:, ::-1]
        if orientation in _MIRRORED_TOP_TO_BOTTOM:
            values = values[::-1]
        return np.ascontiguousarray(values)

    image.values = turn(image.values)
    if image.opacity is not None:
        image.opacity = turn(image.opacity)
    if image.unshown_band is not None:
        image.unshown_band = turn(image.unshown_band)
    if image.missing is not None:
        image.missing = turn(image.missing)
    return image


def check_pixel_count(height: int, width: int) -> None:
    if height * width > limits.MAX_PIXELS:
        raise too_many_pixels(f"it has {width:,} × {height:,} pixels")


def too_many_pixels(found: str) -> UnreadableImage:
    return UnreadableImage(f"{found}, and the limit is {limits.MAX_PIXELS:,} pixels; reduce it or cut it into tiles")
