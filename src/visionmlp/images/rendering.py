"""An image as a viewer shows it, in 8-bit grey or RGB, and as floats that lose nothing."""

import numpy as np
from PIL import Image as Pillow

from visionmlp.core.intensity import AS_IS, OWN_RANGE, window_ends
from visionmlp.images.bands import as_three
from visionmlp.images.image import Image
from visionmlp.images.intensity import between, full_range, own_range


def render(image: Image) -> np.ndarray:
    """uint8 (H, W, 1 or 3). Deeper values that come without a window are stretched over their own range."""
    if image.window:
        return _shown(image, to_bytes(as_three(_as_positive(image, image.window(image.values)))))
    if image.values.dtype == np.uint8:
        return _shown(image, as_three(image.values).astype(np.uint8, copy=False))
    return render_between(image, *own_range(image))


def render_between(image: Image, low: float, high: float) -> np.ndarray:
    """With `low` as black and `high` as white, in place of any window that the file has."""
    return _shown(image, _rounded(as_three(_fractions_between(image, low, high))))


def as_floats(image: Image, rule: str) -> np.ndarray:
    """float32 (H, W, bands) by an intensity rule, with no rounding: from 0 to 1, or with `as-is` the values."""
    is_8_bit = image.values.dtype in (np.uint8, np.bool_)
    if rule == AS_IS:
        with np.errstate(over="ignore"):
            values = image.values.astype(np.float32)
        if image.is_negative or image.zero_is_white:
            values = np.float32(sum(full_range(image))) - values
        if image.values.dtype == np.uint8:  # As fractions, 8 bits are the same picture as its floats from 0 to 1.
            values /= 255
        is_missing = ~np.isfinite(values) if image.missing is None else ~np.isfinite(values) | image.missing
        return np.where(is_missing, np.float32(0), values)
    if image.window and (rule == OWN_RANGE or is_8_bit):
        fractions = _clipped(_as_positive(image, image.window(image.values)))
    elif image.values.dtype == np.uint8:
        fractions = image.values / np.float32(255)
    else:
        fractions = _fractions_between(image, *(own_range(image) if rule == OWN_RANGE else window_ends(rule)))
    fractions = fractions.astype(np.float32, copy=False)
    if image.opacity is not None:
        opacity = (image.opacity / (255 if is_8_bit else image.opacity.max() or 1)).astype(np.float32)[..., None]
        fractions = fractions * opacity + 1 - opacity
    return 1 - fractions if image.zero_is_white else fractions


def _fractions_between(image: Image, low: float, high: float) -> np.ndarray:
    fractions = _clipped(_as_positive(image, between(image.values, low, high)))
    if image.missing is not None:
        fractions[image.missing] = 0
    return fractions


def to_bytes(fractions: np.ndarray) -> np.ndarray:
    """0..1 as 0..255."""
    return _rounded(_clipped(fractions))


def _clipped(fractions: np.ndarray) -> np.ndarray:
    return np.clip(np.nan_to_num(fractions), 0, 1)


def _rounded(fractions: np.ndarray) -> np.ndarray:
    return np.rint(fractions * 255).astype(np.uint8)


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
