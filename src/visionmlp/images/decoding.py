"""The one decoder: any file, Pillow image, array or tensor becomes an `Image`."""

import os
import re
import stat
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

from PIL import Image as Pillow

from visionmlp.core.errors import UserError
from visionmlp.images.arrays import ScaledArray, from_array
from visionmlp.images.dicom import decode_dicom, is_dicom
from visionmlp.images.image import Image, UnreadableImage
from visionmlp.images.raster import decode_raster, from_pillow, refusing_cut_files

# A large JPEG is decoded at 1/2, 1/4 or 1/8 of its size, but never below this side, whatever the model's size.
# So a picture has one fingerprint for all models. Run folders store fingerprints: do not change it.
KEPT_SIDE = 384
HEAD_BYTES = 132  # These tell what kind a file is. DICOM's mark comes last.

# Files that stand where an image should, by their first bytes, so that they are not called damaged.
_CONVERT = "which is not read; convert it to PNG, TIFF or JPEG"
_CAUSES = {
    rb"version https://git-lfs": "it is a Git LFS pointer, and not the file itself; run `git lfs pull` in its clone",
    rb"[./]*(\.git/|/)annex/objects/": "it is a git-annex pointer, and not the file itself; run `git annex get` on it",
    rb"....ftyp(hei[cxms]|hev[cx]|m[is]f1)(?!.{0,48}avi[fs])": (
        "it is HEIC (HEIF), which is not read; convert it to JPEG or PNG, as with libheif's `heif-convert`"
    ),
    rb"\xff\x0a|\0\0\0\x0cJXL ": f"it is JPEG XL, {_CONVERT}",
    rb"8BPS": f"it is a Photoshop document, {_CONVERT}",
    rb"%PDF": f"it is a PDF document, {_CONVERT}",
    rb"\x76\x2f\x31\x01": f"it is OpenEXR, {_CONVERT}",
    rb"\x5c\x01\0\0|\0\0\x01\x5c": "it is a NIfTI volume, which is not read; save its slices as TIFF or PNG",
    rb"\x93NUMPY": "it is a NumPy .npy file; load it and give the array, or save it in an .npz file as `images`",
    rb"PK\x03\x04|\x1f\x8b": "it is a zip or gzip archive; unpack it",
    rb"(?i)\s*<(!doctype html|html)": "it is a web page, as a failed download leaves; download the file again",
    rb"\s*<(\?xml|svg)": "it is XML or SVG text, and holds no pixels; download it again, or convert it to PNG",
}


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


def decode(given: Any, min_side: int = KEPT_SIDE, frame: int | None = 0) -> Image:
    """A large JPEG may be reduced, to sides of at least `min_side`.

    `frame` counts a file's pictures from 1. With 0 it is the one that the file names, or else the first. With None it
    is the first page, even if that is only one band of a picture.
    """
    if isinstance(given, Image):
        return given
    if isinstance(given, LazyImage):
        given = given.fetch()
    if isinstance(given, str | os.PathLike):
        image = _decode_named(given, os.fspath(given), min_side, frame)
    elif isinstance(given, OpenFile):
        image = _decode_named(given, given.name, min_side, frame)
    elif isinstance(given, Pillow.Image):
        image = _decode_named(given, getattr(given, "filename", "") or "The image", min_side, frame)
    elif isinstance(given, ScaledArray) or hasattr(given, "__array__"):
        image = from_array(given)
    else:
        raise UserError(f"An image must be a path, a Pillow image, an array or a tensor, not {type(given).__name__}.")
    if not image.known_values().size:
        raise UnreadableImage("it holds nothing but NaN, no-data values or padding", image.name)
    if image.pages > 1:
        image.with_frame = partial(decode, given, KEPT_SIDE)
    return image


def _decode_named(given: Any, name: str, min_side: int, frame: int | None) -> Image:
    with explaining_failures(name):
        if isinstance(given, Pillow.Image):
            with refusing_cut_files():
                image = from_pillow(given)
        elif isinstance(given, OpenFile):
            image = _from_open_file(given.file, name, min_side, frame)
            if given.once_by_pillow and (image.reduced_from or image.values.itemsize > 1):
                image.as_released = lambda: from_pillow(Pillow.open(given.file))
        else:
            image = _from_file(Path(name), min_side, frame)
    image.name = name
    return image


@contextmanager
def explaining_failures(name: str) -> Iterator[None]:
    try:
        yield
    except UnreadableImage as error:
        raise UnreadableImage(error.cause, name) from error
    except MemoryError as error:
        raise UnreadableImage("there is not enough memory to decode it; save it at a smaller size", name) from error
    except Exception as error:  # On damaged files, the codecs raise errors of every kind.
        said = " ".join(str(error).split()).rstrip(".")
        cause = getattr(error, "strerror", None) or f"it is damaged or cut short ({said})"
        raise UnreadableImage(cause, name) from error


def _from_file(path: Path, min_side: int, frame: int | None) -> Image:
    kind = stat.S_IFMT(path.stat().st_mode)
    if kind != stat.S_IFREG:  # Opening a pipe would wait for ever.
        names = {stat.S_IFDIR: "a folder", stat.S_IFIFO: "a named pipe"}
        raise UnreadableImage(f"it is {names.get(kind, 'a device or a socket')}, and not a file")
    with path.open("rb") as file:
        return _from_open_file(file, path.name, min_side, frame)


def _from_open_file(file: Any, name: str, min_side: int, frame: int | None) -> Image:
    file.seek(0)
    head = file.read(HEAD_BYTES)
    if not head:
        raise UnreadableImage("the file is empty")
    file.seek(0)
    if is_dicom(head):
        return decode_dicom(file, frame)
    cause = why_not_read(head)
    if cause:
        raise UnreadableImage(cause)
    maybe_dicom = name.lower().endswith((".dcm", ".dicom"))
    with refusing_cut_files():
        return decode_raster(file, head, max(min_side, KEPT_SIDE), frame, maybe_dicom)


def why_not_read(head: bytes) -> str | None:
    """What a file that starts with these bytes is, and what to do. None for any other file."""
    for start, cause in _CAUSES.items():
        if re.match(start, head, re.DOTALL):
            return cause
    return None
