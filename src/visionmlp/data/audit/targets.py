"""What is wrong with the labels of a split data set, for each task."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from visionmlp.core.errors import listed
from visionmlp.core.naming import option
from visionmlp.data.findings import Finding
from visionmlp.data.labels import labels_of
from visionmlp.data.manifest import SPLITS, Sample
from visionmlp.tasks import MultiLabel, Regression, Task

_SPLIT_WORDS = {"val": "validation", "test": "test"}


def check_targets(source: str, samples: Sequence[Sample], splits: Sequence[str], task: Task) -> Iterator[Finding]:
    labels: dict[str, list[str]] = {split: [] for split in SPLITS}
    for split, label in zip(splits, labels_of(samples), strict=True):
        if split in labels:
            labels[split].append(label)
    if not any(labels.values()):
        yield Finding(f"{source} has no readable image.", fatal=True)
    elif fault := _too_little_variety(source, labels["train"], task):
        yield Finding(fault, fatal=True)
    elif not labels["train"]:
        yield Finding(f"{source} has no training images: all are marked for validation or test.", fatal=True)
    elif fault := _class_outside_training(labels["train"], task):
        yield Finding(fault, fatal=True)
    elif not labels["val"]:
        summary = f"{source} is too small to set a validation split aside."
        yield Finding(f"{summary} Some class needs two different pictures, from different patients.", fatal=True)
    else:
        if not labels["test"]:
            summary = f"{source} has no test split."
            yield Finding(f"{summary} Its validation split selects the model, so scores on it flatter.")
        if isinstance(task, MultiLabel):
            yield from _check_labels(task.targets(labels["train"]), task.classes)
        for split, name in _SPLIT_WORDS.items():
            if labels[split] and (lacking := _lacking(labels[split], task)):
                yield Finding(f"The {name} split has no image of {listed(lacking)}.")


def _lacking(labels: Sequence[str], task: Task) -> list[str]:
    if isinstance(task, Regression):
        return []
    if isinstance(task, MultiLabel):
        counts = dict(zip(task.classes, (task.targets(labels) == 1).sum(axis=0), strict=True))
    else:
        counts = Counter(labels)
    return [name for name in task.classes if not counts[name]]


def _too_little_variety(source: str, training: Sequence[str], task: Task) -> str | None:
    if isinstance(task, Regression):
        return f"Every training image of {source} has the label {training[0]}." if len(set(training)) == 1 else None
    if isinstance(task, MultiLabel):
        return None if task.classes else f"No image of {source} has any label."
    if len(task.classes) == 1:
        return (
            f"{source} has only one class, {task.classes[0]!r}, and training needs at least two. "
            "Give the folder that holds all class folders, or the label sheet."
        )
    return None


def _class_outside_training(training: Sequence[str], task: Task) -> str | None:
    if isinstance(task, MultiLabel) or not (lacking := _lacking(training, task)):
        return None
    return (
        f"The training split has no image of {listed(lacking)}, which other splits have. "
        f"Add some, or rename the label with {option('label_map', {'FROM': 'TO'})}."
    )


def _check_labels(targets: np.ndarray, classes: Sequence[str]) -> Iterator[Finding]:
    """A long list of findings always has some that are too rare to learn, so those are only reported."""
    if never := [name for name, own in zip(classes, targets.T, strict=True) if not (own == 1).any()]:
        summary = f"The training split has no image of {listed(never)}, so the model cannot learn that."
        yield Finding(summary, fatal=len(never) == len(classes))
    if always := [name for name, own in zip(classes, targets.T, strict=True) if (own == 1).any() and 0 not in own]:
        summary = (
            f"No training image is known to be without {listed(always)}, so the model will predict that for all. "
            "A blank cell counts as unknown: if it means absent, write 0 there."
        )
        yield Finding(summary, fatal=len(never) + len(always) == len(classes))
