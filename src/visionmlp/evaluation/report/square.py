"""A plot as coordinates in a square. The templates draw it, so that names are escaped like all text."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

_SIDE = 200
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
    return f"{value if abs(value) > 1e-9 * (ends[1] - ends[0]) else 0:.6g}".replace("-", "−")


def round_step(least: float) -> float:
    """The smallest round number that is at least this."""
    if least <= 0:
        return 1.0
    unit = 10.0 ** math.floor(math.log10(least))
    return unit * next(step for step in _ROUND_STEPS if step * unit >= least * (1 - 1e-12))
