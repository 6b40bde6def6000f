"""Archives of images are not read. This file says what one is, and what to do with it."""

import tarfile
import zipfile
import zlib
from itertools import islice
from pathlib import Path

from visionmlp.config.data import DataOptions
from visionmlp.core.errors import UserError
from visionmlp.core.naming import option
from visionmlp.data.manifest import Manifest
from visionmlp.data.sources.walking import has_image_suffix

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".7z", ".rar")
_MEMBERS_LOOKED_AT = 20
_LABEL_SUFFIXES = (".cls", ".json", ".txt")


def is_archive_of_images(data: object) -> bool:
    """Any archive but a tar without images, which may be CIFAR."""
    if not isinstance(data, Path) or not data.name.lower().endswith(ARCHIVE_SUFFIXES):
        return False
    may_be_cifar = data.name.lower().endswith((".tar", ".tar.gz", ".tgz"))
    return not may_be_cifar or any(map(has_image_suffix, _first_members(data)))


def refuse_archive(path: Path, _options: DataOptions) -> Manifest:
    members = _first_members(path)
    images = {name.rpartition(".")[0] for name in members if has_image_suffix(name)}
    if any(name.endswith(_LABEL_SUFFIXES) and name.rpartition(".")[0] in images for name in members):
        raise UserError(
            f"{path} is a WebDataset shard, with a file for each image's label, and is not read as it is. Unpack it, "
            f"write a sheet with the columns image and label from those files, and give that as {option('data')}."
        )
    raise UserError(f"{path} is an archive. Unpack it, and give its folder or its label sheet as {option('data')}.")


def _first_members(path: Path) -> list[str]:
    try:
        if zipfile.is_zipfile(path) and path.suffix.lower() == ".zip":
            with zipfile.ZipFile(path) as packed:
                return sorted(packed.namelist())[:_MEMBERS_LOOKED_AT]
        with tarfile.open(path) as archive:
            return list(islice((member.name for member in archive if member.isfile()), _MEMBERS_LOOKED_AT))
    except (OSError, EOFError, tarfile.TarError, zipfile.BadZipFile, zlib.error):
        return []
