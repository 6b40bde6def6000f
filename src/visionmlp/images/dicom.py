"""DICOM: the modality's values, with the window and the inversion by which a viewer shows them."""

import math
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, BinaryIO, NamedTuple, Self

import numpy as np

from visionmlp.images.image import Image, UnreadableImage, check_size, frame_index, with_opacity_band

_PIXEL_ELEMENTS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
_PADDING_ELEMENTS = ("PixelPadding", "FloatPixelPadding", "DoubleFloatPixelPadding")
# Each gives a pixel's height, then its width.
_ASPECT_ELEMENTS = ("PixelAspectRatio", "PixelSpacing", "ImagerPixelSpacing", "NominalScannedPixelSpacing")
# MRI, ultrasound and radiographs: their levels follow the device and the exposure. So do those of any 8-bit file.
_UNCALIBRATED_MODALITIES = ("MR", "US", "CR", "DX", "MG", "IO", "PX", "RF", "XA")
_LONGEST_PIXEL = 16  # A ratio beyond this is a placeholder.
_END_OF_JPEG = b"\xff\xd9"


class _Table(NamedTuple):
    """A modality or VOI table. pydicom's own look-up wraps its index at 256 for 8 bits, and fails on 12."""

    entries: np.ndarray
    first_input: int
    largest: int  # that an entry can be

    @classmethod
    def read(cls, item: Any, dataset: Any, is_signed: bool) -> Self:
        count, first_input, bits = item.LUTDescriptor
        count = count % 2**16 or 2**16
        if is_signed and first_input >= 2**15:
            first_input -= 2**16
        entries = item.LUTData
        if isinstance(entries, bytes):
            word = "<u2" if dataset.file_meta.TransferSyntaxUID.is_little_endian else ">u2"
            if bits == 8 and len(entries) < 2 * count:
                word = "u1"
            entries = np.frombuffer(entries, word)
        entries = np.ravel(entries)[:count].astype(np.uint16)
        if len(entries) < count:
            raise ValueError(f"a look-up table has {len(entries):,} of its {count:,} entries")
        return cls(entries, first_input, 2 ** max(bits, int(entries.max()).bit_length()) - 1)

    def look_up(self, values: np.ndarray) -> np.ndarray:
        """A value beyond either end takes that end's entry."""
        return self.entries.take(np.rint(values.astype(np.float64)).astype(np.int64) - self.first_input, mode="clip")

    def as_fractions(self, values: np.ndarray) -> np.ndarray:
        return self.look_up(values) / self.largest


def is_dicom(head: bytes) -> bool:
    return head[128:132] == b"DICM"


def decode_dicom(file: BinaryIO, frame: int | None) -> Image:
    try:
        import pydicom
    except ImportError as error:
        raise UnreadableImage("DICOM needs the package pydicom: pip install 'visionmlp[dicom]'") from error

    dataset = pydicom.dcmread(file, force=True)
    if not any(name in dataset for name in _PIXEL_ELEMENTS):
        kind = getattr(dataset.get("SOPClassUID"), "name", "unknown")
        raise UnreadableImage(f"it is a DICOM file with no pixels (its kind: {kind})")
    check_size(dataset.Rows, dataset.Columns, dataset.SamplesPerPixel, math.ceil(dataset.BitsAllocated / 8))
    frames, shown = int(dataset.get("NumberOfFrames") or 1), dataset.get("RepresentativeFrameNumber")
    if shown not in range(1, frames + 1):
        shown = 0
    index = frame_index(shown if frame == 0 else frame, frames)
    values = _frame(dataset, index)
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        colours = pydicom.pixels.apply_color_lut(values, dataset)[..., :3]
        # A 16-bit table may hold 8-bit colours.
        if colours.max() > 255:
            colours = colours >> 8
        image = Image(colours.astype(np.uint8))
    elif values.ndim == 3:
        image = with_opacity_band(values)
        image.stated_range = _stored_range(values, dataset)
    else:
        image = _grey_image(values[..., None], dataset, index)
    image.pixel_aspect = _pixel_aspect(dataset, index)
    image.frames = image.pages = frames
    image.has_arbitrary_units = values.itemsize == 1 or dataset.get("Modality") in _UNCALIBRATED_MODALITIES
    image.shown_frame = shown
    return image


def _frame(dataset: Any, index: int) -> np.ndarray:
    from pydicom import pixels, uid
    from pydicom.pixels.decoders.base import Decoder

    if "TransferSyntaxUID" not in dataset.file_meta:
        implicit = dataset.original_encoding[0]
        dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if implicit else uid.ExplicitVRLittleEndian
    syntax = dataset.file_meta.TransferSyntaxUID
    try:
        return pixels.pixel_array(dataset, index=index)
    except NotImplementedError as error:
        if not is_available(syntax):
            raise UnreadableImage(f"its compression ({syntax.name}) is not read; save it uncompressed") from error
    except RuntimeError:  # pydicom has no plug-in for it, or only Pillow, which lacks 12-bit JPEG and deep colour.
        if not is_available(syntax):
            raise
    # A decoder of our own, so that pydicom stays as it is for the rest of the program.
    decoder = Decoder(syntax)
    decoder.add_plugin("imagecodecs", (__name__, "decode_frame"))
    return decoder.as_array(dataset, index=index)[0]


def is_available(syntax: str) -> bool:
    """With `decode_frame`, this makes the module a plug-in for pydicom, whose own plug-ins need more packages."""
    from pydicom import uid

    return syntax in (*uid.JPEGTransferSyntaxes, *uid.JPEGLSTransferSyntaxes, *uid.JPEG2000TransferSyntaxes)


def decode_frame(encoded: bytes, runner: Any) -> bytes:
    import imagecodecs
    from pydicom import uid

    if _END_OF_JPEG not in encoded:  # libjpeg would fill the rest with grey.
        raise ValueError("the compressed frame has no end")
    # With a buffer of the header's size, a frame that claims to be larger fails before memory is spent on it.
    out: Any = bytearray(runner.frame_length(unit="pixels") * runner.pixel_dtype.itemsize)
    if runner.transfer_syntax in uid.JPEGLSTransferSyntaxes:
        frame = imagecodecs.jpegls_decode(encoded, out=out)
    elif runner.transfer_syntax in uid.JPEG2000TransferSyntaxes:
        frame = imagecodecs.jpeg2k_decode(encoded, out=out)
    else:
        # The same space in and out leaves the components as they are. pydicom converts them by the header.
        space = "RGB" if runner.samples_per_pixel == 3 else None
        frame = imagecodecs.jpeg_decode(encoded, colorspace=space, outcolorspace=space, out=out)
    runner.set_option("planar_configuration", 0)
    return np.ascontiguousarray(frame).astype(runner.pixel_dtype).tobytes()


def _grey_image(stored: np.ndarray, dataset: Any, index: int) -> Image:
    image = _in_modality_units(stored, dataset, index)
    image.missing = _padding(stored, dataset)
    image.stands_for_8_bits = stored.itemsize == 1
    # MONOCHROME1 files often say INVERSE as well. Both describe the same inversion.
    image.is_negative = (
        dataset.PhotometricInterpretation == "MONOCHROME1" or dataset.get("PresentationLUTShape") == "INVERSE"
    )
    view = _for_frame(dataset, index, "FrameVOILUTSequence")
    if view.get("WindowCenter") is not None and _first(view.get("WindowWidth") or 0) > 0:
        centre, width = _first(view.WindowCenter), _first(view.WindowWidth)
        image.window = partial(_window, centre=centre, width=width, function=view.get("VOILUTFunction"))
    elif view.get("VOILUTSequence"):
        is_signed = image.stated_range is not None and image.stated_range[0] < 0
        table = _Table.read(view.VOILUTSequence[0], dataset, is_signed)
        image.window = table.as_fractions
        image.as_released = partial(_as_released, replace(image), dataset, view.VOILUTSequence[0].LUTDescriptor[2])
    elif stored.dtype == np.uint8 and dataset.BitsStored == 8 and np.array_equal(image.values, stored):
        image.window = partial(_window, centre=127.5, width=255, function="LINEAR_EXACT")
    elif image.values.dtype == np.uint8:  # Fewer than 8 bits, which are stretched as deeper values are.
        image.values = image.values.astype(np.uint16)
    return image


def _in_modality_units(stored: np.ndarray, dataset: Any, index: int) -> Image:
    modality = _for_frame(dataset, index, "PixelValueTransformationSequence")
    if modality.get("ModalityLUTSequence"):
        table = _Table.read(modality.ModalityLUTSequence[0], dataset, is_signed=stored.dtype.kind == "i")
        values = table.look_up(stored)
        if table.largest == 255:
            values = values.astype(np.uint8)
        return Image(values, stated_range=(0, table.largest))
    image = Image(stored, stated_range=_stored_range(stored, dataset))
    if "RescaleSlope" in modality and "RescaleIntercept" in modality:
        # Anonymisers leave these empty.
        slope, intercept = _first(modality.RescaleSlope or 1), _first(modality.RescaleIntercept or 0)
        if (slope, intercept) != (1, 0):
            image.values = stored.astype(np.float64) * slope + intercept
        if image.stated_range:
            low, high = sorted(end * slope + intercept for end in image.stated_range)
            image.stated_range = low, high
    return image


def _stored_range(stored: np.ndarray, dataset: Any) -> tuple[int, int] | None:
    if stored.dtype.kind == "f":
        return None
    low = -(2 ** (dataset.BitsStored - 1)) if stored.dtype.kind == "i" else 0
    return low, low + 2**dataset.BitsStored - 1


def _padding(stored: np.ndarray, dataset: Any) -> np.ndarray | None:
    for name in _PADDING_ELEMENTS:
        ends = [dataset.get(name + "Value"), dataset.get(name + "RangeLimit")]
        if isinstance(ends[0], int | float):
            # The cast turns 63536 into the -2000 that was meant, where a signed value was written as unsigned.
            padding = np.array([end for end in ends if isinstance(end, int | float)]).astype(stored.dtype)
            return (stored >= padding.min()) & (stored <= padding.max())
    return None


def _pixel_aspect(dataset: Any, index: int) -> float:
    measures = _for_frame(dataset, index, "PixelMeasuresSequence")
    for name in _ASPECT_ELEMENTS:
        with suppress(TypeError, ValueError, ZeroDivisionError):  # Absent, empty, malformed or zero.
            height, width = measures.get(name) or dataset.get(name)
            aspect = float(height) / float(width)
            if 1 / _LONGEST_PIXEL <= aspect <= _LONGEST_PIXEL:
                return aspect
    return 1


def _as_released(image: Image, dataset: Any, bits: int) -> Image:
    from pydicom.pixels import apply_voi

    return replace(image, window=lambda values: apply_voi(np.rint(values).astype(np.int64), dataset) / (2**bits - 1))


def _window(values: np.ndarray, centre: float, width: float, function: str | None) -> np.ndarray:
    # pydicom's own windowing maps to a range that depends on the bit depth and the rescale, and does not return it.
    if function == "SIGMOID":
        return 0.5 + 0.5 * np.tanh(2 * (values - centre) / width)
    if function != "LINEAR_EXACT":
        centre, width = centre - 0.5, max(width - 1, 1e-6)
    return (values - centre) / width + 0.5


def _for_frame(dataset: Any, index: int, name: str) -> Any:
    """Enhanced DICOM keeps the rescale and the window in groups; other files keep them at the top."""
    for sequence, at in (("PerFrameFunctionalGroupsSequence", index), ("SharedFunctionalGroupsSequence", 0)):
        groups = dataset.get(sequence) or ()
        if at < len(groups) and groups[at].get(name):
            return groups[at].get(name)[0]
    return dataset


def _first(value: Any) -> float:
    return float(np.ravel(value)[0])
