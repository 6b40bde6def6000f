"""The columns that every CSV of predictions starts with."""

from collections.abc import Sequence

import numpy as np

_DECIMALS = 10


def prediction_header(classes: Sequence[str]) -> list[object]:
    return ["id", "prediction", *(f"p_{name}" for name in classes)]


def prediction_row(name: str, prediction: str, probabilities: Sequence[float] | np.ndarray) -> list[object]:
    return [name, prediction, *np.round(probabilities, _DECIMALS).tolist()]
