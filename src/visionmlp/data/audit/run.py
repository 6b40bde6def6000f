"""Reading, splitting and checking a source, as both `check` and `train` do."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from visionmlp.config.data import SplitOptions
from visionmlp.core.errors import counted
from visionmlp.core.naming import option
from visionmlp.data.audit.checks import check_classes, check_patients, check_pictures
from visionmlp.data.choosing_preprocessing import PreprocessingRequest, choose_preprocessing
from visionmlp.data.findings import Finding, stop_if_fatal
from visionmlp.data.labels import classes_of, labels_of
from visionmlp.data.manifest import SPLITS
from visionmlp.data.scanning import Scan, sample_shapes, scan
from visionmlp.data.sources.source import Source
from visionmlp.data.splits.drawing import SplitKeys, beyond_fraction, draw_splits, given_splits
from visionmlp.data.splits.record import EXCLUDED, SplitRecord, SplitRow
from visionmlp.images import Preprocessing
from visionmlp.tasks import task_for

Scanner = Callable[[Source, Preprocessing], Scan]

# These are stored in split.csv, so they are worded alike for a command and for Python.
_UNUSED = "it is in the given test split, which --holdout-site replaces"
_BEYOND_FRACTION = "it is not among the share that --train-share keeps"


@dataclass(frozen=True, repr=False)
class Audit:
    """A source that is read, split and checked. Its findings may yet forbid training."""

    source: Source
    scan: Scan
    splits: list[str]  # beside the scan's samples
    classes: tuple[str, ...]
    preprocessing: Preprocessing  # unless it came from a model, its mean and std are yet to be measured
    findings: list[Finding]
    record: SplitRecord

    def rows_of(self, *splits: str) -> list[int]:
        return [row for row, split in enumerate(self.splits) if split in splits]


def _scan_plainly(source: Source, preprocessing: Preprocessing) -> Scan:
    return scan(source.manifest.samples, source.options, preprocessing)


def audit_source(
    source: Source, splitting: SplitOptions, request: PreprocessingRequest, seed: int, scanner: Scanner = _scan_plainly
) -> Audit:
    manifest = source.manifest
    if not manifest.samples:
        stop_if_fatal([*manifest.findings, Finding(f"{source.origin} has no usable image.", fatal=True)])
    given = zip(manifest.samples, given_splits(manifest.samples, splitting.holdout_site), strict=True)
    candidates = [] if request.base else [sample for sample, split in given if split in (None, "train")]
    guess = choose_preprocessing(request, sample_shapes(candidates))
    scanned = scanner(source, guess)
    samples, fingerprints = scanned.samples, scanned.fingerprints

    strata = task_for(classes_of(manifest, samples)).strata(labels_of(samples))
    keys = SplitKeys(strata, [sample.patient for sample in samples], fingerprints)
    splits = draw_splits(samples, keys, splitting, seed)
    unused = splits.count("unused")
    left_out = beyond_fraction(keys, splits, splitting.train_share, seed)
    for row in left_out:
        splits[row] = "unused"

    # The training images decide the size, but which they are is known only after the scan has found the copies.
    # So the scan used a guess from a few images, and a wrong guess costs a second scan.
    shapes = [shape for shape, split in zip(scanned.shapes, splits, strict=True) if split == "train"]
    preprocessing = choose_preprocessing(request, shapes) if shapes else guess
    if preprocessing != guess and scanned.cache is not None:
        scanned = replace(scanned, cache=None)
        again = scanner(source, preprocessing)
        if again.fingerprints == fingerprints:
            scanned = again

    classes = classes_of(manifest, (sample for sample, split in zip(samples, splits, strict=True) if split in SPLITS))
    findings = [
        *manifest.findings,
        *scanned.findings,
        *check_classes(source.origin, samples, splits, classes),
        *check_patients(samples, splits, splitting),
        *check_pictures(samples, fingerprints, splits),
    ]
    if unused:
        count = counted(unused, "test image")
        findings.append(Finding(f"Left out {count} of other sites, for {option('holdout_site')}."))
    return Audit(source, scanned, splits, classes, preprocessing, findings, _record(source, scanned, splits, left_out))


def _record(source: Source, scanned: Scan, splits: list[str], left_out: frozenset[int]) -> SplitRecord:
    rows = []
    for index, (sample, split, picture) in enumerate(zip(scanned.samples, splits, scanned.fingerprints, strict=True)):
        row = SplitRow(sample.id, sample.label or "", sample.patient or "", sample.site or "", split, picture)
        if split not in SPLITS:
            row = row._replace(split=EXCLUDED, reason=_BEYOND_FRACTION if index in left_out else _UNUSED)
        rows.append(row)
    for name, reason in source.manifest.excluded + scanned.unreadable:
        rows.append(SplitRow(name, "", "", "", EXCLUDED, "", reason))
    return SplitRecord(source.location, source.options, rows)
