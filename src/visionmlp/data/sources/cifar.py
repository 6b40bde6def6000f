"""CIFAR-10 and CIFAR-100 in their binary version, packed or unpacked."""

import tarfile
import zlib
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np

from visionmlp.config.data import DataOptions
from visionmlp.core import limits
from visionmlp.core.errors import UserError, listed
from visionmlp.core.naming import option
from visionmlp.data.manifest import Manifest
from visionmlp.data.sources.arrays import rows_as_samples


class _Layout(NamedTuple):
    names: str
    train: tuple[str, ...]
    test: str
    label_bytes: int  # The last is the label. CIFAR-100 puts its coarse label first.

    @property
    def files(self) -> tuple[str, ...]:
        return (self.names, *self.train, self.test)


_LAYOUTS = (
    _Layout("batches.meta.txt", tuple(f"data_batch_{number}.bin" for number in range(1, 6)), "test_batch.bin", 1),
    _Layout("fine_label_names.txt", ("train.bin",), "test.bin", 2),
)
_FILES = [name for layout in _LAYOUTS for name in layout.files]
_SHAPE = (3, 32, 32)
_MARKERS = ("data_batch_1.bin", "fine_label_names.txt", "data_batch_1")


def cifar_folder_in(folder: Path) -> Path | None:
    for inner in ("", "cifar-10-batches-bin", "cifar-100-binary"):
        if any((folder / inner / name).is_file() for name in _MARKERS):
            return folder / inner
    return None


def is_cifar_file(name: str) -> bool:
    return PurePosixPath(name).name in (*_FILES, *_MARKERS)


def read_cifar(path: Path, _options: DataOptions) -> Manifest:
    path = cifar_folder_in(path) or path
    try:
        files = _read_folder(path) if path.is_dir() else _read_archive(path)
    except (OSError, EOFError, tarfile.TarError, zlib.error) as error:
        raise UserError(f"{path} cannot be read ({error}). Fetch it again.") from error
    layout = next((layout for layout in _LAYOUTS if files.keys() & layout.files), None)
    if layout is None:
        raise UserError(
            f"{path} is not the binary version of CIFAR-10 or CIFAR-100. Their Python version is a pickle, which is "
            f"unsafe to load: use {option('data', 'cifar10')} or {option('data', 'cifar100')}. "
            "Unpack any other archive first."
        )
    if missing := [name for name in layout.files if name not in files]:
        raise UserError(f"{path} lacks {listed(missing)}. Fetch it again.")

    names = files[layout.names].decode(errors="replace").split()
    length = layout.label_bytes + int(np.prod(_SHAPE))
    samples = []
    for split, batches in (("train", layout.train), ("test", (layout.test,))):
        if cut := [name for name in batches if not files[name] or len(files[name]) % length]:
            raise UserError(f"{listed(cut)} in {path} is cut short. Fetch it again.")
        records = np.frombuffer(b"".join(files.pop(name) for name in batches), np.uint8).reshape(-1, length)
        images = np.ascontiguousarray(records[:, layout.label_bytes :].reshape(-1, *_SHAPE).transpose(0, 2, 3, 1))
        samples += rows_as_samples(path, split, images, records[:, layout.label_bytes - 1], names)
    return Manifest(samples, names)


def _read_folder(folder: Path) -> dict[str, bytes]:
    return {name: (folder / name).read_bytes() for name in _FILES if (folder / name).is_file()}


def _read_archive(path: Path) -> dict[str, bytes]:
    files = {}
    with tarfile.open(path) as archive:
        for member in archive:
            name = PurePosixPath(member.name).name
            is_wanted = name in _FILES and member.isfile() and member.size <= limits.GIB
            if is_wanted and (file := archive.extractfile(member)):
                files[name] = file.read()
    return files
