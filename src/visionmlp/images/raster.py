"""JPEG, PNG, TIFF and the like. Pillow reads them, except where it would lose bits or bands."""

import io
import math
from contextlib import suppress
from typing import Any, BinaryIO

import numpy as np
from PIL import ExifTags, UnidentifiedImageError
from PIL import Image as Pillow

from visionmlp.images.dicom import decode_dicom
from visionmlp.images.image import Image, UnreadableImage, check_pixel_count, too_many_pixels, with_opacity_band
from visionmlp.images.rendering import as_array

# Pillow knows more, among them PostScript, which it would hand to another program.
_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP", "GIF", "PPM", "JPEG2000", "AVIF")
_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PNG_DEPTH_AT = 24
_QUARTER_TURNS = (5, 6, 7, 8)

_MIRRORED_LEFT_TO_RIGHT = (2, 3, 6, 7)
_MIRRORED_TOP_TO_BOTTOM = (3, 4, 7, 8)


def decode_raster(file: BinaryIO, head: bytes, min_side: int, maybe_dicom: bool) -> Image:
    if head.startswith(_TIFF_STARTS) and (image := _decode_deep_tiff(file)):
        return image
    file.seek(0)
    try:
        opened = Pillow.open(file, formats=_FORMATS)
    except Pillow.DecompressionBombError as error:
        raise too_many_pixels("it has too many pixels") from error
    except UnidentifiedImageError as error:
        if maybe_dicom:  # Old DICOM files lack the mark at their start.
            file.seek(0)
            return decode_dicom(file)
        raise UnreadableImage("it is damaged, or not JPEG, PNG, TIFF, BMP, WebP, GIF or DICOM") from error

    height, width = opened.height, opened.width
    check_pixel_count(height, width)
    # A camera's JPEG may carry a preview as a second frame.
    frames = 1 if opened.format == "MPO" else getattr(opened, "n_frames", 1)
    if opened.format == "PNG" and head[_PNG_DEPTH_AT] == 16 and not opened.mode.startswith("I"):
        import imagecodecs

        file.seek(0)
        image = _turn_upright(with_opacity_band(imagecodecs.png_decode(file.read())), _orientation(opened))
    else:
        opened.draft(None, (min_side, min_side))
        is_reduced = opened.size != (width, height)
        image = from_pillow(opened)
        if is_reduced:
            image.reduced_from = (width, height) if _orientation(opened) in _QUARTER_TURNS else (height, width)
    image.frames = frames
    return image


def from_pillow(opened: Pillow.Image) -> Image:
    check_pixel_count(opened.height, opened.width)
    opened.load()  # This turns a TIFF upright, and removes its orientation tag.
    return _turn_upright(_bands_of(opened), _orientation(opened))


def _bands_of(opened: Pillow.Image) -> Image:
    if opened.mode.startswith(("I", "F")):
        image = Image(as_array(opened))
        if "transparency" in opened.info:
            image.opacity = np.where(image.values[..., 0] == opened.info["transparency"], 0, 255).astype(np.uint8)
        return image
    if opened.mode == "CMYK":
        return Image(as_array(_from_inks(opened)))
    mode = "L" if opened.mode in ("1", "L", "LA") else "RGB"
    if opened.has_transparency_data:
        mode += "A"
    return with_opacity_band(as_array(opened if opened.mode == mode else opened.convert(mode)))


def _from_inks(opened: Pillow.Image) -> Pillow.Image:
    if profile := opened.info.get("icc_profile"):
        from PIL import ImageCms

        with suppress(ImageCms.PyCMSError):
            screen = ImageCms.createProfile("sRGB")
            return ImageCms.profileToProfile(opened, io.BytesIO(profile), screen, outputMode="RGB") or opened
    return opened.convert("RGB")


def _orientation(opened: Pillow.Image) -> Any:
    try:
        return opened.getexif().get(ExifTags.Base.Orientation, 1)
    except (SyntaxError, ValueError):  # Viewers show a picture whose EXIF block is damaged.
        return 1


def _turn_upright(image: Image, orientation: Any) -> Image:
    """Pillow's own function takes 8 bits only, and fails on some cameras' EXIF blocks."""

    def turn(values: np.ndarray) -> np.ndarray:
        if orientation in _QUARTER_TURNS:
            values = values.swapaxes(0, 1)
        if orientation in _MIRRORED_LEFT_TO_RIGHT:
            values = values[:, ::-1]
        if orientation in _MIRRORED_TOP_TO_BOTTOM:
            values = values[::-1]
        return np.ascontiguousarray(values)

    image.values = turn(image.values)
    if image.opacity is not None:
        image.opacity = turn(image.opacity)
    return image


def _decode_deep_tiff(file: BinaryIO) -> Image | None:
    """A grey or RGB TIFF with more than 8 bits or with further bands. None for one that Pillow reads well."""
    import tifffile

    kinds = tifffile.PHOTOMETRIC
    with tifffile.TiffFile(file) as tiff:
        page = tiff.pages.first
        bands = page.samplesperpixel
        is_grey = page.photometric in (kinds.MINISBLACK, kinds.MINISWHITE)
        has_alpha = any(extra != tifffile.EXTRASAMPLE.UNSPECIFIED for extra in page.extrasamples[-1:])
        is_multiband = bands > 4 or (is_grey and bands in (2, 4) and not has_alpha)
        # Every four bands count as one more picture, so that the limit bounds the memory.
        check_pixel_count(page.imagelength * page.imagedepth * math.ceil(bands / 4), page.imagewidth)
        is_deep = page.dtype is not None and page.dtype not in (np.uint8, np.bool_)
        pillow_loses_data = (is_deep and (is_grey or page.photometric == kinds.RGB)) or (is_grey and bands > 2)
        if not (is_multiband or pillow_loses_data):
            return None
        planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]  # (separate bands, H, W, interleaved bands)
        values = planes.transpose(1, 2, 0, 3).reshape(page.imagelength, page.imagewidth, bands)
        if is_multiband:
            image = Image(values)
        elif has_alpha:
            image = with_opacity_band(values)
        else:
            image = Image(values[..., :3])
        image.zero_is_white = page.photometric == kinds.MINISWHITE
        image.frames = len(tiff.pages)
        return _turn_upright(image, page.tags.valueof("Orientation", 1))
