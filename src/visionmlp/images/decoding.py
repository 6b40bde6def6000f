"""The one decoder: any file, Pillow image, array or tensor becomes an `Image`."""

import os
import stat
from abc import ABC, abstractmethod
from pathlib import Path
from typing import IO, Any, NamedTuple

from PIL import Image as Pillow

from visionmlp.core.errors import UserError
from visionmlp.images.arrays import ScaledArray, as_numpy, from_array, is_tensor
from visionmlp.images.dicom import decode_dicom, is_dicom
from visionmlp.images.image import Image, UnreadableImage
from visionmlp.images.other_formats import why_not_read
from visionmlp.images.raster import decode_raster, from_pillow

__all__ = ["KEPT_SIDE", "LazyImage", "OpenFile", "as_numpy", "decode", "is_tensor"]

# A large JPEG is decoded at 1/2, 1/4 or 1/8 of its size, but never below this side, whatever the model's size.
# So a picture has one fingerprint for all models. Run folders store fingerprints: do not change it.
KEPT_SIDE = 384


class LazyImage(ABC):
    """An image that a source fetches only when it is needed, such as one item of a torch Dataset."""

    __slots__ = ()  # A source may have millions.

    @abstractmethod
    def fetch(self) -> Any:
        """Anything else that `decode` takes."""


class OpenFile(NamedTuple):
    """A file that has no path, such as an upload."""

    file: IO[bytes]
    name: str
    once_by_pillow: bool = False  # Runs may hold the fingerprint of what Pillow alone made of it.


def decode(given: Any, min_side: int = KEPT_SIDE) -> Image:
    """A large JPEG may be reduced, to sides of at least `min_side`."""
    image = _decode(given.fetch() if isinstance(given, LazyImage) else given, min_side)
    if not image.known_values().size:
        raise UnreadableImage("it holds nothing but NaN, no-data values or padding", image.name)
    return image


def _decode(given: Any, min_side: int) -> Image:
    if isinstance(given, str | os.PathLike):
        name = os.fspath(given)
    elif isinstance(given, OpenFile):
        name = given.name
    elif isinstance(given, Pillow.Image):
        name = getattr(given, "filename", "") or "The image"
    elif isinstance(given, ScaledArray) or hasattr(given, "__array__"):
        return from_array(given)
    else:
        raise UserError(f"An image must be a path, a Pillow image, an array or a tensor, not {type(given).__name__}.")

    try:
        if isinstance(given, Pillow.Image):
            image = from_pillow(given)
        elif isinstance(given, OpenFile):
            image = _from_open_file(given.file, name, min_side)
            if given.once_by_pillow and (image.reduced_from or image.values.itemsize > 1):
                image.as_released = lambda: from_pillow(Pillow.open(given.file))
        else:
            image = _from_file(Path(name), min_side)
    except UnreadableImage as error:
        raise UnreadableImage(error.cause, name) from error
    except MemoryError as error:
        raise UnreadableImage("there is not enough memory to decode it; save it at a smaller size", name) from error
    except Exception as error:  # On damaged files, the codecs raise errors of every kind.
        said = " ".join(str(error).split()).rstrip(".")
        cause = getattr(error, "strerror", None) or f"it is damaged or cut short ({said})"
        raise UnreadableImage(cause, name) from error
    image.name = name
    return image


def _from_file(path: Path, min_side: int) -> Image:
    if not stat.S_ISREG(mode := path.stat().st_mode):  # Opening a pipe would wait for ever.
        kind = "a folder" if stat.S_ISDIR(mode) else "a named pipe" if stat.S_ISFIFO(mode) else "a device or a socket"
        raise UnreadableImage(f"it is {kind}, and not a file")
    with path.open("rb") as file:
        return _from_open_file(file, path.name, min_side)


def _from_open_file(file: Any, name: str, min_side: int) -> Image:
    file.seek(0)
    head = file.read(132)
    if not head:
        raise UnreadableImage("the file is empty")
    file.seek(0)
    if is_dicom(head):
        return decode_dicom(file)
    if cause := why_not_read(head):
        raise UnreadableImage(cause)
    return decode_raster(file, head, max(min_side, KEPT_SIDE), maybe_dicom=name.lower().endswith((".dcm", ".dicom")))
