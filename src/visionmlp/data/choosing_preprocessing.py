"""Choosing a new model's preprocessing from its training images."""

import math
import random
import statistics
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import Any, Self

import numpy as np

from visionmlp.config.recipe import Recipe
from visionmlp.core.errors import UserError
from visionmlp.core.intensity import AS_IS, OWN_RANGE
from visionmlp.core.naming import option
from visionmlp.core.threads import in_threads
from visionmlp.data.audit.cache import AuditCache, remembered
from visionmlp.data.image_set import ImageSet, in_batches
from visionmlp.data.manifest import Sample
from visionmlp.data.scanning import ShapeHWC, evenly_spaced
from visionmlp.images import UnreadableImage, decode
from visionmlp.images.image import ORDINARY
from visionmlp.images.preprocessing import SMALLEST_STD, Preprocessing, check_input_size, lacks_own_scale
from visionmlp.images.rendering import own_range

_IMAGES_FOR_STATISTICS = 5000
_IMAGES_FOR_DEPTH, _IMAGES_FOR_SCALE = 8, 128
_WILD = 16  # times the usual range, beyond either of its ends
_SIDE_STEP = 16


@dataclass(frozen=True)
class PreprocessingRequest:
    """What the model and the user ask for. What is None comes from `base`, or without one from the data."""

    max_side: int
    min_side: int = 1
    size: tuple[int, int] | None = None
    channels: int | None = None
    base: Preprocessing | None = None
    recipe: Recipe = field(default_factory=Recipe)  # for the other settings
    is_settled: bool = False  # A run that has weights keeps its `base`, whatever would be chosen today.
    # For the rest of a run or study that an earlier release began: a file's first page, each in its own range.
    reads_as_released: bool = False

    @classmethod
    def of(cls, recipe: Recipe, size_range: tuple[int, int], base: Preprocessing | None = None) -> Self:
        min_side, max_side = size_range
        if recipe.img_size:  # Before the data is read.
            check_input_size(recipe.img_size)
        for side in recipe.train_sizes:
            check_input_size((side, side))
        return cls(max_side, min_side, recipe.img_size, recipe.channels, base, recipe)


def choose_preprocessing(request: PreprocessingRequest, shapes: Sequence[ShapeHWC]) -> Preprocessing:
    """The preprocessing for images of these shapes. Without a base, its mean and std are yet to be measured."""
    base, recipe = request.base, request.recipe
    if base and request.is_settled:
        return base
    if not shapes:
        bands = (base and base.source_bands) or max(*recipe.bands, request.channels or 1, 1)
        shapes = [(request.min_side, request.min_side, bands)]
    layout = _channels_and_bands(request, [shape[2] for shape in shapes])
    channels = layout["channels"]
    if base is None:
        size = request.size or _size_for(request, shapes)
        chosen = Preprocessing(size, mean=(0.0,) * channels, std=(1.0,) * channels, **layout)
    elif channels == base.channels:
        chosen = replace(base, **layout)
    else:
        mean, std = (statistics.fmean(base.mean),) * channels, (statistics.fmean(base.std),) * channels
        chosen = replace(base, mean=mean, std=std, **layout)
    asked: dict[str, Any] = {"size": request.size, "resize": recipe.resize, "standardize": recipe.standardize}
    asked |= {"crop_fraction": recipe.crop_fraction, "high_depth": recipe.intensity}
    asked |= {"frame": recipe.frame or chosen.frame or 0, "refuses_negatives": False}
    if request.reads_as_released and not recipe.frame:
        chosen = replace(chosen, frame=None)
        del asked["frame"]
    if recipe.intensity:
        asked["scale"] = ()
    return replace(chosen, **{name: value for name, value in asked.items() if value is not None})


def _channels_and_bands(request: PreprocessingRequest, counts: Sequence[int]) -> dict[str, Any]:
    """By the number of bands that most pictures have. A picture with another number is then unreadable."""
    base, recipe = request.base, request.recipe
    found, bands, shown = statistics.mode(counts), recipe.bands, recipe.show_bands
    wanted = max(bands) if bands else request.channels
    if found in ORDINARY and wanted == found + 1:  # A file may hold one more, as opacity or beside red, green and blue.
        found += 1
    if base and base.source_bands == found and bands in ((), base.bands):
        bands, shown = base.bands, shown or base.show_bands
    source_bands = found if bands or shown or found not in ORDINARY else 0
    if source_bands:
        usual = len(bands) or found
    elif base and base.channels in ORDINARY:
        usual = base.channels
    else:
        usual = max(set(counts) & set(ORDINARY))
    channels = request.channels or usual
    # The bands of a sensor are measurements, which each picture's own range would make incomparable.
    rule = recipe.intensity or (OWN_RANGE if found in ORDINARY else AS_IS)
    # Weights that were trained on 8 bits keep them, where the channels allow it.
    floats = base.floats if base else rule != OWN_RANGE and not recipe.rand_augment
    floats |= channels not in ORDINARY
    if floats and recipe.rand_augment:
        raise UserError(
            f"RandAugment needs 8-bit grey or colour, and this model takes {channels} channels of floats. "
            f"Give {option('rand_augment', 0)}, or choose three with {option('bands')}."
        )
    layout = {"channels": channels, "floats": floats, "source_bands": source_bands, "bands": bands, "show_bands": shown}
    if floats and not (base and base.floats):
        layout["high_depth"] = rule
    return layout


def with_scale(preprocessing: Preprocessing, request: PreprocessingRequest, samples: Sequence[Sample]) -> Preprocessing:
    """With one scale for all deep images, if there are any: each picture's own range would erase their levels."""
    is_settled = request.is_settled or request.reads_as_released
    if is_settled or request.recipe.intensity or preprocessing.high_depth != OWN_RANGE:
        return preprocessing

    def deep_image(sample: Sample) -> tuple[float, float, Any] | None:
        with suppress(UnreadableImage):  # The scan names those.
            image = preprocessing.taken_from(decode(sample.image, frame=preprocessing.frame))
            if lacks_own_scale(image):
                if not image.stands_for_8_bits:
                    return *own_range(image), None
                if image.values.dtype.kind == "f":
                    return *own_range(image), image.stated_range
        return None

    # Evenly spaced images could all be of one class, where the classes take turns.
    rows = random.Random(0).sample(range(len(samples)), min(len(samples), _IMAGES_FOR_SCALE))
    chosen = [samples[row] for row in rows]
    if not any(in_threads(deep_image, chosen[:_IMAGES_FOR_DEPTH])):
        return replace(preprocessing, refuses_negatives=True)
    lows, highs, stated = zip(*filter(None, in_threads(deep_image, chosen)), strict=True)
    if all(stated):  # The source has found that all its arrays run from 0 to 1, or to 255.
        return replace(preprocessing, scale=max(stated), refuses_negatives=True)
    if preprocessing.standardize != "dataset":  # It erases the levels anyway.
        return replace(preprocessing, scale=())
    # Weights that were trained on 8 bits keep them.
    is_exact = not (request.base or request.recipe.rand_augment) and 2 * len(lows) > len(chosen)
    return replace(preprocessing, scale=_covering(lows, highs), floats=preprocessing.floats or is_exact)


def _covering(lows: Sequence[float], highs: Sequence[float]) -> tuple[float, ...]:
    """A range that holds those of the pictures, but for a few wild ones, such as an undeclared no-data value gives."""
    usual_low, usual_high = np.quantile(lows, 0.1, method="higher"), np.quantile(highs, 0.9, method="lower")
    reach = _WILD * (usual_high - usual_low) or math.inf
    low = min(one for one in lows if one >= usual_low - reach)
    high = max(one for one in highs if one <= usual_high + reach)
    if low == high:
        return ()
    # Round ends leave some room, and are mostly the same before and after the split, which saves a second scan.
    step = 2.0 ** math.floor(math.log2((high - low) / 4))
    return math.floor(low / step) * step, math.ceil(high / step) * step


def lacks_statistics(preprocessing: Preprocessing, base: Preprocessing | None) -> bool:
    """A model's mean and std carry over, unless its floats are now on another scale."""
    if base is None:
        return True
    scale = attrgetter("floats", "high_depth", "scale", "channels", "source_bands", "bands")
    return preprocessing.floats and scale(preprocessing) != scale(base)


def _size_for(request: PreprocessingRequest, shapes: Sequence[ShapeHWC]) -> tuple[int, int]:
    """The size that nine images in ten share, if it suits the model. Else a square near their median area."""
    usual, count = Counter(shape[:2] for shape in shapes).most_common(1)[0]
    is_shared = count >= 0.9 * len(shapes)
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
    if preprocessing.floats:
        return _with_moments(preprocessing, train, rows)
    stamps = [train.audited[row][0] for row in rows] if train.audited else [None]
    # Pixels in memory are counted at once, but streamed files would have to be decoded.
    key = f"levels {preprocessing.pixel_settings} {stamps}"
    if None in stamps:
        cache = None
    counts = np.array(remembered(cache, key, lambda: _count_levels(train, rows)))
    fractions, levels = counts / counts[0].sum(), np.arange(256) / 255
    mean = fractions @ levels
    std = np.sqrt((fractions * (levels - mean[:, None]) ** 2).sum(axis=1))
    # Rounded, so that the last digit does not depend on the machine.
    mean, std = mean.round(6), np.maximum(std, SMALLEST_STD).round(6)
    return replace(preprocessing, mean=tuple(mean.tolist()), std=tuple(std.tolist()))


def _with_moments(preprocessing: Preprocessing, train: ImageSet, rows: Sequence[int]) -> Preprocessing:
    means, variances = [], []
    for batch in train.batches(in_batches(rows, 16)):
        means.append(batch.mean(axis=(1, 2), dtype=np.float64))
        variances.append(batch.var(axis=(1, 2), dtype=np.float64))
    mean = np.concatenate(means).mean(axis=0)
    std = np.sqrt(np.concatenate(variances).mean(axis=0) + np.concatenate(means).var(axis=0))
    # A band that does not vary in training must not be amplified without limit where it does.
    std = np.where(std > 1e-6 * np.abs(mean), std, std.max() or 1)
    return replace(preprocessing, mean=_rounded(mean), std=_rounded(std))


def _rounded(values: np.ndarray) -> tuple[float, ...]:
    return tuple(float(f"{value:.7g}") for value in values)


def _count_levels(images: ImageSet, rows: Sequence[int]) -> list[list[int]]:
    """How often each channel has each level."""
    counts = np.zeros((images.preprocessing.channels, 256), np.int64)
    for batch in images.batches(in_batches(rows, 16)):
        counts += [np.bincount(batch[..., channel].ravel(), minlength=256) for channel in range(batch.shape[3])]
    return counts.tolist()
