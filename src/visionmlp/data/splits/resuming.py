"""A run keeps the split that it began with, whatever a draw would give today."""

from collections.abc import Sequence

from visionmlp.config.data import SplitOptions
from visionmlp.data.manifest import Sample
from visionmlp.data.splits.drawing import settled_splits
from visionmlp.data.splits.record import EXCLUDED, SplitRecord


def stored_splits(samples: Sequence[Sample], stored: SplitRecord, options: SplitOptions) -> list[str]:
    """Each sample's split. One that is new, or that the source now marks otherwise, gets what shows as a change."""
    before = {row.id: row.split for row in stored.rows}
    splits = []
    for sample, given in zip(samples, settled_splits(samples, options), strict=True):
        was = before.get(sample.id)
        if was == EXCLUDED:
            splits.append("unused")
        elif was and (given is None or (given, was) == ("train", "val")):
            splits.append(was)
        else:
            splits.append(given or "train")
    return splits
