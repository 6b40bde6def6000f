"""An image as a viewer shows it, in 8-bit grey or RGB."""

import numpy as np
from PIL import Image as Pillow

from visionmlp.images.image import Image, check_bands
from visionmlp.images.intensity import between, own_range


def render(image: Image) -> np.ndarray:
    """uint8 (H, W, 1 or 3). Deeper values that come without a window are stretched over their own range."""
    check_bands(image.values.shape[2], image.name)
    if image.window:
        return _shown(image, to_bytes(_as_positive(image, image.window(image.values))))
    if image.values.dtype == np.uint8:
        return _shown(image, image.values)
    return render_between(image, *own_range(image))


def render_between(image: Image, low: float, high: float) -> np.ndarray:
    """With `low` as black and `high` as white, in place of any window that the file has."""
    check_bands(image.values.shape[2], image.name)
    pixels = to_bytes(_as_positive(image, between(image.values, low, high)))
    if image.missing is not None:
        pixels[image.missing] = 0
    return _shown(image, pixels)


def to_bytes(fractions: np.ndarray) -> np.ndarray:
    """0..1 as 0..255."""
    return np.rint(np.clip(np.nan_to_num(fractions), 0, 1) * 255).astype(np.uint8)


def as_pillow(pixels: np.ndarray) -> Pillow.Image:
    return Pillow.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def as_array(image: Pillow.Image) -> np.ndarray:
    return np.atleast_3d(np.asarray(image))


def _as_positive(image: Image, fractions: np.ndarray) -> np.ndarray:
    return 1 - fractions if image.is_negative else fractions


def _shown(image: Image, pixels: np.ndarray) -> np.ndarray:
    if image.opacity is not None:
        pixels = _on_white(pixels, image.opacity)
    return 255 - pixels if image.zero_is_white else pixels


def _on_white(colours: np.ndarray, opacity: np.ndarray) -> np.ndarray:
    if opacity.dtype != np.uint8:
        # The largest value counts as opaque, since 12-bit data in 16 bits may call 4095 so.
        opacity = to_bytes(opacity / (opacity.max() or 1))
    front = as_pillow(colours)
    return as_array(Pillow.composite(front, Pillow.new(front.mode, front.size, "white"), Pillow.fromarray(opacity)))
