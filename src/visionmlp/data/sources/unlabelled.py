"""The images that `predict` and `explain` are given: files, folders, archives, arrays, tensors, or several."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image as Pillow

from visionmlp.core.errors import UserError, listed
from visionmlp.core.terminal import log
from visionmlp.data.findings import announce
from visionmlp.data.manifest import Sample
from visionmlp.data.sources.archives import folder_in
from visionmlp.data.sources.arrays import on_one_scale, read_npz_images, warn_if_normalised
from visionmlp.data.sources.dataframes import is_dataframe
from visionmlp.data.sources.listing import archive_of, list_archive, name_inside
from visionmlp.data.sources.parquet import parquet_images
from visionmlp.data.sources.shards import PARQUET_SUFFIXES, ShardFolder, image_ids, shards_in
from visionmlp.data.sources.walking import has_image_suffix, is_image, is_special, walk
from visionmlp.images import UnreadableImage
from visionmlp.images.decoding import LazyImage, as_numpy, is_tensor

_NOT_A_FILE = "it is a pipe or a device, and not a file"


@dataclass(frozen=True)
class _Unreadable(LazyImage):
    """Fails when its turn comes, so that it is named, and skipped on request, as a damaged file is."""

    path: str
    cause: str

    def fetch(self) -> Any:
        raise UnreadableImage(self.cause, self.path)


def find_images(given: Any, bands: int = 0) -> Iterator[Sample]:
    """An id starts with the path that was given. An image without a path has its position as its id.

    For a model of that many `bands`, an array of three axes is one picture, and never a stack of grey ones.
    """
    for position, image in enumerate(_flatten(given, bands)):
        if isinstance(image, str | os.PathLike):
            yield from _images_at(Path(image))
        else:
            yield Sample(str(position), image)


def _flatten(given: Any, bands: int) -> Iterator[Any]:
    if isinstance(given, str | os.PathLike | Pillow.Image):
        yield given
    elif bands > 1 and getattr(given, "ndim", 0) in (3, 4):
        yield from on_one_scale(as_numpy(given))[0] if given.ndim == 4 else [as_numpy(given)]
    elif is_tensor(given):
        warn_if_normalised("The tensor", given)
        if given.ndim > 2 and given.shape[-3] not in (1, 3) and given.shape[-1] <= 4:
            raise UserError(
                f"A tensor must have its 1 or 3 channels first, and this has the shape {tuple(given.shape)}."
            )
        if given.ndim == 3 and len(given) in (2, 4):
            raise UserError(
                f"A tensor of shape {tuple(given.shape)} could be {len(given)} grey images, or one with its opacity. "
                "Give the first as tensor[:, None], and the second as tensor[:-1]."
            )
        is_stack = given.ndim == 4 or (given.ndim == 3 and len(given) not in (1, 3))
        yield from on_one_scale(as_numpy(given))[0] if is_stack else [as_numpy(given)]
    elif isinstance(given, np.ndarray) and given.dtype.kind not in "OUT":  # The others hold paths or images.
        is_stack = given.ndim == 4 or (given.ndim == 3 and given.shape[-1] > 4)
        if is_stack and given.ndim == 3 and len(given) == 3:
            raise UserError(
                f"An array of shape {given.shape} could be three grey images, or one with its channels first. "
                "Give a list of images, each (H, W) or (H, W, C)."
            )
        yield from on_one_scale(given)[0] if is_stack else [given]
    elif is_dataframe(given):
        raise UserError("Give the DataFrame's column of images, as in frame['path'], and not all of it.")
    elif isinstance(given, Iterable) and not isinstance(given, bytes):
        for item in given:
            yield from _flatten(item, bands)
    else:
        shown = "missing value" if given is None or isinstance(given, float) else type(given).__name__
        raise UserError(f"Cannot classify a {shown}. Give paths, PIL images, arrays or tensors.")


def _images_at(path: Path) -> list[Sample]:
    if archive := archive_of(path):
        return _images_in_archive(archive, path)
    if not path.exists():
        raise UserError(f"{path} does not exist.")
    if is_special(path):
        return [_unreadable(str(path), _NOT_A_FILE)]
    if path.is_file() and path.name.lower().endswith(PARQUET_SUFFIXES):
        return [Sample(f"{path}/{row}", member) for row, member in enumerate(parquet_images(path))]
    if not path.is_dir():
        return read_npz_images(path) if path.suffix.lower() == ".npz" else [Sample(str(path), str(path))]
    if folder := shards_in(path):
        return _images_in_shards(folder)
    samples, others = [], []
    locked: list[str] = []
    for _, file in walk(path, locked.append):
        if is_image(file):
            samples.append(Sample(file, file))
        elif has_image_suffix(file):
            samples.append(_unreadable(file, _NOT_A_FILE))
        else:
            others.append(file)
    samples += [_unreadable(folder, "it is a folder that may not be opened") for folder in locked]
    if not samples:
        raise UserError(f"{path} holds no images.")
    if others:
        log.warning(f"Ignored as not images: {listed(others, 3)}.")
    return samples


def _images_in_archive(archive: Path, path: Path) -> list[Sample]:
    listing, inner = list_archive(archive), name_inside(archive, path)
    if inner in listing.images:
        return [Sample(str(path), listing.images[inner])]
    if not listing.images:
        raise UserError(f"{archive} holds no images.")
    listing = folder_in(listing, inner)
    announce(listing.findings)
    if listing.others:
        log.warning(f"Ignored as not images in {path}: {listed(listing.others, 3)}.")
    return [Sample(member.path, member) for member in listing.images.values()]


def _images_in_shards(folder: ShardFolder) -> list[Sample]:
    shards = []
    for name in folder.names:
        path = folder.root / name
        shards.append((name, parquet_images(path) if folder.is_parquet else list(list_archive(path).images.values())))
    members = [member for _, own in shards for member in own]
    if not members:
        raise UserError(f"{folder.root} holds no images.")
    announce(list(folder.findings()))
    return [Sample(f"{folder.root}/{name}", one) for name, one in zip(image_ids(shards), members, strict=True)]


def _unreadable(path: str, cause: str) -> Sample:
    return Sample(path, _Unreadable(path, cause))
