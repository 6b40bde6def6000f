"""A column of typed values, from Parquet or JSON, as the text of a sheet's cells."""

from collections.abc import Sequence
from typing import Any

from visionmlp.data.sources.tables import value_text


def column_texts(values: Sequence[Any]) -> list[str]:
    """The items of a list are joined by `|`. A multi-hot row gives the positions of its ones."""
    is_multi_hot = _is_multi_hot([value for value in values if isinstance(value, list)])
    texts = []
    for value in values:
        if is_multi_hot and isinstance(value, list):
            value = [position for position, item in enumerate(value) if item]
        texts.append(value_text(value))
    return texts


def _is_multi_hot(rows: list[list[Any]]) -> bool:
    """Lists of class numbers differ in their length, or hold one number each, or numbers above 1."""
    lengths = set(map(len, rows))
    return len(lengths) == 1 and min(lengths) > 1 and all(item in (0, 1) for row in rows for item in row)
