"""An image as a viewer shows it, in 8-bit grey or RGB, and as floats that lose nothing.

Both need the range of values that becomes black to white.
"""

import base64
import io

import numpy as np
from PIL import Image as Pillow

from visionmlp.core.intensity import AS_IS, OWN_RANGE, window_ends
from visionmlp.core.naming import option
from visionmlp.images.image import ORDINARY, Image, UnreadableImage

# A value is stray if the gap before it is this many times the range of the rest, which so had under 64 grey levels.
_STRAY_GAP = 3
# How many pixels at each end may be stray. Few, so that a small bright object stays part of its picture.
_HOT_PIXELS = 4
_HOT_FRACTION = 1e-5
_SATURATED_FRACTION = 0.02
# How far beyond its scale a bicubic or Lanczos resize takes a sharp corner, as a fraction of that scale.
OVERSHOOT = 1 / 3
_DEVIATIONS_SHOWN = 2.5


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
        is_missing = ~np.isfinite(values)
        if image.missing is not None:
            is_missing |= image.missing
        return np.where(is_missing, np.float32(0), values)
    if image.window and (rule == OWN_RANGE or is_8_bit):
        fractions = _clipped(_as_positive(image, image.window(image.values)))
    elif image.values.dtype == np.uint8:
        fractions = image.values / np.float32(255)
    elif rule == OWN_RANGE:
        fractions = _fractions_between(image, *own_range(image))
    else:
        fractions = _fractions_between(image, *window_ends(rule))
    fractions = fractions.astype(np.float32, copy=False)
    if image.opacity is not None:
        opaque = 255 if is_8_bit else image.opacity.max() or 1
        opacity = (image.opacity / opaque).astype(np.float32)[..., None]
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


def as_three(values: np.ndarray) -> np.ndarray:
    """(..., bands) as 1 or 3: the means of the first, middle and last third of the bands, so that all can be seen."""
    count = values.shape[-1]
    if count in ORDINARY:
        return values
    thirds = [[0], [0, 1], [1]] if count == 2 else np.array_split(np.arange(count), 3)
    return np.stack([values[..., third].mean(axis=-1, dtype=np.float32) for third in thirds], axis=-1)


def standardised_as_bytes(values: np.ndarray) -> np.ndarray:
    """Values with a mean of about 0 and a deviation of about 1, for the eye."""
    return np.clip(127.5 * (values / _DEVIATIONS_SHOWN + 1), 0, 255).round().astype(np.uint8)


def as_pillow(pixels: np.ndarray) -> Pillow.Image:
    if pixels.shape[2] == 1:
        pixels = pixels[..., 0]
    return Pillow.fromarray(pixels)


def data_url(pixels: np.ndarray, longest_side: int, kind: str) -> str:
    """uint8 (H, W, 1 or 3) as a picture inside a URL."""
    image = as_pillow(pixels)
    image.thumbnail((longest_side, longest_side))
    encoded = io.BytesIO()
    image.save(encoded, kind, quality=92)
    return f"data:image/{kind};base64," + base64.b64encode(encoded.getvalue()).decode()


def as_array(image: Pillow.Image) -> np.ndarray:
    return np.atleast_3d(np.asarray(image))


def _as_positive(image: Image, fractions: np.ndarray) -> np.ndarray:
    return 1 - fractions if image.is_negative else fractions


def _shown(image: Image, pixels: np.ndarray) -> np.ndarray:
    if (opacity := image.opacity) is not None:
        if opacity.dtype != np.uint8:
            # The largest value counts as opaque, since 12-bit data in 16 bits may call 4095 so.
            opacity = to_bytes(opacity / (opacity.max() or 1))
        front = as_pillow(pixels)
        white = Pillow.new(front.mode, front.size, "white")
        pixels = as_array(Pillow.composite(front, white, Pillow.fromarray(opacity)))
    return 255 - pixels if image.zero_is_white else pixels


def between(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """`low` becomes 0 and `high` 1."""
    with np.errstate(over="ignore"):  # A no-data value may be the largest float there is.
        return ((values - np.float64(low)) / (high - low or 1)).astype(np.float32)


def own_range(image: Image) -> tuple[float, float]:
    """The lowest and highest value over all bands, without missing values and without hot, dead or saturated pixels."""
    values = image.known_values()
    lowest, highest = float(values.min()), float(values.max())
    bands = image.values.shape[2]
    last_low, first_high = _most_strays(values, lowest, bands), values.size - 1 - _most_strays(values, highest, bands)
    if last_low >= first_high:
        return lowest, highest
    values = np.partition(values, (last_low, first_high))
    low_tail = np.sort(values[: last_low + 1])[::-1].astype(np.float64)
    high_tail = np.sort(values[first_high:]).astype(np.float64)
    if low_tail[0] == high_tail[0]:  # The rest is flat, so the few are all that the picture shows.
        return lowest, highest
    return _last_before_gap(low_tail, high_tail[0]), _last_before_gap(high_tail, low_tail[0])


def _most_strays(values: np.ndarray, extreme: float, bands: int) -> int:
    pixels = values.size // bands
    most_saturated = max(1, int(pixels * _SATURATED_FRACTION)) * bands
    most_hot = min(max(_HOT_PIXELS, int(pixels * _HOT_FRACTION)) * bands, most_saturated)
    # A sensor's counts end at 0, at 2^n - 1, or at -2^n.
    power = extreme + 1 if extreme >= 0 else -extreme
    if power.is_integer() and int(power).bit_count() == 1:
        saturated = int(np.count_nonzero(values == extreme))
        if saturated <= most_saturated:
            return max(saturated, most_hot)
    return most_hot


def _last_before_gap(tail: np.ndarray, other_end: float) -> float:
    """`tail` runs outwards from the bulk of the values."""
    is_gap = np.abs(np.diff(tail)) / _STRAY_GAP > np.abs(tail[:-1] - other_end)
    if is_gap.any():
        return float(tail[is_gap.argmax()])
    return float(tail[-1])


def full_range(image: Image) -> tuple[float, float]:
    """What the file says that its values can be, or else what their type can hold. For floats that is 0 to 1."""
    if image.stated_range:
        return image.stated_range
    dtype = image.values.dtype
    if dtype.kind in "iu" and dtype.itemsize <= 2:
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    low, high = own_range(image)
    if dtype.kind in "iu" or low < -OVERSHOOT or high > 1 + OVERSHOOT:
        raise UnreadableImage(
            f"it holds {dtype.name} from {low:g} to {high:g}, and {option('intensity', AS_IS)} takes integers of up to "
            f"16 bits and floats from 0 to 1; train with {option('intensity', 'LOW:HIGH')}",
            image.name,
        )
    return 0, 1
