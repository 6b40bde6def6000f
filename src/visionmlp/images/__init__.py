"""The one decoder. Any file, Pillow image or array becomes upright 8-bit grey or RGB, as a viewer shows it."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from visionmlp.core.errors import UserError
from visionmlp.images.dicom import decode_dicom, is_dicom
from visionmlp.images.image import Picture, UnreadableImage, from_array
from visionmlp.images.raster import decode_raster, from_pillow

__all__ = ["KEPT_SIDE", "Picture", "UnreadableImage", "decode"]

# A large JPEG is decoded at 1/2, 1/4 or 1/8 of its size, but never below this side, whatever the model's size.
# So a picture has one fingerprint for all models. Run folders store fingerprints: do not change it.
KEPT_SIDE = 384


def decode(image: Any, min_side: int = KEPT_SIDE) -> Picture:
    """Decode a path, a Pillow image or an array. A large JPEG may be reduced, to sides of at least `min_side`."""
    if isinstance(image, np.ndarray):
        return from_array(image)
    if isinstance(image, str | os.PathLike):
        name = os.fspath(image)
    elif isinstance(image, Image.Image):
        name = getattr(image, "filename", "") or "The image"
    elif hasattr(image, "__array__"):
        return from_array(np.asarray(image))
    else:
        raise UserError(f"An image must be a path, a Pillow image or an array, not {type(image).__name__}.")

    try:
        if isinstance(image, Image.Image):
            return from_pillow(image)
        return _decode_file(Path(name), max(min_side, KEPT_SIDE))
    except UnreadableImage as error:
        raise UnreadableImage(error.cause, name) from error
    except MemoryError as error:
        raise UnreadableImage("there is not enough memory to decode it; save it at a smaller size", name) from error
    except Exception as error:  # On damaged files, the codecs raise errors of every kind.
        cause = getattr(error, "strerror", None) or f"it is damaged or cut short ({str(error).rstrip('.')})"
        raise UnreadableImage(cause, name) from error


def _decode_file(path: Path, min_side: int) -> Picture:
    with path.open("rb") as file:
        head = file.read(132)
        if not head:
            raise UnreadableImage("the file is empty")
        file.seek(0)
        if is_dicom(head):
            return decode_dicom(file)
        return decode_raster(file, head, min_side, maybe_dicom=path.suffix.lower() in (".dcm", ".dicom"))
