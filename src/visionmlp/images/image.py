"""A decoded picture, and the way from numbers of any type to 8-bit grey or RGB."""

import hashlib
from typing import NamedTuple

import numpy as np
from PIL import Image

from visionmlp.core import limits
from visionmlp.core.errors import UserError


class UnreadableImage(UserError):
    def __init__(self, cause: str, name: str = "The array") -> None:
        super().__init__(cause, name)
        self.cause, self.name = cause, name

    def __str__(self) -> str:
        return f"{self.name} cannot be read: {self.cause}."


class Picture(NamedTuple):
    pixels: np.ndarray  # uint8 (H, W, 1 or 3)
    full_size: tuple[int, int]  # (H, W) before any reduction
    frames: int = 1  # in the file; `pixels` is the first

    def fingerprint(self) -> str:
        """Equal for equal pixels, whatever the file's name, format and metadata."""
        pixels = self.pixels
        if pixels.shape[2] == 3 and _is_grey(pixels[::8, ::8]) and _is_grey(pixels):
            pixels = pixels[..., :1]
        digest = hashlib.sha256(b"%d %d %d " % pixels.shape)
        digest.update(np.ascontiguousarray(pixels).data)
        return digest.hexdigest()[:24]


def _is_grey(pixels: np.ndarray) -> bool:
    return bool((pixels[..., 1:] == pixels[..., :1]).all())


def check_pixel_count(height: int, width: int) -> None:
    if height * width > limits.MAX_PIXELS:
        raise too_many_pixels(f"it has {width:,} × {height:,} pixels")


def too_many_pixels(found: str) -> UnreadableImage:
    return UnreadableImage(f"{found}, and the limit is {limits.MAX_PIXELS:,} pixels; reduce it or cut it into tiles")


def to_bytes(fractions: np.ndarray) -> np.ndarray:
    """0..1 as 0..255."""
    return np.rint(np.clip(np.nan_to_num(fractions), 0, 1) * 255).astype(np.uint8)


def stretch(values: np.ndarray) -> np.ndarray:
    """The rule for more than 8 bits: the picture's lowest value becomes 0 and its highest 1, over all channels."""
    known = values[np.isfinite(values)] if values.dtype.kind == "f" else values
    low, high = (float(known.min()), float(known.max())) if known.size else (0.0, 0.0)
    return ((values - np.float64(low)) / (high - low or 1)).astype(np.float32)


def on_white(colours: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """Lay uint8 (H, W, C) colours with uint8 (H, W) opacity on a white page."""
    front = as_pillow(colours)
    return as_array(Image.composite(front, Image.new(front.mode, front.size, "white"), Image.fromarray(alpha)))


def as_pillow(pixels: np.ndarray) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def as_array(image: Image.Image) -> np.ndarray:
    return np.atleast_3d(np.asarray(image))


def from_bands(values: np.ndarray) -> np.ndarray:
    """A file's (H, W, 1 to 4) values as 8-bit grey or RGB. A second or fourth band is opacity."""
    has_alpha = values.shape[2] in (2, 4)
    colours = values[..., :-1] if has_alpha else values
    if colours.dtype != np.uint8:
        colours = to_bytes(stretch(colours))
    if not has_alpha:
        return colours
    alpha = values[..., -1]
    # 12-bit data in 16 bits may call 4095 opaque.
    return on_white(colours, alpha if alpha.dtype == np.uint8 else to_bytes(alpha / (alpha.max() or 1)))


def from_array(array: np.ndarray) -> Picture:
    """Takes (H, W), (H, W, C) or (C, H, W). Values in 0..1 or 0..255 keep their brightness, unless they are 16-bit."""
    values = array[..., None] if array.ndim == 2 else array
    if values.ndim == 3 and values.shape[2] > 4 and values.shape[0] in (1, 3):
        values = values.transpose(1, 2, 0)
    if values.ndim != 3 or values.shape[2] > 4 or not values.size or values.dtype.kind not in "buif":
        raise UnreadableImage(
            f"it holds {array.dtype} of shape {array.shape}, and an image is numbers of shape (H, W) or (H, W, 1 to 4)"
        )
    if values.dtype != np.uint8 and values.dtype.str[1:] not in ("u2", "i2") and values.min() >= 0:
        if values.dtype.kind in "bf" and values.max() <= 1:
            values = to_bytes(values.astype(np.float32))
        elif values.max() <= 255:
            values = np.rint(values).astype(np.uint8)
    if values.dtype != np.uint8 or values.shape[2] in (2, 4):
        values = from_bands(values)
    return Picture(values, values.shape[:2])
