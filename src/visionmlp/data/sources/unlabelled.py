"""What `predict` and `explain` are given: pictures, as files or in memory, or any source. Or several of these."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image as Pillow

from visionmlp.config.data import InputOptions
from visionmlp.core.errors import UserError
from visionmlp.core.findings import announce
from visionmlp.data.files.listing import has_image_suffix
from visionmlp.data.manifest import Sample
from visionmlp.data.sources.arrays import check_tensor, on_one_scale
from visionmlp.images.arrays import as_numpy, is_tensor


def find_images(given: Any, bands: int = 0, options: InputOptions | None = None) -> Iterable[Sample]:
    """A file's id starts with the path that was given, and a picture in memory has its position as its id.

    A table's images have the ids that `train` gives them, after the table's path or position if there are several.
    For a model of that many `bands`, an array of three axes is one picture, and never a stack of grey ones.
    Paths and tables give a list. Anything else may be long, or made as it is asked for, and is taken one by one.
    """
    samples = _each_image(given, bands, options)
    items = given if isinstance(given, list | tuple) else [given]
    is_listed = all(isinstance(item, str | os.PathLike) or hasattr(item, "iloc") for item in items)
    return list(samples) if is_listed else samples


def _each_image(given: Any, bands: int, options: InputOptions | None) -> Iterator[Sample]:
    is_alone = not isinstance(given, list | tuple | Mapping) or len(given) == 1
    reads_names = options and (options.exclude or options.patient_pattern)
    for position, item in enumerate(_flatten(given, bands)):
        is_path = isinstance(item, str | os.PathLike)
        name = str(Path(item)) if is_path else str(position)
        if is_path and has_image_suffix(name) and Path(name).is_file() and not reads_names:
            yield Sample(name, name)
        elif is_path or _is_source(item):
            from visionmlp.data.sources.inputs import images_in  # The readers are slow to import.

            yield from images_in(item, options or InputOptions.parse({}), "" if is_alone else f"{name}/")
        else:
            yield Sample(name, item)


def _is_source(given: Any) -> bool:
    """A DataFrame or a Dataset. Unlike arrays and lists, they need a reader."""
    if hasattr(given, "iloc"):
        return hasattr(given, "columns")
    is_indexed = hasattr(given, "__getitem__") and hasattr(given, "__len__")
    return is_indexed and not (isinstance(given, Sequence | Mapping) or hasattr(given, "__array__"))


def _is_labelled_pair(given: Any) -> bool:
    """Whether it is `(images, labels)`, and not two images or two lists of them."""
    if not (isinstance(given, tuple) and len(given) == 2):
        return False
    if not all(isinstance(part, list) or getattr(part, "ndim", 0) for part in given) or _is_source(given[1]):
        return False
    images, labels = given
    if getattr(labels, "ndim", 0) == 2:  # a row of labels for each image, or a grey picture
        axes = getattr(images, "ndim", 1)
        is_one_picture = axes == 2 or (axes == 3 and images.shape[-1] <= 4)
        return len(images) == len(labels) and not is_one_picture
    label = next(iter(labels), None)
    if isinstance(label, list | tuple):  # an image's several labels
        label = next(iter(label), 0)
    if isinstance(label, str):
        # A class often has a folder of its name, but nobody gives one folder twice.
        is_class = Path(label).is_dir() and len(set(map(str, labels))) < len(labels)
        return is_class or not (has_image_suffix(label) or Path(label).exists())
    return isinstance(label, int | float) or getattr(label, "ndim", None) == 0


def _flatten(given: Any, bands: int) -> Iterator[Any]:
    is_array = isinstance(given, np.ndarray) and given.dtype.kind not in "OUT"  # The others hold paths or images.
    has_bands = bands > 1 and getattr(given, "ndim", 0) in (3, 4)
    if isinstance(given, str | os.PathLike | Pillow.Image) or _is_source(given):
        yield given
    elif _is_labelled_pair(given):
        yield from _flatten(given[0], bands)
    elif is_array or has_bands or is_tensor(given):
        is_stack = given.ndim == 4 if has_bands else _is_stack(given)
        if is_stack:
            yield from on_one_scale(as_numpy(given))[0]
        else:
            yield as_numpy(given)
    elif isinstance(given, Mapping):  # sources by their names
        yield from _flatten(list(given.values()), bands)
    elif isinstance(given, Iterable) and not isinstance(given, bytes):
        for item in given:
            yield from _flatten(item, bands)
    else:
        shown = type(given).__name__
        if given is None or isinstance(given, float):
            shown = "missing value"
        raise UserError(f"Cannot classify a {shown}. Give paths, PIL images, arrays, tensors or a DataFrame.")


def _is_stack(given: Any) -> bool:
    """Whether a tensor, with its channels first, or an array, with its channels last, is several images."""
    shape = tuple(given.shape)
    if is_tensor(given):
        announce(check_tensor("The tensor", given))
        if given.ndim > 2 and shape[-3] not in (1, 3) and shape[-1] <= 4:
            raise UserError(f"A tensor must have its 1 or 3 channels first, and this has the shape {shape}.")
        if given.ndim == 3 and len(given) in (2, 4):
            raise UserError(
                f"A tensor of shape {shape} could be {len(given)} grey images, or one with its opacity. "
                "Give the first as tensor[:, None], and the second as tensor[:-1]."
            )
        return given.ndim == 4 or (given.ndim == 3 and len(given) not in (1, 3))
    is_grey_stack = given.ndim == 3 and shape[-1] > 4
    if is_grey_stack and len(given) == 3:
        raise UserError(
            f"An array of shape {shape} could be three grey images, or one with its channels first. "
            "Give a list of images, each (H, W) or (H, W, C)."
        )
    return given.ndim == 4 or is_grey_stack
