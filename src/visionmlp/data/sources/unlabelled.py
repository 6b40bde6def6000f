"""The images that `predict` and `explain` are given: files, folders, arrays, tensors, and collections of them."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image as Pillow

from visionmlp.core.errors import UserError, listed
from visionmlp.core.terminal import log
from visionmlp.data.manifest import Sample
from visionmlp.data.sources.arrays import on_one_scale, read_npz_images, warn_if_normalised
from visionmlp.data.sources.dataframes import is_dataframe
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


def find_images(given: Any) -> Iterator[Sample]:
    """An id starts with the path that was given. An image without a path has its position as its id."""
    for position, image in enumerate(_flatten(given)):
        if isinstance(image, str | os.PathLike):
            yield from _images_at(Path(image))
        else:
            yield Sample(str(position), image)


def _flatten(given: Any) -> Iterator[Any]:
    if isinstance(given, str | os.PathLike | Pillow.Image):
        yield given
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
            yield from _flatten(item)
    else:
        shown = "missing value" if given is None or isinstance(given, float) else type(given).__name__
        raise UserError(f"Cannot classify a {shown}. Give paths, PIL images, arrays or tensors.")


def _images_at(path: Path) -> list[Sample]:
    if not path.exists():
        raise UserError(f"{path} does not exist.")
    if is_special(path):
        return [_unreadable(str(path), _NOT_A_FILE)]
    if not path.is_dir():
        return read_npz_images(path) if path.suffix.lower() == ".npz" else [Sample(str(path), str(path))]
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


def _unreadable(path: str, cause: str) -> Sample:
    return Sample(path, _Unreadable(path, cause))
