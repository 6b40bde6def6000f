"""MedMNIST-style `.npz` files, and what all sources of arrays share."""

import math
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from visionmlp.core import limits
from visionmlp.core.errors import UserError, listed
from visionmlp.core.text import read_text
from visionmlp.data.manifest import Listing, Sample, split_named

_KEYS = "It needs `images` and `labels`, or `train_images`, `train_labels` and the same for `val` and `test`."


def rows_as_samples(
    origin: object, split: str | None, images: np.ndarray, labels: np.ndarray, names: Sequence[str] = ()
) -> list[Sample]:
    """One sample a row. `names` are the classes that the label numbers stand for."""
    if labels.shape[:1] != images.shape[:1]:
        raise UserError(f"{origin} has {len(images):,} images, but labels of shape {labels.shape}.")
    texts = _label_texts(origin, labels, names)
    prefix = f"{split}/" if split else ""
    rows = enumerate(zip(images, texts, strict=True))
    return [Sample(f"{prefix}{row}", image, label, None, None, split) for row, (image, label) in rows]


def _label_texts(origin: object, labels: np.ndarray, names: Sequence[str]) -> list[str]:
    if math.prod(labels.shape[1:]) > 1:
        if labels.ndim > 2 or not (np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all()):
            raise UserError(f"{origin} has several labels an image. A classifier needs exactly one.")
        labels = labels.argmax(axis=1)
    values, rows = np.unique(labels.ravel(), return_inverse=True)
    if values.dtype.kind in "US":
        texts = [
            (value.decode(errors="replace") if isinstance(value, bytes) else str(value)).strip() for value in values
        ]
        if not all(texts):
            raise UserError(f"{origin} has blank labels. Label those images or remove them.")
    elif values.dtype.kind not in "buif" or not (np.isfinite(values) & (values == np.floor(values))).all():
        raise UserError(f"{origin} has labels that are neither whole numbers nor text.")
    elif names and (outside := [str(int(value)) for value in values if not 0 <= value < len(names)]):
        raise UserError(f"{origin} has the labels {listed(outside)}, but class names for 0 to {len(names) - 1} only.")
    else:
        texts = [names[int(value)] if names else str(int(value)) for value in values]
    return [texts[row] for row in rows.tolist()]


def class_names_in(path: Path) -> list[str]:
    """The lines of a `classes.txt`, if there is one: the names of the labels 0, 1, 2 and so on."""
    if not path.is_file():
        return []
    names = [line.strip() for line in read_text(path)[0].strip().splitlines()]
    if not all(names) or len(set(names)) < len(names):
        raise UserError(f"{path} must name each class once, one a line, with no empty line between them.")
    return names


def read_npz(path: Path, cache: float, names: Sequence[str] = ()) -> Listing:
    names = names or class_names_in(path.with_name("classes.txt"))
    origin = f"{path} (with classes.txt)" if path.with_name("classes.txt").is_file() else path
    samples = []
    with _opened(path) as archive:
        for prefix, split in _image_keys(path, archive).items():
            if f"{prefix}labels.npy" not in archive.namelist():
                raise UserError(f"{path} has `{prefix}images` but no `{prefix}labels`.")
            images = _images(path, archive, prefix, cache)
            samples += rows_as_samples(origin, split, images, _array(path, archive, f"{prefix}labels", cache), names)
    return Listing(samples, names)


def read_npz_images(path: Path) -> list[Sample]:
    """Every image of the file, with or without labels."""
    with _opened(path) as archive:
        return [
            Sample(f"{path}:{split}/{row}" if split else f"{path}:{row}", image, split=split)
            for prefix, split in _image_keys(path, archive).items()
            for row, image in enumerate(_images(path, archive, prefix, limits.cache_bytes(None)))
        ]


@contextmanager
def _opened(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            limits.check_unpacked_size(path, archive, limits.MAX_ARRAY_BYTES)
            yield archive
    except UserError:
        raise
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror or error}.") from error
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError) as error:
        raise UserError(f"{path} is damaged, or is not an .npz file ({error}).") from error


def _image_keys(path: Path, archive: zipfile.ZipFile) -> dict[str, str | None]:
    """What stands before `images` in the file's keys, and the split that it names."""
    keys = [name.removesuffix(".npy") for name in archive.namelist()]
    found = {key.removesuffix("images"): split_named(key.removesuffix("_images")) for key in keys if "images" in key}
    splits = list(found.values())
    if list(found) != [""] and (not found or None in splits or len(set(splits)) < len(splits)):
        raise UserError(f"{path} has the arrays {listed(keys) or 'of an empty file'}. {_KEYS}")
    return found


def _images(path: Path, archive: zipfile.ZipFile, prefix: str, cache: float) -> np.ndarray:
    images = _array(path, archive, f"{prefix}images", cache)
    has_channels = images.ndim == 4 and (images.shape[3] <= 4 or images.shape[1] in (1, 3))
    if images.size and not (images.ndim == 3 or has_channels):
        raise UserError(
            f"`{prefix}images` in {path} has the shape {images.shape}. "
            "It must be (images, height, width) or (images, height, width, 1 to 4 channels); volumes are not read."
        )
    return images


def _array(path: Path, archive: zipfile.ZipFile, key: str, cache: float) -> np.ndarray:
    size = archive.getinfo(f"{key}.npy").file_size
    with archive.open(f"{key}.npy") as member:
        is_old = np.lib.format.read_magic(member) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if is_old else np.lib.format.read_array_header_2_0
        shape, is_fortran, dtype = read_header(member)
        if dtype.hasobject:
            raise UserError(f"`{key}` in {path} holds Python objects, which are unsafe to load. Save numbers or text.")
        if not shape or math.prod(shape) * dtype.itemsize > size:
            raise ValueError(f"`{key}` does not hold an array of the shape {shape} that it states")
        if size <= cache or not math.prod(shape):
            member.seek(0)
            return np.lib.format.read_array(member, allow_pickle=False)
        # Too large to hold: unpack it to a nameless file, which lasts as long as the array, and let the system page it.
        with tempfile.TemporaryFile() as unpacked:
            shutil.copyfileobj(member, unpacked)
            unpacked.flush()
            return np.asarray(np.memmap(unpacked, dtype, "r", shape=shape, order="F" if is_fortran else "C"))
