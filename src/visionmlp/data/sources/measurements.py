"""One number an image."""

import math
import re

from visionmlp.core.errors import counted
from visionmlp.core.naming import option
from visionmlp.data.findings import Finding
from visionmlp.data.labels import labels_of, relabelled
from visionmlp.data.manifest import Manifest
from visionmlp.data.sources.tables import value_text

NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?", re.ASCII)
_MAY_BE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}", re.ASCII)
_LARGEST = 1e15  # Squares of errors are summed in float32.


def number_in(text: str) -> float | None:
    """With a decimal point or comma."""
    text = text.replace("−", "-")
    value = float(text.replace(",", ".")) if NUMBER.fullmatch(text) else math.nan
    return value if math.isfinite(value) else None


def ambiguous_comma(texts: list[str]) -> str | None:
    """One of the numbers, if the comma in all could mark thousands, or a point could beside a decimal comma."""
    with_comma = [text for text in texts if "," in text and number_in(text) is not None]
    if not with_comma:
        return None
    if all(map(_MAY_BE_THOUSANDS.fullmatch, with_comma)):
        return with_comma[0]
    return next((text for text in texts if "." in text and _MAY_BE_THOUSANDS.fullmatch(text.replace(".", ","))), None)


def read_measurements(manifest: Manifest) -> None:
    """Write every label as a plain number. An image with any other is named in a fatal finding."""
    numbers = {}
    for text in dict.fromkeys(labels_of(manifest.samples)):
        if (value := number_in(text)) is not None and abs(value) < _LARGEST:
            numbers[text] = value_text(value)
    if faulty := [f"{sample.id}: {sample.label!r}" for sample in manifest.samples if sample.label not in numbers]:
        summary = (
            f"Regression needs a plain number, without a unit, and {counted(len(faulty), 'image')} "
            f"{'has' if len(faulty) == 1 else 'have'} none. {option('label_column')} names another column, and "
            f"{option('skip_unlabelled', True)} leaves out words such as NA:"
        )
        manifest.findings.append(Finding(summary, faulty, fatal=True))
    if example := ambiguous_comma(list(numbers)):
        summary = f"The mark in the label {example!r} could be for decimals or thousands."
        advice = "Save the numbers with a point for decimals, and no mark for thousands."
        manifest.findings.append(Finding(f"{summary} {advice}", fatal=True))
    manifest.samples = relabelled([sample for sample in manifest.samples if sample.label in numbers], numbers)
    manifest.class_order = ()
