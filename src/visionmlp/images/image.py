"""A decoded image, before anything has been decided about its intensity, and the choice of its bands."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from visionmlp.core import limits
from visionmlp.core.errors import UserError, counted
from visionmlp.core.naming import option

ORDINARY = (1, 3)  # the bands of grey and of RGB
_ALL_BUT_OPAQUE = 0.98
_NEARLY_EVERYWHERE = 0.9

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
    has_arbitrary_units: bool = False  # Its levels cannot be compared with those of other pictures.
    frames: int = 1  # the pictures in the file, of which `values` is one
    pages: int = 1  # that hold those: more than `frames` where each band has its own
    shown_frame: int = 0  # the one that the file says stands for all, counted from 1
    # Decodes the same file again, for another `frame`. Only a file of several pages has this.
    with_frame: Callable[[int | None], "Image"] | None = None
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
        if values.dtype.kind == "f":
            values = values[np.isfinite(values)]
        return values


def with_opacity_band(values: np.ndarray) -> Image:
    """(H, W, bands) in which a second or fourth band is opacity, as in PNG."""
    if values.shape[2] in (2, 4):
        return Image(values[..., :-1], values[..., -1])
    return Image(values)


def turn_upright(image: Image, orientation: Any) -> Image:
    """Pillow's own function takes 8 bits only, and fails on some cameras' EXIF blocks."""
    for name in ("values", "opacity", "unshown_band", "missing"):
        values = getattr(image, name)
        if values is None:
            continue
        if orientation in QUARTER_TURNS:
            values = values.swapaxes(0, 1)
        if orientation in _MIRRORED_LEFT_TO_RIGHT:
            values = values[:, ::-1]
        if orientation in _MIRRORED_TOP_TO_BOTTOM:
            values = values[::-1]
        setattr(image, name, np.ascontiguousarray(values))
    return image


def frame_index(frame: int | None, count: int) -> int:
    """Where a `frame` that counts from 1 is among `count`. A file's only picture serves for any number."""
    if not frame or count == 1:
        return 0
    if frame > count:
        raise UnreadableImage(f"it has {count} pages or frames, and {option('frame', frame)} is beyond them")
    return frame - 1


def check_size(height: int, width: int, bands: int, bytes_a_value: int) -> None:
    """From a file's header, before the memory is spent."""
    if height * width > limits.MAX_PIXELS:
        raise too_many_pixels(f"it has {width:,} × {height:,} pixels")
    size = height * width * bands * bytes_a_value
    if size > limits.MAX_IMAGE_BYTES:
        raise UnreadableImage(
            f"it has {width:,} × {height:,} pixels in {counted(bands, 'band')} of {8 * bytes_a_value} bits, which "
            f"take {size / 1e6:,.0f} MB, and the limit is {limits.MAX_IMAGE_BYTES / 1e6:,.0f} MB; reduce it or cut it "
            "into tiles"
        )


def too_many_pixels(found: str) -> UnreadableImage:
    advice = f"reduce it or cut it into tiles, as {option('tile')} does with a tiled TIFF when predicting"
    return UnreadableImage(f"{found}, and the limit is {limits.MAX_PIXELS:,} pixels; {advice}")


def band_fault(found: int, wanted: int) -> str | None:
    """Why a picture of `found` bands does not suit a model. With 0 as `wanted`, the model takes grey or RGB."""
    if found == wanted or (not wanted and found in ORDINARY):
        return None
    if wanted:
        return f"it has {counted(found, 'band')}, and the model takes pictures of {wanted}"
    cause = f"it has {found} bands, and the model takes pictures of 1 or 3"
    if found in (2, 4):
        cause += ". Nothing says that the last band is opacity; if it is, give a PNG file or a Pillow image"
    return cause


def has_doubtful_opacity(image: Image) -> bool:
    """Real opacity is even, or mostly full or none. A band that is only tagged as such is partial nearly everywhere."""
    if image.opacity is None or not np.ptp(image.opacity):
        return False
    opaque = 255 if image.opacity.dtype == np.uint8 else image.opacity.max()
    is_partial = (image.opacity > 0) & (image.opacity < _ALL_BUT_OPAQUE * opaque)
    return int(np.count_nonzero(is_partial)) > _NEARLY_EVERYWHERE * is_partial.size


def with_bands(image: Image, count: int, chosen: Sequence[int]) -> Image:
    """The `chosen` bands, counted from 1 and by default all, of a picture that must have `count`."""
    last = image.opacity if image.unshown_band is None else image.unshown_band
    if last is not None and count == image.values.shape[2] + 1:  # GDAL calls an infrared band opacity unasked.
        image = replace(image, values=np.dstack([image.values, last]), opacity=None)
        if image.missing is not None:
            image.missing = np.dstack([image.missing, image.missing.all(axis=2)])
    fault = band_fault(image.values.shape[2], count)
    if fault:
        raise UnreadableImage(fault, image.name)
    if not chosen:
        return image
    places = [number - 1 for number in chosen]
    image = replace(image, values=image.values[..., places])
    if image.missing is not None:
        image.missing = image.missing[..., places]
    if not image.known_values().size:
        raise UnreadableImage("the chosen bands hold nothing but NaN or no-data values", image.name)
    return image
