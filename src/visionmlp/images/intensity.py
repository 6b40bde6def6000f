"""The range of values that becomes black to white."""

import numpy as np

from visionmlp.core.intensity import AS_IS
from visionmlp.core.naming import option
from visionmlp.images.image import Image, UnreadableImage

# A value is stray if the gap before it is this many times the range of the rest, which so had under 64 grey levels.
_STRAY_GAP = 3
# How many pixels at each end may be stray. Few, so that a small bright object stays part of its picture.
_HOT_PIXELS = 4
_HOT_FRACTION = 1e-5
_SATURATED_FRACTION = 0.02
# How far beyond its scale a bicubic or Lanczos resize takes a sharp corner, as a fraction of that scale.
OVERSHOOT = 1 / 3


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
    return float(tail[is_gap.argmax()] if is_gap.any() else tail[-1])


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
