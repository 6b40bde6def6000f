"""Pictures that are neither grey nor RGB: choosing their bands, and showing them. Users count bands from 1."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from visionmlp.core.errors import counted
from visionmlp.images.image import Image, UnreadableImage

ORDINARY = (1, 3)
_DEVIATIONS_SHOWN = 2.5


def band_fault(found: int, wanted: int) -> str | None:
    """Why a picture of `found` bands does not suit a model. With 0 as `wanted`, the model takes grey or RGB."""
    if wanted:
        return None if found == wanted else f"it has {counted(found, 'band')}, and the model takes pictures of {wanted}"
    if found in ORDINARY:
        return None
    cause = f"it has {found} bands, and the model takes pictures of 1 or 3"
    if found in (2, 4):
        cause += ". Nothing says that the last band is opacity; if it is, give a PNG file or a Pillow image"
    return cause


def with_bands(image: Image, count: int, chosen: Sequence[int]) -> Image:
    """The `chosen` bands, by default all, of a picture that must have `count`."""
    last = image.opacity if image.unshown_band is None else image.unshown_band
    if last is not None and count == image.values.shape[2] + 1:  # GDAL calls an infrared band opacity unasked.
        missing = None if image.missing is None else np.dstack([image.missing, image.missing.all(axis=2)])
        image = replace(image, values=np.dstack([image.values, last]), opacity=None, missing=missing)
    if fault := band_fault(image.values.shape[2], count):
        raise UnreadableImage(fault, image.name)
    if not chosen:
        return image
    places = [number - 1 for number in chosen]
    image = replace(image, values=image.values[..., places])
    image.missing = None if image.missing is None else image.missing[..., places]
    if not image.known_values().size:
        raise UnreadableImage("the chosen bands hold nothing but NaN or no-data values", image.name)
    return image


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
