"""From a source to its training, validation and test images."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from visionmlp.config.data import SplitOptions
from visionmlp.config.recipe import Recipe
from visionmlp.core.distributed import ALONE, Distributed
from visionmlp.core.findings import Finding, announce, stop_if_fatal
from visionmlp.core.intensity import OWN_RANGE
from visionmlp.core.naming import option
from visionmlp.core.terminal import log
from visionmlp.data.audit.auditing import ScanCache, audit_source
from visionmlp.data.choosing_preprocessing import PreprocessingRequest, lacks_statistics, with_statistics
from visionmlp.data.image_set import ImageSet
from visionmlp.data.sources.source import Source
from visionmlp.data.splits.record import SplitRecord
from visionmlp.images import Preprocessing
from visionmlp.tasks import Task, task_for

_CHANGES_SHOWN = 10


@dataclass(frozen=True, repr=False)
class Folds:
    """The training and validation images together, in the source's order, and each one's fold from 1 up."""

    images: ImageSet
    numbers: np.ndarray
    scored: np.ndarray | slice = field(default_factory=lambda: slice(None))  # the rows that calibrate the model

    @property
    def count(self) -> int:
        return int(self.numbers.max())

    @property
    def ids(self) -> list[str]:
        return [sample.id for sample in self.images.samples]

    def __iter__(self) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Each fold's number, the rows to train on, and its own."""
        for number in range(1, self.count + 1):
            yield number, np.flatnonzero(self.numbers != number), np.flatnonzero(self.numbers == number)


@dataclass(frozen=True, repr=False)
class TrainingData:
    task: Task
    preprocessing: Preprocessing
    train: ImageSet
    val: ImageSet
    test: ImageSet | None
    record: SplitRecord
    folds: Folds | None = None
    divides_near_copies: bool = False  # between the test split and the others

    def normalised_by(self, preprocessing: Preprocessing) -> "TrainingData":
        """The same pixels, under another mean and std."""
        splits = {"train": self.train, "val": self.val, "test": self.test}
        changed: dict[str, Any] = {
            name: replace(images, preprocessing=preprocessing) for name, images in splits.items() if images
        }
        return replace(self, preprocessing=preprocessing, **changed)


def prepare_training(
    source: Source,
    splitting: SplitOptions,
    request: PreprocessingRequest,
    recipe: Recipe,
    cache: ScanCache | None = None,
    *,
    first_guess: Preprocessing | None = None,
    stored: SplitRecord | None = None,
    sibling: SplitRecord | None = None,
    folds: int | None = None,
    distributed: Distributed = ALONE,
) -> TrainingData:
    """Several `distributed` share the audit. They call this inside `failing_together`."""
    stop_if_fatal(source.manifest.findings)
    if source.manifest.reading:
        log.info(f"{source.name}: {source.manifest.reading}")
    audit = audit_source(
        source,
        splitting,
        request,
        first_guess=first_guess,
        crops=recipe,
        stored=stored,
        sibling=sibling,
        cache=cache,
        distributed=distributed,
    )
    if stored and any(finding.fatal for finding in audit.findings):  # Such as a split that has lost all its images.
        changes = audit.record.changes_since(stored)
        if changes:
            summary = "The data has changed since its split was drawn. Restore it, or start a new run:"
            stop_if_fatal([Finding(summary, changes[:_CHANGES_SHOWN], fatal=True), *audit.findings])
    announce(audit.findings)

    task = task_for(audit.classes, recipe.positive_class, None, source.options.class_order, audit.task.name)
    task = task.selecting_by(recipe.select_by)
    preprocessing = audit.preprocessing
    if recipe.rand_augment and preprocessing.high_depth != OWN_RANGE:
        log.warning(f"RandAugment needs 8 bits, so {option('intensity')} gives 256 levels, and not the exact values.")
    if preprocessing.scale:
        low, high = preprocessing.scale
        log.info(f"All pictures share one scale, from {low:g} to {high:g}. {option('intensity')} sets another.")
    if preprocessing.source_bands:
        log.info(f"The model takes {len(preprocessing.bands) or 'all'} of {preprocessing.source_bands} bands.")
    uncropped_side = recipe.uncropped_side(preprocessing.size)
    train = audit.scan.image_set(audit.rows_of("train"), task, preprocessing, uncropped_side)
    task = task.fitted_to(train.labels)
    if lacks_statistics(preprocessing, request.base):
        preprocessing = with_statistics(preprocessing, train, audit.scan.audit_cache)
    val = audit.scan.image_set(audit.rows_of("val"), task, preprocessing)
    test = audit.scan.image_set(audit.rows_of("test"), task, preprocessing)
    drawn = None
    if folds:
        pooled = audit.scan.image_set(audit.rows_of("train", "val"), task, preprocessing, uncropped_side)
        drawn = Folds(pooled, np.array(audit.folds(folds, splitting.split_seed)))
    train = replace(train, preprocessing=preprocessing)
    return TrainingData(task, preprocessing, train, val, test or None, audit.record, drawn, audit.divides_near_copies)
