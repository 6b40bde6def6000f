"""The picture that `explain` writes for one image."""

import io
import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from visionmlp.core.fonts import plotting_texts

_INCHES_A_PANEL = 2.1


class Explanation(NamedTuple):
    model: str
    prediction: str
    target: str  # the class of the heat map
    probability: float  # of the target
    pixels: np.ndarray
    heat: np.ndarray
    stages: dict[str, np.ndarray]


def draw_explanations(title: str, rows: Sequence[Explanation]) -> bytes:
    """A PNG: in each row the image, the heat map over it, and the stages."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    columns = 2 + max(len(row.stages) for row in rows)
    size = (_INCHES_A_PANEL * columns + 0.4, (_INCHES_A_PANEL + 0.4) * len(rows) + 0.3)
    encoded = io.BytesIO()
    texts = [title]
    for row in rows:
        texts += [row.model, row.prediction, row.target]
    with plotting_texts(texts), rc_context({"font.size": 8}):
        figure = Figure(figsize=size, layout="constrained")
        figure.suptitle(_printable(title[-20 * columns :]))
        for axes, row in zip(figure.subplots(len(rows), columns, squeeze=False), rows, strict=True):
            _draw_row(axes, row)
        figure.savefig(encoded, format="png", dpi=120)
    return encoded.getvalue()


def _draw_row(axes: Sequence[Any], row: Explanation) -> None:
    height, width, channels = row.pixels.shape
    extent = (0, width, height, 0)
    colour = np.repeat(row.pixels, 3 // channels, axis=2)
    axes[0].imshow(colour, extent=extent)
    axes[0].set_title(_label(f"Predicted: {row.prediction}"))
    axes[0].set_ylabel(_label(row.model), fontsize=10)
    axes[1].imshow(colour.mean(axis=2), cmap="gray", vmin=0, vmax=255, extent=extent)
    axes[1].imshow(row.heat, cmap="inferno", vmin=0, vmax=1, alpha=0.55, extent=extent, interpolation="bilinear")
    axes[1].set_title(_label(f"{'Evidence' if row.heat.any() else 'No evidence'} for {row.target}", row.probability))
    for panel, (name, values) in zip(axes[2:], row.stages.items(), strict=False):
        panel.imshow(values, cmap="viridis", extent=extent, interpolation="nearest")
        panel.set_title(f"{name}, {values.shape[0]}×{values.shape[1]}")
    for position, panel in enumerate(axes):
        panel.set(xticks=[], yticks=[], frame_on=False, visible=position < 2 + len(row.stages))


def _label(text: str, probability: float | None = None) -> str:
    text = _printable(text if len(text) <= 45 else text[:44] + "…")
    return textwrap.fill(text if probability is None else f"{text} ({probability:.0%})", 28)


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else "?" for character in text)
