"""An image as a viewer shows it, in 8-bit grey or RGB, and the fingerprint of that picture."""

import hashlib

import numpy as np
from PIL import Image as Pillow

from visionmlp.images.image import Image, UnreadableImage


def render(image: Image) -> np.ndarray:
    """uint8 (H, W, 1 or 3). Deeper values that come without a window are stretched over their own range."""
    pixels = image.values
    if pixels.shape[2] not in (1, 3):
        raise UnreadableImage(
            f"it has {pixels.shape[2]} bands, and only grey, RGB, CMYK and their opacity are read; "
            "save the one or three bands that matter",
            image.name,
        )
    if image.window:
        pixels = to_bytes(image.window(pixels))
    elif pixels.dtype != np.uint8:
        pixels = to_bytes(stretch(pixels))
    if image.opacity is not None:
        pixels = _on_white(pixels, image.opacity)
    return 255 - pixels if image.zero_is_white else pixels


def fingerprint(pixels: np.ndarray) -> str:
    """Of rendered pixels, whatever the file's name and format. Runs store these and split by them: never change it."""
    # Every eighth pixel is looked at first, which settles it quickly for a colour picture.
    if pixels.shape[2] == 3 and _is_grey(pixels[::8, ::8]) and _is_grey(pixels):
        pixels = pixels[..., :1]
    digest = hashlib.sha256(b"%d %d %d " % pixels.shape)
    digest.update(np.ascontiguousarray(pixels).data)
    return digest.hexdigest()[:24]


def fingerprints(image: Image, rendered: np.ndarray) -> tuple[str, ...]:
    """The image's fingerprint, then any other that an earlier release gave the same file."""
    return (fingerprint(rendered),)


def to_bytes(fractions: np.ndarray) -> np.ndarray:
    """0..1 as 0..255."""
    return np.rint(np.clip(np.nan_to_num(fractions), 0, 1) * 255).astype(np.uint8)


def stretch(values: np.ndarray) -> np.ndarray:
    """The lowest value becomes 0 and the highest 1, over all bands."""
    known = values[np.isfinite(values)] if values.dtype.kind == "f" else values
    low, high = (float(known.min()), float(known.max())) if known.size else (0.0, 0.0)
    return ((values - np.float64(low)) / (high - low or 1)).astype(np.float32)


def as_pillow(pixels: np.ndarray) -> Pillow.Image:
    return Pillow.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def as_array(image: Pillow.Image) -> np.ndarray:
    return np.atleast_3d(np.asarray(image))


def _on_white(colours: np.ndarray, opacity: np.ndarray) -> np.ndarray:
    if opacity.dtype != np.uint8:
        # The largest value counts as opaque, since 12-bit data in 16 bits may call 4095 so.
        opacity = to_bytes(opacity / (opacity.max() or 1))
    front = as_pillow(colours)
    return as_array(Pillow.composite(front, Pillow.new(front.mode, front.size, "white"), Pillow.fromarray(opacity)))


def _is_grey(pixels: np.ndarray) -> bool:
    return bool((pixels[..., 1:] == pixels[..., :1]).all())
