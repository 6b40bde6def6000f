"""Choosing a new model's preprocessing from its training images."""

import math
import statistics
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from visionmlp.core.threads import in_threads
from visionmlp.data.image_set import Part
from visionmlp.data.manifest import Sample
from visionmlp.data.scanning import Shape, shape_of
from visionmlp.images import UnreadableImage, decode
from visionmlp.images.preprocessing import SMALLEST_STD, Preprocessing, Resize, Standardize

GLANCE = 32
_IMAGES_FOR_STATISTICS = 5000
_SIDE_STEP = 16


@dataclass(frozen=True)
class PreprocessingRequest:
    """What the model and the user ask for. What is None comes from `base`, or without one from the data."""

    max_side: int
    min_side: int = 1
    size: tuple[int, int] | None = None
    channels: int | None = None
    resize: Resize | None = None
    standardize: Standardize | None = None
    base: Preprocessing | None = None


def spread(count: int, most: int) -> list[int]:
    """At most `most` indices below `count`, evenly spaced."""
    most = min(count, most)
    return [step * count // most for step in range(most)]


def glance_at(samples: Sequence[Sample]) -> list[Shape]:
    """The shapes of a few pictures, from which to guess the model's size before all are decoded."""

    def measure(row: int) -> Shape | None:
        with suppress(UnreadableImage):
            return shape_of(decode(samples[row].image))
        return None

    return [shape for shape in in_threads(measure, spread(len(samples), GLANCE)) if shape]


def choose_geometry(request: PreprocessingRequest, shapes: Sequence[Shape]) -> Preprocessing:
    """The preprocessing for pictures of these shapes. Without a base, its mean and std are yet to be measured."""
    distinct = set(shapes) or {(request.min_side, request.min_side, 1)}
    channels = request.channels or (request.base.channels if request.base else max(shape[2] for shape in distinct))
    if request.base is None:
        size = request.size or _size_for(request, shapes or list(distinct))
        chosen = Preprocessing(size, channels, (0.0,) * channels, (1.0,) * channels)
    elif channels == request.base.channels:
        chosen = request.base
    else:
        mean, std = ((statistics.fmean(values),) * channels for values in (request.base.mean, request.base.std))
        chosen = replace(request.base, channels=channels, mean=mean, std=std)
    asked: dict[str, Any] = {"size": request.size, "resize": request.resize, "standardize": request.standardize}
    return replace(chosen, **{name: value for name, value in asked.items() if value is not None})


def _size_for(request: PreprocessingRequest, shapes: Sequence[Shape]) -> tuple[int, int]:
    """The size that nine pictures in ten share, if it suits the model. Else a square near their median area."""
    usual = statistics.mode(shape[:2] for shape in shapes)
    is_shared = sum(shape[:2] == usual for shape in shapes) >= 0.9 * len(shapes)
    if is_shared and request.min_side <= min(usual) and max(usual) <= request.max_side:
        return usual
    side = math.isqrt(statistics.median_low(height * width for height, width, _ in shapes))
    if side > _SIDE_STEP:
        side = round(side / _SIDE_STEP) * _SIDE_STEP
    side = max(request.min_side, min(side, request.max_side))
    return side, side


def with_statistics(preprocessing: Preprocessing, train: Part) -> Preprocessing:
    """With each channel's mean and std over the training part, or over evenly spaced images of a large one."""
    rows = spread(len(train), _IMAGES_FOR_STATISTICS)
    counts = np.zeros((preprocessing.channels, 256), np.int64)
    for batch in train.batches(rows[start : start + 16] for start in range(0, len(rows), 16)):
        counts += [np.bincount(batch[..., channel].ravel(), minlength=256) for channel in range(batch.shape[3])]
    shares, levels = counts / counts[0].sum(), np.arange(256) / 255
    mean = shares @ levels
    std = np.sqrt((shares * (levels - mean[:, None]) ** 2).sum(axis=1))
    # Rounded, so that the last digit does not depend on the machine.
    mean, std = mean.round(6), np.maximum(std, SMALLEST_STD).round(6)
    return replace(preprocessing, mean=tuple(mean.tolist()), std=tuple(std.tolist()))
