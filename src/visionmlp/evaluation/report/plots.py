"""The cells and colours of a confusion table, and pictures for the page."""

import base64
import io
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from visionmlp.artifacts.scores import SetScores
from visionmlp.evaluation.report.square import round_step
from visionmlp.evaluation.report.tables import Group
from visionmlp.images.rendering import as_pillow
from visionmlp.tasks import METRICS
from visionmlp.tasks.classification.curves import ConfusionCell

LARGEST_CONFUSION_TABLE = 12
_CONFUSIONS_LISTED = 10
_BLUE = np.array([23, 87, 140])
_MAP_CELLS = 250


class Cell(NamedTuple):
    images: int
    fraction: float  # of the row
    colour: str
    is_dark: bool


def along(score: float, end: float, length: float) -> float:
    """Where a score lies on an axis from 0 to `end`. A kappa below 0 stays at its start."""
    return round(length * max(score, 0) / end, 2)


def axis_end(groups: Sequence[Group], metric: str) -> float:
    if not METRICS[metric].has_units:
        return 1
    scores = [row.metrics[metric] for group in groups for row in group.rows]
    return 4 * round_step(max(score.high or score.value or 0 for score in scores) / 4)


def _counts(one: SetScores, classes: Sequence[str]) -> np.ndarray:
    index = {name: position for position, name in enumerate(classes)}
    counts = np.zeros((len(classes), len(classes)), np.int32)
    for cell in one.confusion:
        counts[index[cell.label], index[cell.prediction]] = cell.images
    return counts


def _shade(fraction: Any) -> np.ndarray:
    return np.rint(255 + np.asarray(fraction)[..., None] * (_BLUE - 255)).astype(np.uint8)


def confusion_table(one: SetScores, classes: Sequence[str]) -> list[list[Cell]]:
    def cell(images: int, fraction: float) -> Cell:
        return Cell(images, fraction, "#" + _shade(fraction).tobytes().hex(), fraction > 0.66)

    return [[cell(int(images), images / max(row.sum(), 1)) for images in row] for row in _counts(one, classes)]


def confusion_map(one: SetScores, classes: Sequence[str]) -> str:
    """A picture of the table. Where classes outnumber its cells, a cell shows the largest fraction that it covers."""
    counts = _counts(one, classes)
    fractions = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    starts = np.arange(0, len(classes), math.ceil(len(classes) / _MAP_CELLS))
    fractions = np.maximum.reduceat(np.maximum.reduceat(fractions, starts, axis=0), starts, axis=1)
    return data_url(_shade(np.sqrt(fractions)))


def commonest_confusions(one: SetScores) -> list[ConfusionCell]:
    wrong = [cell for cell in one.confusion if cell.label != cell.prediction]
    return sorted(wrong, key=lambda cell: -cell.images)[:_CONFUSIONS_LISTED]


def data_url(pixels: np.ndarray, longest_side: int = _MAP_CELLS, kind: str = "png") -> str:
    """uint8 (H, W, 1 or 3) as a picture inside a URL."""
    image = as_pillow(pixels)
    image.thumbnail((longest_side, longest_side))
    encoded = io.BytesIO()
    image.save(encoded, kind, quality=92)
    return f"data:image/{kind};base64," + base64.b64encode(encoded.getvalue()).decode()
