"""IDX files, in which MNIST, Fashion-MNIST and their kin are published."""

import gzip
import math
import re
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from visionmlp.config.data import DataOptions
from visionmlp.core import limits
from visionmlp.core.errors import UserError
from visionmlp.data.manifest import Manifest
from visionmlp.data.sources.arrays import class_names_in, rows_as_samples
from visionmlp.data.sources.walking import entries_of

_NAME = re.compile(r"(?:.*[-_])?(train|t10k|test)[-_](images|labels)[-.]idx\d[-.]ubyte(?:\.gz)?", re.IGNORECASE)
_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}


def read_idx(path: Path) -> np.ndarray:
    try:
        with path.open("rb") as raw:
            file = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
            head = file.read(4)
            if len(head) < 4 or head[:2] != b"\0\0" or head[2] not in _TYPES or not head[3]:
                raise ValueError("its header is wrong")
            shape = np.frombuffer(file.read(4 * head[3]), ">u4", head[3]).tolist()
            dtype = np.dtype(_TYPES[head[2]])
            size = math.prod(shape) * dtype.itemsize
            if size > limits.MAX_ARRAY_BYTES:
                raise ValueError(f"it states {size:,} bytes, and the limit is {limits.MAX_ARRAY_BYTES:,}")
            content = file.read(size)
            if len(content) < size or file.read(1):
                raise ValueError("its length is not what its header states")
    except (OSError, EOFError, ValueError, MemoryError, zlib.error) as error:
        raise UserError(f"{path} cannot be read as an IDX file: {error}. Fetch it again.") from error
    return np.frombuffer(content, dtype).reshape(shape)


def idx_files_in(folder: Path) -> dict[tuple[str, str], Path]:
    """The folder's IDX files by split and by `images` or `labels`."""
    found: dict[tuple[str, str], Path] = {}
    for entry in entries_of(folder):
        if (match := _NAME.fullmatch(entry.name)) and entry.is_file():
            key = ("train" if match[1].lower() == "train" else "test", match[2].lower())
            first = found.setdefault(key, Path(entry.path))
            if entry.name.removesuffix(".gz") != first.name.removesuffix(".gz"):
                raise UserError(f"{folder} holds both {first.name} and {entry.name}. Keep one data set a folder.")
    return found


def read_idx_folder(folder: Path, _options: DataOptions) -> Manifest:
    arrays = {key: read_idx(path) for key, path in idx_files_in(folder).items()}
    return idx_manifest(folder, arrays, class_names_in(folder / "classes.txt"))


def idx_manifest(origin: object, arrays: Mapping[tuple[str, str], np.ndarray], names: Sequence[str]) -> Manifest:
    samples = []
    for split in ("train", "test"):
        missing = [kind for kind in ("images", "labels") if (split, kind) not in arrays]
        if len(missing) == 1:
            raise UserError(f"{origin} lacks the IDX file of {split} {missing[0]}.")
        if not missing:
            samples += rows_as_samples(origin, split, arrays[split, "images"], arrays[split, "labels"], names)
    return Manifest(samples, names)
