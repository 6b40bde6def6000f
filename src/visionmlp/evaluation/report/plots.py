"""The report's plots as coordinates and colours. The templates draw them, so that names are escaped like all text."""

import math
import string
import textwrap
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import repeat
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from visionmlp.artifacts.scores import SetScores
from visionmlp.core.terminal import printable
from visionmlp.evaluation.report.tables import Group, Table
from visionmlp.evaluation.report.wording import value_text
from visionmlp.images.rendering import data_url
from visionmlp.tasks import METRICS, Task
from visionmlp.tasks.classification.curves import ConfusionCell

LARGEST_CONFUSION_TABLE = 12
_CONFUSIONS_LISTED = 10
_BLUE = np.array([23, 87, 140])
_MAP_CELLS = 250
_DOT, _POINT = 4.5, 1.8  # the radii of a curve's operating point, and of one image
_DIAGONAL = [([0, 1], [0, 1])]
_SIDE = 200
_LONGEST_AXIS_NAME = 24
_ROWS_ON_A_PAGE = 20
_LETTERS_ACROSS = 44  # of a phone's screen, in the headings of a table
_ROUND_STEPS = (1, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 10)

Line = tuple[Sequence[float], Sequence[float]]


@dataclass(frozen=True)
class Plot:
    name: str  # for its file
    title: str
    across: str
    up: str
    note: str
    line: Line
    guides: Sequence[Line]  # dashed
    dots: Sequence[tuple[float, float, float]] = ()  # x, y and radius
    corner: str = ""
    across_ends: tuple[float, float] = (0.0, 1.0)
    up_ends: tuple[float, float] = (0.0, 1.0)
    is_scatter: bool = False  # Its dots overlap, so they are translucent.

    def x(self, value: float) -> float:
        left, right = self.across_ends
        return round(_SIDE * (value - left) / (right - left), 1)

    def y(self, value: float) -> float:
        lowest, highest = self.up_ends
        # What lies far below the square is cut off anyway.
        return round(_SIDE * min((highest - value) / (highest - lowest), 3), 1)

    def points(self, line: Line) -> str:
        return " ".join(f"{self.x(x)},{self.y(y)}" for x, y in zip(*line, strict=True))

    @property
    def ticks(self) -> list[tuple[str, str]]:
        """The labels across and up, at five equal steps."""
        return [(_tick(self.across_ends, step), _tick(self.up_ends, step)) for step in range(5)]


def _tick(ends: tuple[float, float], step: int) -> str:
    value = (ends[0] * (4 - step) + ends[1] * step) / 4
    if abs(value) <= 1e-9 * (ends[1] - ends[0]):  # It is 0 but for rounding.
        return "0"
    return f"{value:.6g}".replace("-", "−")


def round_step(least: float) -> float:
    """The smallest round number that is at least this."""
    if least <= 0:
        return 1.0
    unit = 10.0 ** math.floor(math.log10(least))
    return unit * next(step for step in _ROUND_STEPS if step * unit >= least * (1 - 1e-12))


def plots_of(one: SetScores, task: Task) -> Iterator[Plot]:
    """A plot for each curve that the set's scores hold."""
    if one.agreement:
        yield from _agreement_plots(one, task.classes[0], one.agreement.labels, one.agreement.predictions)
    roc_dots, precision_dots, prevalence = [], [], None
    if task.has_two_sides:
        sensitivity, specificity = one.metrics["sensitivity"].value, one.metrics["specificity"].value
        ppv, prevalence = one.metrics["ppv"].value, one.metrics["prevalence"].value
        if sensitivity is not None and specificity is not None:
            roc_dots.append((1 - specificity, sensitivity, _DOT))
        if sensitivity is not None and ppv is not None:
            precision_dots.append((sensitivity, ppv, _DOT))
    if one.roc:
        yield Plot(
            "roc",
            "ROC curve",
            "1 − specificity",
            "Sensitivity",
            f"{task.words.roc} The dashed line is chance.",
            (one.roc.false_positive_rate, one.roc.true_positive_rate),
            _DIAGONAL,
            roc_dots,
            f"AUROC {value_text('auroc', one.metrics['auroc'])}",
        )
    if one.precision_recall and prevalence is not None:
        yield Plot(
            "precision-recall",
            "Precision-recall curve",
            "Sensitivity (recall)",
            "PPV (precision)",
            "The dashed line is chance, which is the prevalence. The curve holds at this prevalence only.",
            (one.precision_recall.recall, one.precision_recall.precision),
            [([0, 1], [prevalence] * 2)],
            precision_dots,
            f"Average precision {value_text('average_precision', one.metrics['average_precision'])}",
        )
    bins = one.reliability
    if bins:
        most = max(own.images for own in bins)
        dots = [(own.stated, own.observed, round(1.5 + 5.5 * math.sqrt(own.images / most), 1)) for own in bins]
        stated, observed, _ = zip(*dots, strict=True)
        note = "On the dashed line, probabilities mean what they say. Larger dots hold more images."
        yield Plot(
            "calibration", "Calibration", *task.words.reliability_axes, note, (stated, observed), _DIAGONAL, dots
        )
    curve = one.decision_curve
    if curve and prevalence:
        # Three equal steps above 0, to a round number just over the largest possible benefit, and one below.
        unit = 10 ** math.floor(math.log10(prevalence / 3)) / 2
        step = math.ceil(prevalence / 3 / unit) * unit
        yield Plot(
            "decision",
            "Decision curve",
            "Threshold probability",
            "Net benefit",
            "Acting on the probabilities helps where the curve lies above both 0 (act on none) and the dashed line "
            "(act on all).",
            (curve.threshold, curve.net_benefit),
            [(curve.threshold, curve.net_benefit_of_all)],
            up_ends=(-step, 3 * step),
        )


def _agreement_plots(one: SetScores, name: str, labels: list[float], predictions: list[float]) -> Iterator[Plot]:
    name = printable(name)  # XML has no way to write a control character.
    if len(name) > _LONGEST_AXIS_NAME:
        name = name[: _LONGEST_AXIS_NAME - 1] + "…"
    some = ""
    if len(labels) < one.count:
        some = f" {len(labels):,} of the images are shown."
    ends = _round_ends([*labels, *predictions])
    yield Plot(
        "scatter",
        "Prediction and label",
        f"{name}: labelled",
        f"{name}: predicted",
        f"On the dashed line, the two are equal.{some}",
        ([], []),
        [(ends, ends)],
        list(zip(labels, predictions, repeat(_POINT))),
        f"R² {value_text('r2', one.metrics['r2'])}",
        across_ends=ends,
        up_ends=ends,
        is_scatter=True,
    )
    means, errors = (np.add(labels, predictions) / 2).tolist(), np.subtract(predictions, labels).tolist()
    bias = one.metrics["bias"].value or 0.0
    across, furthest, limits = _round_ends(means), max(map(abs, errors)), []
    for limit in (one.metrics["lower_limit"].value, one.metrics["upper_limit"].value):
        if limit is not None:
            limits.append((across, [limit] * 2))
            furthest = max(furthest, abs(limit))
    furthest = 2 * round_step(furthest / 2)
    yield Plot(
        "bland-altman",
        "Bland-Altman plot",
        f"{name}: mean of the two",
        f"{name}: predicted − labelled",
        f"The blue line is the bias, and the dashed lines are the limits of agreement.{some}",
        (across, [bias] * 2),
        limits,
        list(zip(means, errors, repeat(_POINT))),
        across_ends=across,
        up_ends=(-furthest, furthest),
        is_scatter=True,
    )


def _round_ends(values: Sequence[float]) -> tuple[float, float]:
    """Four round steps that hold all the values."""
    lowest, highest = min(values), max(values)
    step = round_step((highest - lowest) / 4)
    while math.floor(lowest / step) * step + 4 * step < highest:
        step = round_step(1.1 * step)
    start = math.floor(lowest / step) * step
    return start, start + 4 * step


@dataclass(frozen=True)
class Forest:
    """One metric of a table, as a dot and its interval for each row. The page and the saved figure both draw this."""

    metric: str
    title: str
    groups: Sequence[Group]
    ends: tuple[float, float]

    def at(self, value: float) -> float:
        """In percent of the axis."""
        return round(100 * (value - self.ends[0]) / (self.ends[1] - self.ends[0]), 2)

    @property
    def ticks(self) -> list[str]:
        scale = 100 if METRICS[self.metric].is_percentage else 1
        return [_tick((scale * self.ends[0], scale * self.ends[1]), step) for step in range(5)]

    def pieces(self) -> list[list[Group]]:
        """Each fits a printed page, and has the axis below it."""
        pieces: list[list[Group]] = []
        room = 0
        for group in self.groups:
            for start in range(0, len(group.rows), _ROWS_ON_A_PAGE):
                rows = group.rows[start : start + _ROWS_ON_A_PAGE]
                if len(rows) > room:
                    pieces.append([])
                    room = _ROWS_ON_A_PAGE
                pieces[-1].append(group._replace(rows=rows))
                room -= len(rows) + 1
        return pieces


def forest_of(table: Table) -> Forest | None:
    """Of the first metric. Where no row has that, as a reader's decisions have no AUROC, of the last that any has."""
    for name in (table.metrics[0], *reversed(table.metrics)):
        values = table.values(name)
        if not values:
            continue
        ends = (-1.0, 1.0) if min(values) < 0 else (0.0, 1.0)
        if METRICS[name].has_units or min(values) < -1:
            ends = _round_ends([0, *values])
        return Forest(name, table.heading(name), table.groups, ends)
    return None


def lines_of(text: str, room: float) -> list[str]:
    """A whole name in lines of that many pixels, at a font size of 10. SVG does not wrap text itself."""
    text, width = printable(text), 0.0
    for letter in text:
        if letter in "MWmw@%" or unicodedata.east_asian_width(letter) in "WF":
            width += 10.5
        else:
            width += 7.5 if letter.isupper() else 6
    return textwrap.wrap(text, max(1, int(room * len(text) / (width or 1)))) or [""]


def confusion_headings(classes: Sequence[str]) -> tuple[list[str], list[str]]:
    """Those of the rows and of the columns. Where names would be cut in pieces, the columns get letters."""
    longest_word = max(len(word) for name in classes for word in name.split(" "))
    if longest_word * len(classes) <= _LETTERS_ACROSS and max(map(len, classes)) <= _LETTERS_ACROSS:
        return list(classes), list(classes)
    letters = [f"({letter})" for letter in string.ascii_uppercase[: len(classes)]]
    return [f"{letter} {name}" for letter, name in zip(letters, classes, strict=True)], letters


class Cell(NamedTuple):
    images: int
    colour: str  # by the fraction of the row
    is_dark: bool


def _confusion(one: SetScores, classes: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """The counts, and their fractions of each row."""
    index = {name: position for position, name in enumerate(classes)}
    counts = np.zeros((len(classes), len(classes)), np.int32)
    for cell in one.confusion:
        counts[index[cell.label], index[cell.prediction]] = cell.images
    return counts, counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)


def _shade(fraction: np.ndarray) -> np.ndarray:
    return np.rint(255 + fraction[..., None] * (_BLUE - 255)).astype(np.uint8)


def confusion_table(one: SetScores, classes: Sequence[str]) -> Iterator[list[Cell]]:
    for counts, fractions in zip(*_confusion(one, classes), strict=True):
        colours = ["#" + shade.tobytes().hex() for shade in _shade(fractions)]
        yield list(map(Cell, counts, colours, fractions > 0.66))


def confusion_map(one: SetScores, classes: Sequence[str]) -> str:
    """A picture of the table. Where classes outnumber its cells, a cell shows the largest fraction that it covers."""
    _, fractions = _confusion(one, classes)
    starts = np.arange(0, len(classes), math.ceil(len(classes) / _MAP_CELLS))
    fractions = np.maximum.reduceat(np.maximum.reduceat(fractions, starts, axis=0), starts, axis=1)
    return data_url(_shade(np.sqrt(fractions)), _MAP_CELLS, "png")


def commonest_confusions(one: SetScores) -> list[ConfusionCell]:
    wrong = [cell for cell in one.confusion if cell.label != cell.prediction]
    return sorted(wrong, key=attrgetter("images"), reverse=True)[:_CONFUSIONS_LISTED]
