"""Coordinates and colours for the page's plots. The templates draw them, so that names are escaped like all text."""

import base64
import io
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from visionmlp.artifacts.scores import SetScores
from visionmlp.images.rendering import as_pillow
from visionmlp.tasks.classification.curves import ConfusionCell, ReliabilityBin

LARGEST_CONFUSION_TABLE = 12
_CONFUSIONS_LISTED = 10
_BLUE = np.array([23, 87, 140])
_MAP_CELLS = 250


class Cell(NamedTuple):
    images: int
    fraction: float  # of the row
    colour: str
    is_dark: bool


def points(xs: Sequence[float], ys: Sequence[float]) -> str:
    """For an SVG polyline in a square of side 200."""
    return " ".join(f"{200 * x:.1f},{200 * (1 - y):.1f}" for x, y in zip(xs, ys, strict=True))


def reliability_dots(bins: Sequence[ReliabilityBin]) -> list[tuple[float, float, float]]:
    """(x, y, radius). The area grows with the bin's images."""
    most = max(row.images for row in bins)
    return [(200 * r.stated, 200 * (1 - r.observed), 1.5 + 5.5 * math.sqrt(r.images / most)) for r in bins]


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


def data_url(pixels: np.ndarray, longest_side: int = _MAP_CELLS) -> str:
    """uint8 (H, W, 1 or 3) as a PNG inside a URL."""
    image = as_pillow(pixels)
    image.thumbnail((longest_side, longest_side))
    encoded = io.BytesIO()
    image.save(encoded, "PNG")
    return "data:image/png;base64," + base64.b64encode(encoded.getvalue()).decode()
