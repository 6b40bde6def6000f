"""ImageNet-ReaL (Beyer et al., 2020): a prediction is right if it is any of the image's reassessed labels."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from visionmlp.core.errors import UserError
from visionmlp.core.naming import option

_VALIDATION_IMAGE = re.compile(r"ILSVRC2012_val_(\d{8})[^/\\]*$", re.IGNORECASE)


def read_real_labels(path: Path, class_count: int) -> list[list[int]]:
    """Entry i holds the class indices of ILSVRC2012_val_{i + 1}."""
    try:
        labels = json.loads(path.read_bytes())
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    except ValueError as error:
        raise UserError(f"{path} is not valid JSON ({error}). Give ImageNet-ReaL's real.json.") from error
    if not isinstance(labels, list) or not all(
        isinstance(own, list) and all(type(index) is int and index >= 0 for index in own) for own in labels
    ):
        raise UserError(f"{path} is not ImageNet-ReaL's real.json, which holds a list of class indices for each image.")
    if (largest := max((index for own in labels for index in own), default=0)) >= class_count:
        raise UserError(f"{path} names class {largest}, and the model has {class_count} classes. It needs ImageNet's.")
    return labels


def match_real_labels(ids: Sequence[str], labels: list[list[int]]) -> list[list[int]] | None:
    """Each image's labels, or None for a set that has none of ImageNet's validation images."""
    numbers = [int(match[1]) if (match := _VALIDATION_IMAGE.search(name)) else None for name in ids]
    for name, number in zip(ids, numbers, strict=True):
        if number is not None and not 1 <= number <= len(labels):
            setting = option("real_labels")
            raise UserError(f"{setting} has {len(labels)} entries, and none for {name}. Give the whole real.json.")
    return [labels[number - 1] if number else [] for number in numbers] if any(numbers) else None


def real_hits(labels: Sequence[list[int]], probabilities: np.ndarray) -> np.ndarray:
    """NaN for an image without a label: the benchmark leaves those out."""
    best = probabilities.argmax(axis=1).tolist()
    return np.array([index in own if own else np.nan for index, own in zip(best, labels, strict=True)], np.float64)
