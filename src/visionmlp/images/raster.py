"""JPEG, PNG, TIFF and the like. Pillow reads them, except where it would lose bits or bands."""

import io
from contextlib import suppress
from typing import Any, BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from visionmlp.images.dicom import decode_dicom
from visionmlp.images.image import (
    Picture,
    UnreadableImage,
    as_array,
    as_pillow,
    check_pixel_count,
    from_bands,
    on_white,
    too_many_pixels,
)

# Pillow knows more, among them PostScript, which it would hand to another program.
_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP", "GIF", "PPM", "JPEG2000", "AVIF")
_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PNG_DEPTH_AT = 24
_QUARTER_TURNS = (5, 6, 7, 8)


def decode_raster(file: BinaryIO, head: bytes, min_side: int, maybe_dicom: bool) -> Picture:
    if head.startswith(_TIFF_STARTS) and (picture := _decode_deep_tiff(file)):
        return picture
    file.seek(0)
    try:
        image = Image.open(file, formats=_FORMATS)
    except Image.DecompressionBombError as error:
        raise too_many_pixels("it has too many pixels") from error
    except UnidentifiedImageError as error:
        if maybe_dicom:  # Old DICOM files lack the mark at their start.
            file.seek(0)
            return decode_dicom(file)
        raise UnreadableImage("it is damaged, or not JPEG, PNG, TIFF, BMP, WebP, GIF or DICOM") from error

    height, width = image.height, image.width
    check_pixel_count(height, width)
    # A camera's JPEG may carry a preview as a second frame.
    frames = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
    if image.format == "PNG" and head[_PNG_DEPTH_AT] == 16 and not image.mode.startswith("I"):
        import imagecodecs

        file.seek(0)
        return _upright(from_bands(imagecodecs.png_decode(file.read())), _orientation(image), frames)
    image.draft(None, (min_side, min_side))
    reduced = image.size != (width, height)
    picture = from_pillow(image)._replace(frames=frames)
    if reduced:
        return picture._replace(full_size=(width, height) if _orientation(image) in _QUARTER_TURNS else (height, width))
    return picture


def from_pillow(image: Image.Image) -> Picture:
    check_pixel_count(image.height, image.width)
    image.load()  # This turns a TIFF upright, and removes its orientation tag.
    return _upright(_pixels_of(image), _orientation(image))


def _pixels_of(image: Image.Image) -> np.ndarray:
    if image.mode.startswith(("I", "F")):
        values = as_array(image)
        pixels = from_bands(values)
        if "transparency" in image.info:
            pixels[values == image.info["transparency"]] = 255
        return pixels
    if image.mode == "CMYK":
        return as_array(_from_inks(image))
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.has_transparency_data:
        bands = as_array(image.convert(mode + "A"))
        return on_white(bands[..., :-1], bands[..., -1])
    return as_array(image if image.mode == mode else image.convert(mode))


def _from_inks(image: Image.Image) -> Image.Image:
    if profile := image.info.get("icc_profile"):
        from PIL import ImageCms

        with suppress(ImageCms.PyCMSError):
            screen = ImageCms.createProfile("sRGB")
            return ImageCms.profileToProfile(image, io.BytesIO(profile), screen, outputMode="RGB") or image
    return image.convert("RGB")


def _orientation(image: Image.Image) -> Any:
    try:
        return image.getexif().get(ExifTags.Base.Orientation, 1)
    except (SyntaxError, ValueError):  # Viewers show a picture whose EXIF block is damaged.
        return 1


def _upright(pixels: np.ndarray, orientation: Any, frames: int = 1) -> Picture:
    if orientation in range(2, 9):
        # On a bare copy, since Pillow rewrites the rest of the EXIF block, and fails on some cameras' tags.
        bare = as_pillow(pixels)
        bare.getexif()[ExifTags.Base.Orientation] = int(orientation)
        ImageOps.exif_transpose(bare, in_place=True)
        pixels = as_array(bare)
    return Picture(pixels, pixels.shape[:2], frames)


def _decode_deep_tiff(file: BinaryIO) -> Picture | None:
    """A grey or RGB TIFF with more than 8 bits or with planes. None for one that Pillow reads well."""
    import tifffile

    kinds = tifffile.PHOTOMETRIC
    with tifffile.TiffFile(file) as tiff:
        page = tiff.pages.first
        bands = page.samplesperpixel
        is_grey = page.photometric in (kinds.MINISBLACK, kinds.MINISWHITE)
        colours = 1 if is_grey and bands < 3 else 3
        has_alpha = any(extra != tifffile.EXTRASAMPLE.UNSPECIFIED for extra in page.extrasamples[-1:])
        if bands > 4 or (is_grey and bands > colours and not has_alpha):
            raise UnreadableImage(
                f"it has {bands} bands, and only grey, RGB, CMYK and their opacity are read; "
                "save the one or three bands that matter"
            )
        check_pixel_count(page.imagelength * page.imagedepth, page.imagewidth)
        is_plain = page.dtype is None or page.dtype in (np.uint8, np.bool_)
        if (is_plain and not (is_grey and bands > 2)) or not (is_grey or page.photometric == kinds.RGB):
            return None
        planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]  # (separate bands, H, W, interleaved bands)
        values = planes.transpose(1, 2, 0, 3).reshape(page.imagelength, page.imagewidth, bands)
        pixels = from_bands(values if has_alpha else values[..., :colours])
        if page.photometric == kinds.MINISWHITE:
            pixels = 255 - pixels
        return _upright(pixels, page.tags.valueof("Orientation", 1), len(tiff.pages))
