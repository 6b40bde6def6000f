"""JPEG, PNG, TIFF and the like. Pillow reads them, except where it would lose bits or bands."""

import io
from contextlib import suppress
from typing import Any, BinaryIO

import numpy as np
from PIL import ExifTags, UnidentifiedImageError
from PIL import Image as Pillow

from visionmlp.images.deep_rasters import decode_deep
from visionmlp.images.dicom import decode_dicom
from visionmlp.images.image import (
    QUARTER_TURNS,
    Image,
    UnreadableImage,
    check_pixel_count,
    too_many_pixels,
    turn_upright,
    with_opacity_band,
)
from visionmlp.images.rendering import as_array
from visionmlp.images.tiff import TIFF_STARTS, decode_tiff

# Pillow knows more, among them PostScript, which it would hand to another program.
_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP", "GIF", "PPM", "JPEG2000", "AVIF")
_PNG_METADATA = (b"iCCP", b"iTXt", b"zTXt", b"tEXt")


def decode_raster(file: BinaryIO, head: bytes, min_side: int, maybe_dicom: bool) -> Image:
    if head.startswith(TIFF_STARTS) and (image := decode_tiff(file)):
        return image
    try:
        return _decode_opened(file, min_side, maybe_dicom)
    except ValueError as error:
        if "MAX_TEXT" not in str(error):
            raise
    # Pillow's limit on a PNG's profile and text holds for the whole process, so it is not ours to raise.
    return _decode_opened(_without_png_metadata(file), min_side, maybe_dicom)


def _without_png_metadata(file: BinaryIO) -> BinaryIO:
    file.seek(0)
    content = file.read()
    kept, start = [content[:8]], 8
    while start < len(content):
        # A chunk is its length, its kind, its data and a checksum.
        end = start + 12 + int.from_bytes(content[start : start + 4])
        if content[start + 4 : start + 8] not in _PNG_METADATA:
            kept.append(content[start:end])
        start = end
    return io.BytesIO(b"".join(kept))


def _decode_opened(file: BinaryIO, min_side: int, maybe_dicom: bool) -> Image:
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
    if image := decode_deep(file, opened, from_pillow):
        # Only in a PNG would Pillow find an orientation.
        image = turn_upright(image, _orientation(opened) if opened.format == "PNG" else 1)
    else:
        opened.draft(None, (min_side, min_side))
        is_reduced = opened.size != (width, height)
        image = from_pillow(opened)
        if is_reduced:
            image.reduced_from = (width, height) if _orientation(opened) in QUARTER_TURNS else (height, width)
    image.frames = frames
    return image


def from_pillow(opened: Pillow.Image) -> Image:
    check_pixel_count(opened.height, opened.width)
    opened.load()  # This turns a TIFF upright, and removes its orientation tag.
    return turn_upright(_bands_of(opened), _orientation(opened))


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
