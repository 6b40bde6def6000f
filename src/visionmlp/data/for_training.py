"""From a source to its training, validation and test parts."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from visionmlp.artifacts import split_file as saved_split
from visionmlp.artifacts.split_file import EXCLUDED, SavedSplit, SplitRow
from visionmlp.config.data import DataOptions, SplitOptions
from visionmlp.core.errors import counted
from visionmlp.core.terminal import log
from visionmlp.data.audit.checks import audit_classes, audit_patients, audit_pictures
from visionmlp.data.findings import Finding, announce, stop_if_fatal
from visionmlp.data.fitting import PreprocessingRequest, choose_geometry, glance_at, with_statistics
from visionmlp.data.image_set import Part
from visionmlp.data.labels import classes_of
from visionmlp.data.manifest import PARTS, Listing
from visionmlp.data.reuse import reused
from visionmlp.data.scanning import Scan, scan
from visionmlp.data.sources import Source, find_source
from visionmlp.data.splits.drawing import beyond_share, given_parts, split
from visionmlp.images.preprocessing import Preprocessing

WholeSide = Callable[[Preprocessing], int]

_UNUSED = "it is in the given test split, which --holdout-site replaces"
_BEYOND_SHARE = "it is not among the share that --train-share keeps"


@dataclass(frozen=True, repr=False)
class Survey:
    """A source that is read, split and audited. Its findings may yet forbid training."""

    source: Source
    listing: Listing
    scan: Scan
    parts: list[str]  # beside the scan's samples
    classes: tuple[str, ...]
    geometry: Preprocessing
    findings: list[Finding]
    spared: frozenset[int]  # the rows that --train-share leaves out

    def rows_of(self, part: str) -> list[int]:
        return [row for row, own in enumerate(self.parts) if own == part]

    def split_rows(self) -> Iterator[SplitRow]:
        described = zip(self.scan.samples, self.parts, self.scan.fingerprints, strict=True)
        for index, (sample, part, picture) in enumerate(described):
            row = SplitRow(sample.id, sample.label or "", sample.patient or "", sample.site or "", part, picture)
            why = _BEYOND_SHARE if index in self.spared else _UNUSED
            yield row if part in PARTS else row._replace(part=EXCLUDED, reason=why)
        for name, reason in self.listing.excluded + self.scan.unreadable:
            yield SplitRow(name, "", "", "", EXCLUDED, "", reason)


@dataclass(frozen=True, repr=False)
class TrainingData:
    source: str  # a built-in name or an absolute path
    classes: tuple[str, ...]
    preprocessing: Preprocessing
    train: Part
    val: Part
    test: Part | None
    _survey: Survey

    def write_split(self, run_folder: Path) -> None:
        saved_split.write_split(Path(run_folder), self._survey.source, self._survey.split_rows())

    def count_learnt_by(self, run_folder: Path) -> int:
        """The test images that an earlier run trained or validated on, by their picture or their patient."""
        return SavedSplit.read(run_folder).count_learnt(str(self._survey.source.data), self._survey.split_rows())

    def changes_since(self, run_folder: Path) -> list[str]:
        """How the images, their labels and their parts differ from the split that the run saved."""
        return saved_split.differences(SavedSplit.read(Path(run_folder)).rows, self._survey.split_rows())


def survey(
    source: Source,
    listing: Listing,
    splitting: SplitOptions,
    request: PreprocessingRequest,
    seed: int,
    whole_side: WholeSide | None = None,
) -> Survey:
    def read(fit: Preprocessing) -> Scan:
        side = whole_side(fit) if whole_side else None
        # A copy, since the caller lets go of its pictures.
        return replace(reused("scan", (source, fit, side), lambda: scan(listing.samples, source.options, fit, side)))

    if not listing.samples:
        stop_if_fatal([*listing.findings, Finding(f"{source.origin} has no usable image.", fatal=True)])
    given = zip(listing.samples, given_parts(listing.samples, splitting.holdout_site), strict=True)
    candidates = [] if request.base else [sample for sample, part in given if part in (None, "train")]
    guess = choose_geometry(request, glance_at(candidates))
    scanned = read(guess)
    samples, fingerprints = scanned.samples, scanned.fingerprints
    parts = split(samples, fingerprints, splitting, seed)
    unused = parts.count("unused")
    spared = beyond_share(samples, fingerprints, parts, splitting.train_share, seed)
    parts = ["unused" if row in spared else part for row, part in enumerate(parts)]

    # The training part is known only now, since copies must stay together. It has the last word on the size.
    shapes = [shape for shape, part in zip(scanned.shapes, parts, strict=True) if part == "train"]
    geometry = choose_geometry(request, shapes) if shapes else guess
    if geometry != guess and scanned.kept is not None:
        scanned.kept = None
        again = read(geometry)
        scanned.kept = again.kept if again.fingerprints == fingerprints else None

    classes = classes_of(listing, (sample for sample, part in zip(samples, parts, strict=True) if part in PARTS))
    findings = [
        *listing.findings,
        *scanned.findings,
        *audit_classes(source.origin, samples, parts, classes),
        *audit_patients(samples, parts, splitting),
        *audit_pictures(samples, fingerprints, parts),
    ]
    if unused:
        findings.append(Finding(f"Left out {counted(unused, 'test image')} of other sites, for --holdout-site."))
    return Survey(source, listing, scanned, parts, classes, geometry, findings, spared)


def prepare_training(
    source: str | os.PathLike[str],
    options: DataOptions,
    splitting: SplitOptions,
    request: PreprocessingRequest,
    *,
    seed: int,
    whole_side: WholeSide | None = None,
) -> TrainingData:
    """Read, audit and split a source. `whole_side` asks for the training pictures uncut too, for random crops."""
    found = find_source(source, options)
    listing = found.read()
    stop_if_fatal(listing.findings)
    if listing.reading:
        log.info(f"{found.name}: {listing.reading}")
    result = survey(found, listing, splitting, request, seed, whole_side)
    announce(result.findings)

    preprocessing = result.geometry
    side = whole_side(preprocessing) if whole_side else None
    train = result.scan.part(result.rows_of("train"), result.classes, preprocessing, side)
    if request.base is None:
        preprocessing = with_statistics(preprocessing, train)
    val, test = (result.scan.part(result.rows_of(part), result.classes, preprocessing) for part in ("val", "test"))
    result.scan.kept = None  # The parts hold what they need.
    train = replace(train, preprocessing=preprocessing)
    return TrainingData(found.origin, result.classes, preprocessing, train, val, test or None, result)
