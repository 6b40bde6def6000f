"""PNG, JPEG 2000 and PNM with more than 8 bits, whose values Pillow would cut to 8 bits or rescale."""

import io
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import BinaryIO

import numpy as np
from PIL import Image as Pillow

from visionmlp.images.image import Image, with_opacity_band
from visionmlp.images.intensity import between

_PNG_DEPTH_AT = 24
_JPEG_2000_START = b"\xff\x4f\xff\x51"
_JPEG_2000_DEPTH_AT = 42  # from that start
# The kind, then the width, the height and the largest value, with comments anywhere between them.
_PNM_HEADER = re.compile(rb"P([2356])" + rb"(?:\s|#[^\r\n]*+)++(\d+)" * 3 + rb"\s")


def decode_deep(file: BinaryIO, opened: Pillow.Image, from_pillow: Callable[[Pillow.Image], Image]) -> Image | None:
    """None for a file of which Pillow gives the values as they are."""
    file.seek(0)
    if opened.format == "PNG" and file.read(32)[_PNG_DEPTH_AT] == 16 and not opened.mode.startswith("I"):
        import imagecodecs

        file.seek(0)
        return with_opacity_band(imagecodecs.png_decode(file.read()))
    if opened.format == "JPEG2000" and opened.mode != "CMYK":
        content = file.read()
        if image := _decode_jpeg_2000(content):
            image.as_released = lambda: from_pillow(Pillow.open(io.BytesIO(content)))
        return image
    return _decode_pnm(file.read()) if opened.format == "PPM" else None


def _decode_jpeg_2000(content: bytes) -> Image | None:
    is_signed, bits_less_one = divmod(content[content.index(_JPEG_2000_START) + _JPEG_2000_DEPTH_AT], 128)
    if bits_less_one < 8:
        return None
    import imagecodecs

    try:
        values = np.atleast_3d(imagecodecs.jpeg2k_decode(content))
    except NotImplementedError:  # Subsampled colour, which Pillow does read.
        return None
    low = -is_signed * 2**bits_less_one
    return _with_range(with_opacity_band(values), low, low + 2 ** (bits_less_one + 1) - 1)


def _decode_pnm(content: bytes) -> Image | None:
    header = _PNM_HEADER.match(content)
    if not header or int(header[4]) < 256:
        return None
    kind, width, height, largest = map(int, header.groups())
    bands = 3 if kind in (3, 6) else 1
    count = height * width * bands
    if kind in (5, 6):
        values = np.frombuffer(content, ">u2", count, header.end()).astype(np.uint16)
    else:
        values = np.fromstring(re.sub(rb"#[^\r\n]*", b"", content[header.end() :]), np.uint16, sep=" ")[:count]
    image = _with_range(Image(values.reshape(height, width, bands)), 0, largest)
    # Pillow scales to its own type. It does so in Python, which takes seconds for a photograph.
    dtype = np.uint8 if bands == 3 else np.uint16
    image.as_released = lambda: replace(image, values=_rescaled(image.values, largest, dtype), window=None)
    return image


def _rescaled(values: np.ndarray, largest: int, dtype: type[np.unsignedinteger]) -> np.ndarray:
    return np.rint(np.minimum(values / largest, 1) * np.iinfo(dtype).max).astype(dtype)


def _with_range(image: Image, low: int, high: int) -> Image:
    """Colour that states a depth such as 12 bits means it. A full 16 bits is often only the container, as in PNG."""
    image.stated_range = (low, high)
    if image.values.shape[2] == 3 and high - low < 2**16 - 1:
        image.window = partial(between, low=low, high=high)
    return image
