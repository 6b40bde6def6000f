"""Choosing a new model's preprocessing from its training images."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from visionmlp.config.recipe import ModelSettings
from visionmlp.data.cache.folder import AuditCache
from visionmlp.data.cache.results import remembered
from visionmlp.data.image_set import ImageSet, in_batches
from visionmlp.data.scanning import Shape, evenly_spaced
from visionmlp.images.preprocessing import SMALLEST_STD, Preprocessing, Resize, Standardize, check_input_size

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
    crop_fraction: float | None = None
    intensity: str | None = None

    @classmethod
    def of(cls, settings: ModelSettings, size_range: tuple[int, int], base: Preprocessing | None = None) -> Self:
        min_side, max_side = size_range
        if settings.img_size:  # Before the data is read.
            check_input_size(settings.img_size)
        for side in settings.train_sizes:
            check_input_size((side, side))
        return cls(
            max_side,
            min_side,
            settings.img_size,
            settings.channels,
            settings.resize,
            settings.standardize,
            base,
            settings.crop_fraction,
            settings.intensity,
        )


def choose_preprocessing(request: PreprocessingRequest, shapes: Sequence[Shape]) -> Preprocessing:
    """The preprocessing for images of these shapes. Without a base, its mean and std are yet to be measured."""
    distinct = set(shapes) or {(request.min_side, request.min_side, 1)}
    usual_channels = request.base.channels if request.base else max(shape[2] for shape in distinct)
    channels = request.channels or usual_channels
    if request.base is None:
        size = request.size or _size_for(request, shapes or list(distinct))
        chosen = Preprocessing(size, channels, (0.0,) * channels, (1.0,) * channels)
    elif channels == request.base.channels:
        chosen = request.base
    else:
        mean = (statistics.fmean(request.base.mean),) * channels
        std = (statistics.fmean(request.base.std),) * channels
        chosen = replace(request.base, channels=channels, mean=mean, std=std)
    asked: dict[str, Any] = {"size": request.size, "resize": request.resize, "standardize": request.standardize}
    asked |= {"crop_fraction": request.crop_fraction, "high_depth": request.intensity}
    return replace(chosen, **{name: value for name, value in asked.items() if value is not None})


def _size_for(request: PreprocessingRequest, shapes: Sequence[Shape]) -> tuple[int, int]:
    """The size that nine images in ten share, if it suits the model. Else a square near their median area."""
    usual = statistics.mode(shape[:2] for shape in shapes)
    is_shared = sum(shape[:2] == usual for shape in shapes) >= 0.9 * len(shapes)
    if is_shared and request.min_side <= min(usual) and max(usual) <= request.max_side:
        return usual
    side = math.isqrt(statistics.median_low(height * width for height, width, _ in shapes))
    if side > _SIDE_STEP:
        side = round(side / _SIDE_STEP) * _SIDE_STEP
    side = max(request.min_side, min(side, request.max_side))
    return side, side


def with_statistics(preprocessing: Preprocessing, train: ImageSet, cache: AuditCache | None = None) -> Preprocessing:
    """With each channel's mean and std over the training split, or over evenly spaced images of a large one."""
    rows = evenly_spaced(len(train), _IMAGES_FOR_STATISTICS)
    stamps = [train.audited[row][0] for row in rows] if train.audited else [None]
    # Pixels in memory are counted at once, but streamed files would have to be decoded.
    key = f"levels {preprocessing.pixel_settings} {stamps}"
    counts = np.array(remembered(None if None in stamps else cache, key, lambda: _count_levels(train, rows)))
    fractions, levels = counts / counts[0].sum(), np.arange(256) / 255
    mean = fractions @ levels
    std = np.sqrt((fractions * (levels - mean[:, None]) ** 2).sum(axis=1))
    # Rounded, so that the last digit does not depend on the machine.
    mean, std = mean.round(6), np.maximum(std, SMALLEST_STD).round(6)
    return replace(preprocessing, mean=tuple(mean.tolist()), std=tuple(std.tolist()))


def _count_levels(images: ImageSet, rows: Sequence[int]) -> list[list[int]]:
    """How often each channel has each level."""
    counts = np.zeros((images.preprocessing.channels, 256), np.int64)
    for batch in images.batches(in_batches(rows, 16)):
        counts += [np.bincount(batch[..., channel].ravel(), minlength=256) for channel in range(batch.shape[3])]
    return counts.tolist()
