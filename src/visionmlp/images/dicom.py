"""DICOM: the modality's values, with the window and the inversion by which a viewer shows them."""

from collections.abc import Callable
from functools import partial
from typing import Any, BinaryIO

import numpy as np

from visionmlp.images.image import Image, UnreadableImage, check_pixel_count, with_opacity_band
from visionmlp.images.rendering import stretch

_PIXEL_ELEMENTS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")


def is_dicom(head: bytes) -> bool:
    return head[128:132] == b"DICM"


def decode_dicom(file: BinaryIO) -> Image:
    try:
        import pydicom
    except ImportError as error:
        raise UnreadableImage("DICOM needs the package pydicom: pip install 'visionmlp[dicom]'") from error

    dataset = pydicom.dcmread(file, force=True)
    if not any(name in dataset for name in _PIXEL_ELEMENTS):
        kind = getattr(dataset.get("SOPClassUID"), "name", "unknown")
        raise UnreadableImage(f"it is a DICOM file with no pixels (its kind: {kind})")
    check_pixel_count(dataset.Rows, dataset.Columns)
    values = _first_frame(dataset)
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        colours = pydicom.pixels.apply_color_lut(values, dataset)[..., :3]
        # A 16-bit table may hold 8-bit colours.
        image = Image((colours >> 8 if colours.max() > 255 else colours).astype(np.uint8))
    elif values.ndim == 3:
        image = with_opacity_band(values)
    else:
        image = _grey_image(values[..., None], dataset)
    image.frames = int(dataset.get("NumberOfFrames") or 1)
    return image


def _first_frame(dataset: Any) -> np.ndarray:
    from pydicom import pixels, uid

    if "TransferSyntaxUID" not in dataset.file_meta:
        implicit = dataset.original_encoding[0]
        dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if implicit else uid.ExplicitVRLittleEndian
    syntax = dataset.file_meta.TransferSyntaxUID
    try:
        decoder = pixels.get_decoder(syntax)
    except NotImplementedError as error:
        raise UnreadableImage(f"pydicom has no decoder for its compression ({syntax.name})") from error
    package = "pyjpegls" if syntax in uid.JPEGLSTransferSyntaxes else "pylibjpeg pylibjpeg-openjpeg"
    if syntax in uid.JPEGTransferSyntaxes:
        package = "pylibjpeg pylibjpeg-libjpeg (the second is under the GPL)"
    needs_plugin = UnreadableImage(f"its compression ({syntax.name}) needs a decoder: pip install {package}")
    if not decoder.is_available:
        raise needs_plugin
    try:
        return pixels.pixel_array(dataset, index=0)
    except RuntimeError as error:
        if syntax == uid.JPEGExtended12Bit and "pylibjpeg" not in decoder.available_plugins:
            raise needs_plugin from error  # Pillow offers itself for this, but reads 8 bits only.
        raise


def _grey_image(stored: np.ndarray, dataset: Any) -> Image:
    from pydicom import pixels

    values = pixels.apply_modality_lut(stored, _for_first_frame(dataset, "PixelValueTransformationSequence"))
    view = _for_first_frame(dataset, "FrameVOILUTSequence")
    window: Callable[[np.ndarray], np.ndarray] | None = None
    if view.get("WindowCenter") is not None and (width := _first(view.get("WindowWidth") or 0)) > 0:
        window = partial(_window, centre=_first(view.WindowCenter), width=width, function=view.get("VOILUTFunction"))
    elif view.get("VOILUTSequence"):
        window = partial(_looked_up, dataset=dataset, bits=view.VOILUTSequence[0].LUTDescriptor[2])
        window(values[:1, :1])  # A damaged table must fail now, while the error can still name the file.
    elif stored.dtype == np.uint8 and dataset.BitsStored == 8 and np.array_equal(values, stored):
        window = partial(_window, centre=127.5, width=255, function="LINEAR_EXACT")
    # MONOCHROME1 files often say INVERSE as well. Both describe the same inversion.
    if dataset.PhotometricInterpretation == "MONOCHROME1" or dataset.get("PresentationLUTShape") == "INVERSE":
        return Image(values, window=lambda values: 1 - (window or stretch)(values))
    return Image(values, window=window)


def _looked_up(values: np.ndarray, dataset: Any, bits: int) -> np.ndarray:
    from pydicom import pixels

    return pixels.apply_voi(np.rint(values).astype(np.int64), dataset) / (2**bits - 1)


def _window(values: np.ndarray, centre: float, width: float, function: str | None) -> np.ndarray:
    # pydicom's own windowing maps to a range that depends on the bit depth and the rescale, and does not return it.
    if function == "SIGMOID":
        return 0.5 + 0.5 * np.tanh(2 * (values - centre) / width)
    if function != "LINEAR_EXACT":
        centre, width = centre - 0.5, max(width - 1, 1e-6)
    return (values - centre) / width + 0.5


def _for_first_frame(dataset: Any, name: str) -> Any:
    """Enhanced DICOM keeps the rescale and the window in groups; other files keep them at the top."""
    for groups in ("PerFrameFunctionalGroupsSequence", "SharedFunctionalGroupsSequence"):
        if dataset.get(groups) and dataset.get(groups)[0].get(name):
            return dataset.get(groups)[0].get(name)[0]
    return dataset


def _first(value: Any) -> float:
    return float(np.ravel(value)[0])
