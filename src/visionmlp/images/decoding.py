"""The one decoder: any file, Pillow image, array or tensor becomes an `Image`."""

import os
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image as Pillow

from visionmlp.core.errors import UserError
from visionmlp.images.dicom import decode_dicom, is_dicom
from visionmlp.images.image import Image, UnreadableImage, with_opacity_band
from visionmlp.images.raster import decode_raster, from_pillow
from visionmlp.images.rendering import to_bytes

# A large JPEG is decoded at 1/2, 1/4 or 1/8 of its size, but never below this side, whatever the model's size.
# So a picture has one fingerprint for all models. Run folders store fingerprints: do not change it.
KEPT_SIDE = 384


class LazyImage(ABC):
    """An image that a source fetches only when it is needed, such as one item of a torch Dataset."""

    @abstractmethod
    def fetch(self) -> Any:
        """Anything else that `decode` takes."""


def decode(given: Any, min_side: int = KEPT_SIDE) -> Image:
    """A large JPEG may be reduced, to sides of at least `min_side`."""
    if isinstance(given, LazyImage):
        given = given.fetch()
    if isinstance(given, str | os.PathLike):
        name = os.fspath(given)
    elif isinstance(given, Pillow.Image):
        name = getattr(given, "filename", "") or "The image"
    elif hasattr(given, "__array__"):
        return _from_array(as_numpy(given))
    else:
        raise UserError(f"An image must be a path, a Pillow image, an array or a tensor, not {type(given).__name__}.")

    try:
        is_file = not isinstance(given, Pillow.Image)
        image = _from_file(Path(name), max(min_side, KEPT_SIDE)) if is_file else from_pillow(given)
    except UnreadableImage as error:
        raise UnreadableImage(error.cause, name) from error
    except MemoryError as error:
        raise UnreadableImage("there is not enough memory to decode it; save it at a smaller size", name) from error
    except Exception as error:  # On damaged files, the codecs raise errors of every kind.
        cause = getattr(error, "strerror", None) or f"it is damaged or cut short ({str(error).rstrip('.')})"
        raise UnreadableImage(cause, name) from error
    image.name = name
    return image


def is_tensor(values: Any) -> bool:
    """Told by its methods, so that torch is not imported."""
    return hasattr(values, "detach") and hasattr(values, "cpu")


def as_numpy(values: Any) -> np.ndarray:
    if is_tensor(values):
        values = values.detach().cpu()
        if values.is_floating_point() and values.element_size() < 4:  # NumPy has no bfloat16.
            values = values.float()
    return np.asarray(values)


def _from_file(path: Path, min_side: int) -> Image:
    with path.open("rb") as file:
        head = file.read(132)
        if not head:
            raise UnreadableImage("the file is empty")
        file.seek(0)
        if is_dicom(head):
            return decode_dicom(file)
        return decode_raster(file, head, min_side, maybe_dicom=path.suffix.lower() in (".dcm", ".dicom"))


def _from_array(array: np.ndarray) -> Image:
    """Takes (H, W), (H, W, C) or (C, H, W). Values in 0..1 or 0..255 keep their brightness, unless they are 16-bit."""
    values = array[..., None] if array.ndim == 2 else array
    if values.ndim == 3 and values.shape[2] > 4 and values.shape[0] in (1, 3):
        values = values.transpose(1, 2, 0)
    if values.ndim != 3 or not values.size or values.dtype.kind not in "buif":
        raise UnreadableImage(
            f"it holds {array.dtype} of shape {array.shape}, and an image is numbers of shape (H, W) or (H, W, 1 to 4)"
        )
    image = with_opacity_band(values)
    if values.dtype.str[1:] in ("u1", "u2", "i2") or not values.min() >= 0:  # A NaN fails this test too.
        return image
    if values.dtype.kind in "bf" and values.max() <= 1:
        image.window = _from_fractions
    elif values.max() <= 255:
        image.window = _from_levels
    if image.window and image.opacity is not None:
        image.opacity = to_bytes(image.window(image.opacity))
    return image


def _from_fractions(values: np.ndarray) -> np.ndarray:
    return values.astype(np.float32)


def _from_levels(values: np.ndarray) -> np.ndarray:
    return np.rint(values).astype(np.float32) / 255
