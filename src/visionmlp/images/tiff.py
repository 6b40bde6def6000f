"""Which pages of a TIFF are pictures, and those that Pillow cannot read, or of which it would lose bits or bands."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any, BinaryIO

import numpy as np

from visionmlp.images.image import Image, UnreadableImage, check_size, frame_index, turn_upright, with_opacity_band

TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def decode_tiff(file: BinaryIO, frame: int | None, by_pillow: Callable[[int], Image]) -> Image:
    """`by_pillow` decodes the page of that index."""
    import tifffile

    # tifffile would take the name from the file, and a temporary one has none. Nor may it open any other file.
    with tifffile.TiffFile(file, name="image.tif", _multifile=False) as tiff:
        frames = frames_of(tiff)
        indices = [0] if frame is None else frames[frame_index(frame, len(frames))]
        pages: list[Any] = [tiff.pages.get(index, aspage=True) for index in indices]
        page = pages[0]
        stated = (tiff.imagej_metadata or {}).get("images", 1)
        if frame is not None and (page.imagedepth > 1 or len(tiff.pages) == 1 < stated):
            raise UnreadableImage("it is a TIFF that holds a stack in one page; save it with a page for each slice")
        bands, itemsize = page.samplesperpixel * len(pages), 1 if page.dtype is None else page.dtype.itemsize
        check_size(page.imagelength, page.imagewidth, bands * page.imagedepth, itemsize)
        image = _decode_pages(pages) or by_pillow(indices[0])
    # A preview that comes first counts, since earlier models read that.
    image.frames, image.pages = len(frames), len({0}.union(*frames))
    return image


def frames_of(tiff: Any) -> list[list[int]]:
    """For each picture, the index of its page, or of a page for each channel. Masks and overviews are no pictures."""
    plain = [[index] for index, page in enumerate(tiff.pages) if not (page.is_reduced or page.is_mask)]
    if len(plain) < 2:
        return plain or [[0]]
    frames = []
    for series in tiff.series:  # as OME, ImageJ and other microscopes' formats describe them
        axes = series.axes.removesuffix("YX")
        if "C" not in axes or "Y" in axes or any(page is None for page in series):
            continue
        indices = np.reshape([page.index for page in series], series.shape[:-2])
        channels = axes.index("C")
        frames += np.moveaxis(indices, channels, -1).reshape(-1, series.shape[channels]).tolist()
    return frames or plain


def _decode_pages(pages: list[Any]) -> Image | None:
    """One page, or one for each band. None for a page that Pillow reads well."""
    import tifffile
    from PIL.TiffImagePlugin import COMPRESSION_INFO

    kinds, page = tifffile.PHOTOMETRIC, pages[0]
    bands = page.samplesperpixel
    is_grey = page.photometric in (kinds.MINISBLACK, kinds.MINISWHITE)
    is_rgb = page.photometric == kinds.RGB
    is_deep = page.dtype is not None and page.dtype not in (np.uint8, np.bool_)
    pillow_loses_data = (is_deep and (is_grey or is_rgb)) or (is_grey and bands > 2)
    pillow_guesses_alpha = is_rgb and bands == 4 and not page.extrasamples and not is_deep
    pillow_loses_data |= is_rgb and bands == 4 and not _has_alpha(page)
    # Pillow lists WebP, but its wheels are built without it.
    pillow_decompresses = COMPRESSION_INFO.get(page.compression, "webp") != "webp"
    if pillow_decompresses and not (_is_multiband(pages) or pillow_loses_data or pillow_guesses_alpha):
        return None
    check_compression(page)

    # Each is (separate bands, H, W, interleaved bands).
    layers = [one.asarray(squeeze=False, maxworkers=1)[:, 0] for one in pages]
    planes = np.concatenate(layers) if len(layers) > 1 else layers[0]
    values = planes.transpose(1, 2, 0, 3).reshape(page.imagelength, page.imagewidth, -1)
    image = image_of(pages, values)
    orientation = page.tags.valueof("Orientation", 1)
    if pillow_guesses_alpha:
        image.as_released = lambda: turn_upright(with_opacity_band(values), orientation)
    return turn_upright(image, orientation)


def check_compression(page: Any) -> None:
    import tifffile

    if page.compression not in tifffile.TIFF.DECOMPRESSORS:
        name = getattr(page.compression, "name", page.compression)
        raise UnreadableImage(f"it is a TIFF whose compression ({name}) is not read; save it with LZW or Deflate")


def image_of(pages: list[Any], values: np.ndarray) -> Image:
    """What `values` (H, W, bands) mean, which tifffile has decoded from the pages or from a part of them."""
    from tifffile import COMPRESSION, PHOTOMETRIC

    page = pages[0]
    # A JPEG's decoder turns its colours into RGB.
    is_jpeg = (page.photometric, page.compression) == (PHOTOMETRIC.YCBCR, COMPRESSION.JPEG)
    if _is_multiband(pages):
        image = Image(values)
    elif page.photometric == PHOTOMETRIC.PALETTE and page.colormap is not None:
        image = Image((page.colormap.T[values[..., 0]] >> 8).astype(np.uint8))
    elif not is_jpeg and page.photometric not in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.RGB):
        name = getattr(page.photometric, "name", page.photometric)
        raise UnreadableImage(f"it is a TIFF whose colours ({name}) are not read in its compression; save it as RGB")
    elif _has_alpha(page):
        image = with_opacity_band(values)
    else:
        image = Image(values[..., :3], unshown_band=values[..., 3] if page.samplesperpixel == 4 else None)
    if values.dtype.kind == "u" and values.itemsize == 2:
        image.stated_range = (0, 2**page.bitspersample - 1)
    stored = image.values
    if page.photometric == PHOTOMETRIC.PALETTE:  # The tag then names an index, and no colour.
        stored = np.broadcast_to(values[..., :1], stored.shape)
    image.missing = _no_data(stored, page.tags.valueof("GDAL_NODATA"))
    image.zero_is_white = page.photometric == PHOTOMETRIC.MINISWHITE
    return image


def _has_alpha(page: Any) -> bool:
    from tifffile import EXTRASAMPLE

    return any(extra != EXTRASAMPLE.UNSPECIFIED for extra in page.extrasamples[-1:])


def _is_multiband(pages: list[Any]) -> bool:
    from tifffile import PHOTOMETRIC

    page, bands = pages[0], pages[0].samplesperpixel
    is_grey = page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
    return len(pages) > 1 or bands > 4 or (is_grey and bands in (2, 4) and not _has_alpha(page))


def _no_data(values: np.ndarray, declared: Any) -> np.ndarray | None:
    with suppress(ValueError):
        value = float(str(declared).replace(",", "."))
        if values.dtype.kind != "f":
            return values == value
        # The tag is text, and often gives the largest float with too few digits.
        largest = float(np.finfo(values.dtype).max)
        if math.isclose(abs(value), largest, rel_tol=1e-5):
            return np.abs(values) >= largest * (1 - 1e-5)
        return values == values.dtype.type(value)
    return None
