"""`predict --tile`: an answer for each square of an image that is far larger than those of training."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np

from visionmlp.core import limits
from visionmlp.core.errors import UserError
from visionmlp.core.naming import option
from visionmlp.core.terminal import log, progress
from visionmlp.data import Sample
from visionmlp.data.image_set import in_batches
from visionmlp.images import Image, Preprocessing, UnreadableImage
from visionmlp.images.image import with_bands
from visionmlp.images.scenes import Scene, open_scene
from visionmlp.inference.classifier import Classifier, Input, Prediction, Skipped
from visionmlp.inference.maps import Map, check_map_file

_COLUMNS = ("x", "y", "no_data")
# The model would take the missing part for black ground, so a tile that is mostly missing gets no answer.
_MOST_NO_DATA = 0.5


def tile_cells(classifier: Classifier, sample: Sample) -> dict[str, object]:
    """The further columns of an image's tiles: their own, yet to be filled, and then its sheet's."""
    return dict.fromkeys(_COLUMNS) | classifier.further_cells(sample, _COLUMNS)


def predict_tiles(
    classifier: Classifier,
    samples: Sequence[Sample],
    side: int,
    map_file: Path | None,
    batch_size: int | None,
    skipped: Skipped,
) -> Iterator[Prediction]:
    """Row by row from the top left. With `skipped`, that is told of an unreadable image, and the rest go on."""
    if map_file:
        if len(samples) != 1:
            raise UserError(f"{option('map')} shows one image, and {len(samples):,} were given. Give them one by one.")
        check_map_file(map_file)
    for sample in samples:
        try:
            with open_scene(sample.image, classifier.preprocessing.frame) as scene:
                yield from _of_scene(classifier, sample, scene, side, batch_size, map_file)
        except UnreadableImage as error:
            if skipped is None or len(samples) == 1:
                raise
            log.warning(str(error))
            skipped((sample.id, str(error)))


def _of_scene(
    classifier: Classifier, sample: Sample, scene: Scene, side: int, batch_size: int | None, map_file: Path | None
) -> Iterator[Prediction]:
    corners = _corners(scene, side)
    answers = Map(scene, side, classifier.classes) if map_file else None
    cells = tile_cells(classifier, sample)
    no_answer = Prediction(sample.id, None, dict.fromkeys(classifier.task.probability_classes, math.nan))
    with progress(sample.id, len(corners)) as show:
        for batch in in_batches(range(len(corners)), batch_size or classifier.default_batch_size):
            inputs: dict[int, Input] = {}
            no_data = {}
            for number in batch:
                y, x = corners[number]
                tile = scene.window(slice(y, y + side), slice(x, x + side))
                no_data[number] = _fraction_without_data(tile, classifier.preprocessing, bool(scene.georeference))
                if no_data[number] <= _MOST_NO_DATA:
                    inputs[number] = classifier.input_of(tile)
            predictions = classifier.predict_inputs([sample.id] * len(inputs), list(inputs.values()))
            for number in batch:
                y, x = corners[number]
                prediction = next(predictions) if number in inputs else no_answer
                if answers and prediction.prediction is not None:
                    pixels = classifier.parts[0].preprocessing.for_eye(inputs[number].pixels[0])
                    answers.add(x, y, prediction.prediction, pixels)
                yield replace(prediction, further=cells | {"x": x, "y": y, "no_data": round(no_data[number], 4)})
            show(batch[-1] + 1)
    if answers and map_file:
        answers.write(map_file)


def _corners(scene: Scene, side: int) -> list[tuple[int, int]]:
    """Each tile's top and left. The last of a row or column is moved back to lie within the image, so none is cut."""
    size = f"{scene.width:,} × {scene.height:,} pixels"
    if side > min(scene.height, scene.width):
        raise UnreadableImage(f"it has {size}, and {option('tile', side)} is larger; give a smaller tile", scene.name)
    tops = [*range(0, scene.height - side, side), scene.height - side]
    lefts = [*range(0, scene.width - side, side), scene.width - side]
    if len(tops) * len(lefts) > limits.MAX_SHEET_ROWS:
        cause = f"its {size} make over {limits.MAX_SHEET_ROWS:,} tiles, which is the limit; give a larger tile"
        raise UnreadableImage(cause, scene.name)
    return list(product(tops, lefts))


def _fraction_without_data(tile: Image, preprocessing: Preprocessing, is_georeferenced: bool) -> float:
    """Of the pixels that are transparent, or in all of the model's bands NaN or declared to be no data."""
    tile = with_bands(tile, preprocessing.source_bands, ())
    bands = [number - 1 for number in preprocessing.bands] or slice(None)
    values = tile.values[..., bands]
    # One flat colour, such as the white around a section, shows nothing.
    if (values[0] == values[0, 0]).all() and (values == values[0]).all():
        return 1.0
    is_missing = np.zeros(values.shape[:2], bool)
    if values.dtype.kind == "f" or tile.missing is not None:
        by_band = ~np.isfinite(values)
        if tile.missing is not None:
            by_band |= tile.missing[..., bands]
        is_missing = by_band.all(axis=2)
    # Many satellite products do not declare the zeros around a swath. Elsewhere, black may be a true background.
    if is_georeferenced and tile.missing is None:
        is_missing |= ~values.any(axis=2)
    if tile.opacity is not None:
        is_missing |= tile.opacity == 0
    return float(is_missing.mean())
