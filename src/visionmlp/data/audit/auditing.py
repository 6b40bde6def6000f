"""Reading, splitting and checking a source, as both `check` and `train` do."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from visionmlp.config.data import SplitOptions
from visionmlp.config.recipe import Recipe
from visionmlp.core.distributed import ALONE, Distributed
from visionmlp.core.errors import counted
from visionmlp.core.findings import Finding, stop_if_fatal
from visionmlp.core.intensity import OWN_RANGE
from visionmlp.core.naming import option
from visionmlp.data.audit.cache import cache_for
from visionmlp.data.audit.checks import check_copies, check_source, check_split, copy_groups
from visionmlp.data.choosing_preprocessing import PreprocessingRequest, choose_preprocessing, with_scale
from visionmlp.data.manifest import SPLITS, Manifest, Sample, labels_of, task_of
from visionmlp.data.scanning import Scan, ShapeHWC, sample_shapes, scan
from visionmlp.data.sources.source import Source
from visionmlp.data.splits.drawing import (
    SplitKeys,
    beyond_fraction,
    copies_of_held_out,
    draw_folds,
    draw_splits,
    given_splits,
    spared_rows,
    stored_splits,
    unused_validation_rows,
)
from visionmlp.data.splits.record import EXCLUDED, SplitRecord, SplitRow, record_of
from visionmlp.images import Preprocessing
from visionmlp.tasks import Task

# Lets the runs of a study share decoded images. It holds the latest scan alone, which bounds the memory.
ScanCache = dict[tuple[Source, Preprocessing, int | None], Scan]

# These are stored in split.csv, so they are worded alike for a command and for Python.
_UNUSED = "it is in the given test split, which --holdout-site replaces"
_BEYOND_FRACTION = "it is not among the share that --train-share keeps"
_SPARED = "it is in the test split, which has no part in choosing a model"
_NO_VALIDATION = "it is in the given validation split, and the run does without validation"
_HELD_OUT_COPY = "it is a copy of a picture of the held-out site"


@dataclass(frozen=True, repr=False)
class Audit:
    """A source that is read, split and checked. Its findings may yet forbid training."""

    source: Source
    scan: Scan
    splits: list[str]  # beside the scan's samples
    task: Task  # as far as the source settles it
    preprocessing: Preprocessing  # unless it came from a model, its mean and std are yet to be measured
    findings: list[Finding]
    record: SplitRecord

    @property
    def classes(self) -> tuple[str, ...]:
        return self.task.classes

    @cached_property
    def strata(self) -> Sequence[str]:
        """Each image's class, or the group that stands for one in another task."""
        return self.task.strata(labels_of(self.scan.samples))

    @property
    def divides_near_copies(self) -> bool:
        """Whether a test picture has a near copy in another split."""
        tested, others = (
            {self.scan.fingerprints[row] for row in self.rows_of(*side)} for side in (["test"], ["train", "val"])
        )
        groups = [*self.scan.near_copies.groups, *self.scan.near_copies.chains]
        return any(not tested.isdisjoint(group) and not others.isdisjoint(group) for group in groups)

    def rows_of(self, *splits: str) -> list[int]:
        return [row for row, split in enumerate(self.splits) if split in splits]

    def folds(self, count: int, seed: int) -> list[int]:
        """A fold for each training and validation image."""
        return draw_folds(self.rows_of("train", "val"), _split_keys(self.source, self.scan, None), count, seed)


def training_shapes(source: Source, splitting: SplitOptions, frame: int | None = 0) -> list[ShapeHWC]:
    """The shapes of a few of the images that may be trained on. They are known long before all are decoded."""
    manifest = source.manifest
    if not manifest.samples:
        stop_if_fatal([*manifest.findings, Finding(f"{source.origin} has no usable image.", fatal=True)])
    given = zip(manifest.samples, given_splits(manifest.samples, splitting.holdout_site), strict=True)
    return sample_shapes([sample for sample, split in given if split in (None, "train")], frame)


def audit_source(
    source: Source,
    splitting: SplitOptions,
    request: PreprocessingRequest,
    *,
    first_guess: Preprocessing | None = None,
    crops: Recipe | None = None,
    stored: SplitRecord | None = None,
    sibling: SplitRecord | None = None,
    cache: ScanCache | None = None,
    distributed: Distributed = ALONE,
) -> Audit:
    """A run that resumes keeps its `stored` split. A study's run is drawn by the same rules as its `sibling` was.

    The scan also holds the images uncropped, if the recipe `crops` needs that.
    """
    manifest = source.manifest
    if cache is None:
        cache = {}
    guess = first_guess or choose_preprocessing(request, training_shapes(source, splitting))
    guess = with_scale(guess, request, manifest.samples)
    scanned = _scan(source, guess, crops, cache, distributed)
    samples, fingerprints = scanned.samples, scanned.fingerprints

    precedent = stored or sibling
    joins_near_copies = precedent is None or precedent.joins_near_copies
    if stored:
        splits = stored_splits(samples, stored, splitting)
        before = {row.id: row.reason for row in stored.rows}
        reasons = {row: before[one.id] for row, one in enumerate(samples) if before.get(one.id)}
    else:
        keys = _split_keys(source, scanned, sibling)
        if sibling and _ignored_paths(sibling, samples, splitting):
            samples = [replace(one, split=one.as_stated.split) for one in samples]
        leaks = copies_of_held_out(samples, keys, splitting) if joins_near_copies else []
        reasons = dict.fromkeys(leaks, _HELD_OUT_COPY) | dict.fromkeys(spared_rows(samples, keys, splitting), _SPARED)
        reasons |= dict.fromkeys(unused_validation_rows(samples, splitting), _NO_VALIDATION)
        splits = draw_splits(samples, keys, splitting, reasons)
        for row in beyond_fraction(keys, splits, splitting.train_share, splitting.split_seed):
            splits[row], reasons[row] = "unused", _BEYOND_FRACTION
    # Patients that were not known at the draw are reported, and stop nothing.
    if stored or (sibling and (not joins_near_copies or any(sample.stated for sample in samples))):
        splitting = splitting.model_copy(update={"allow_shared_patients": True})

    # The training images decide the size, but which they are is known only after the scan has found the copies.
    # So the scan used a guess from a few images, and a wrong guess costs a second scan.
    training = [row for row, split in enumerate(splits) if split == "train"]
    preprocessing = guess
    if training:
        preprocessing = choose_preprocessing(request, [scanned.shapes[row] for row in training])
        if guess.scale:
            preprocessing = with_scale(preprocessing, request, [samples[row] for row in training])
        preprocessing = replace(preprocessing, refuses_negatives=guess.refuses_negatives)
    if preprocessing != guess and scanned.cache is not None:
        near_copies = scanned.near_copies
        scanned = replace(scanned, cache=None)
        again = _scan(source, preprocessing, crops, cache, distributed)
        if again.fingerprints == fingerprints:
            scanned = again
        scanned.near_copies = near_copies  # They need no second search.

    task = task_of(manifest, (sample for sample, split in zip(samples, splits, strict=True) if split in SPLITS))
    findings = [
        *check_source(source, bool(request.recipe.intensity) or preprocessing.high_depth != OWN_RANGE),
        *scanned.findings,
        *check_split(source.origin, samples, splits, splitting, task),
        *check_copies(scanned, splits),
    ]
    record = split_record(source, manifest, scanned, splits, reasons, stored)
    if precedent:
        _keep_what_was_read(record, samples, precedent)
    findings += _left_out(record)
    record = replace(record, joins_near_copies=joins_near_copies)
    return Audit(source, scanned, splits, task, preprocessing, findings, record)


def _scan(
    source: Source, preprocessing: Preprocessing, crops: Recipe | None, cache: ScanCache, distributed: Distributed
) -> Scan:
    side = crops.uncropped_side(preprocessing.size) if crops else None
    if (source, preprocessing, side) not in cache:
        cache.clear()
        cache[source, preprocessing, side] = scan(
            source.manifest.samples,
            source.options,
            preprocessing,
            side,
            audit_cache=cache_for(source),
            distributed=distributed,
        )
    return cache[source, preprocessing, side]


def _keep_what_was_read(record: SplitRecord, samples: Sequence[Sample], precedent: SplitRecord) -> None:
    """An earlier release took patients and sites as they were stated. Its runs go on so, and its studies draw so."""
    before = {row.id: row for row in precedent.rows}
    for index, sample in enumerate(samples):
        if sample.stated and (was := before.get(sample.id)):
            stated = {role: getattr(sample.stated, role) or "" for role in ("patient", "site")}
            kept = {role: name for role, name in stated.items() if name == getattr(was, role)}
            record.rows[index] = record.rows[index]._replace(**kept)


def _ignored_paths(sibling: SplitRecord, samples: Sequence[Sample], splitting: SplitOptions) -> bool:
    """Whether an earlier release drew this split, and took no notice of folders such as `test/`."""
    trained_on = {row.id for row in sibling.rows if row.split == "train"}
    held_out = ("test",) if splitting.fold else ("val", "test")
    return any(one.split in held_out and one.id in trained_on for one in samples)


def _split_keys(source: Source, scanned: Scan, sibling: SplitRecord | None) -> SplitKeys:
    """With a `sibling`, only what was known when it was drawn: its patients, and perhaps no near copies."""
    samples = scanned.samples
    strata = task_of(source.manifest, samples).strata(labels_of(samples))
    pictures = [scanned.fingerprints_of(row)[-1] for row in range(len(samples))]
    patients, copies = [sample.patient for sample in samples], copy_groups(scanned)
    if sibling:
        known = {row.id: row.patient for row in sibling.rows if row.patient}
        patients = [known.get(sample.id) for sample in samples]
        if not sibling.joins_near_copies:
            copies = []
    sure = []
    if any(one.is_suspected and patient for one, patient in zip(samples, patients, strict=True)):
        sure = [one.as_stated.patient if one.is_suspected else one.patient for one in samples]
    return SplitKeys(strata, patients, pictures, copies, sure, source.for_new_run)


def _left_out(record: SplitRecord) -> Iterator[Finding]:
    unused = sum(row.reason == _UNUSED for row in record.rows)
    if unused:
        yield Finding(f"Left out {counted(unused, 'test image')} of other sites, for {option('holdout_site')}.")
    idle = sum(row.reason == _NO_VALIDATION for row in record.rows)
    if idle:
        yield Finding(f"Left out the source's {counted(idle, 'validation image')}, for {option('validation', False)}.")
    copies = [row.id for row in record.rows if row.reason == _HELD_OUT_COPY]
    if copies:
        summary = f"Left out {counted(len(copies), 'image')} of other sites, of which the held-out site has a copy:"
        yield Finding(summary, copies)


def split_record(
    source: Source,
    manifest: Manifest,
    scanned: Scan,
    splits: list[str],
    reasons: dict[int, str],
    stored: SplitRecord | None,
) -> SplitRecord:
    record = record_of(source, scanned, splits)
    rows = record.rows
    for index, row in enumerate(rows):
        if row.split not in SPLITS:
            rows[index] = row._replace(split=EXCLUDED, reason=reasons.get(index, _UNUSED))
    for name, reason in manifest.excluded + scanned.unreadable:
        rows.append(SplitRow(name, "", "", "", EXCLUDED, "", reason))
    if stored:  # What was excluded stays on the list, even if it has been deleted since.
        names = {row.id for row in rows}
        rows += [row for row in stored.rows if row.split == EXCLUDED and row.id not in names]
    return record
