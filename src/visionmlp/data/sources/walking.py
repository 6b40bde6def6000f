"""Finding the image files below a folder."""

import os
import stat
from collections.abc import Callable, Iterator
from pathlib import Path

from visionmlp.core.errors import UserError
from visionmlp.core.files import RUN_FILE
from visionmlp.images.dicom import is_dicom

# The last line cannot be decoded. Those files are listed all the same, so that they are named and not passed over.
IMAGE_SUFFIXES = frozenset({
    "jpg", "jpeg", "jpe", "jfif", "png", "tif", "tiff", "bmp", "webp", "gif", "avif", "jp2", "j2k",
    "ppm", "pgm", "pbm", "pnm", "dcm", "dicom",
    "heic", "heif", "jxl", "psd", "dng", "cr2", "nef", "svs", "nii",
})  # fmt: skip
_IMAGE_STARTS = (b"\xff\xd8\xff", b"\x89PNG", b"II*\0", b"MM\0*", b"GIF8")
_CLUTTER = frozenset({
    "__macosx", "__pycache__", "@eadir", "$recycle.bin", "lost+found", "system volume information",
    "thumbs.db", "desktop.ini", "dicomdir",
})  # fmt: skip
RUN_FILES = frozenset({RUN_FILE, "split.csv"})
HEAD_BYTES = 132


def is_clutter(name: str) -> bool:
    """Hidden files and folders, and those that systems leave behind."""
    return name[0] == "." or name.lower() in _CLUTTER


def entries_of(folder: str | Path) -> list[os.DirEntry[str]]:
    """A folder's entries by name, without clutter."""
    try:
        with os.scandir(folder) as entries:
            kept = [entry for entry in entries if not is_clutter(entry.name)]
    except OSError as error:
        raise UserError(f"Cannot read the folder {folder}: {error.strerror}.") from error
    return sorted(kept, key=lambda entry: entry.name)


def is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # A link to itself.
        return False


def walk(root: Path, skipped: Callable[[str], object] | None = None) -> Iterator[tuple[str, str]]:
    """Each file below `root`: its name from there, with `/` between folders, and its path. Links are followed.

    With `skipped`, that is told of each subfolder that cannot be read, and the walk goes on.
    """

    def below(folder: str, prefix: str, above: frozenset[Path]) -> Iterator[tuple[str, str]]:
        real = Path(folder).resolve()
        if real in above:  # A link back up.
            return
        try:
            entries = entries_of(folder)
        except UserError:
            if skipped is None or not prefix:
                raise
            skipped(folder)
            return
        if prefix and RUN_FILES.issubset(entry.name for entry in entries):  # A run's plots are not data.
            return
        for entry in entries:
            if is_folder(entry):
                yield from below(entry.path, f"{prefix}{entry.name}/", above | {real})
            else:
                yield prefix + entry.name, entry.path

    return below(str(root), "", frozenset(root.resolve().parents))


def has_image_suffix(name: str) -> bool:
    stem, _, suffix = name.rpartition(".")
    return bool(stem) and suffix.lower() in IMAGE_SUFFIXES


def is_special(path: str | Path) -> bool:
    """A pipe, socket or device. Opening one may wait for ever."""
    try:
        mode = os.stat(path).st_mode  # noqa: PTH116 (this runs for every file, and a Path costs as much again)
    except (OSError, ValueError):
        return False
    return not (stat.S_ISREG(mode) or stat.S_ISDIR(mode))


def is_image(path: str) -> bool:
    """By its extension, or else by its first bytes: DICOM files often have no extension."""
    if is_special(path):
        return False
    if has_image_suffix(path):
        return True
    try:
        with Path(path).open("rb") as file:
            return starts_like_an_image(file.read(HEAD_BYTES))
    except OSError:
        return False


def starts_like_an_image(head: bytes) -> bool:
    return is_dicom(head) or head.startswith(_IMAGE_STARTS)
