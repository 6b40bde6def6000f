"""From a source to the images that a model is scored on."""

import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from visionmlp.artifacts.split_file import EXCLUDED, SavedSplit, SplitRow
from visionmlp.config.data import DataOptions
from visionmlp.core.errors import UserError, counted, listed
from visionmlp.data.audit.checks import audit_pictures
from visionmlp.data.findings import Finding, announce, stop_if_fatal
from visionmlp.data.fitting import GLANCE, spread
from visionmlp.data.image_set import Part
from visionmlp.data.labels import in_model_spelling, natural_order
from visionmlp.data.manifest import Listing, Sample, split_named
from visionmlp.data.scanning import Scan, scan
from visionmlp.data.sources import Source, find_source
from visionmlp.images import UnreadableImage, decode
from visionmlp.images.preprocessing import Preprocessing

_WORDS = {"train": "training", "val": "validation", "test": "test"}


@dataclass(frozen=True, eq=False)
class EvaluationData:
    name: str
    part: Part
    chosen: str  # which of the source's images, in words
    trained_on_source: bool
    excluded: list[tuple[str, str]]  # id, reason
    seen_pictures: np.ndarray  # for each image, whether the run trained or validated on its picture
    seen_patients: np.ndarray  # and on its patient


def prepare_evaluation(
    source: str | os.PathLike[str],
    options: DataOptions,
    classes: Sequence[str],
    preprocessing: Preprocessing,
    *,
    run: Path | None = None,
    split: str | None = None,
) -> EvaluationData:
    """Take `split` (train, val, test or all). By default the test split, else the validation split, else all."""
    saved = SavedSplit.read(run) if run else None
    found, listing, is_own = _read(find_source(source, options), saved)
    stop_if_fatal(listing.findings)
    own = saved if is_own else None
    samples, part, chosen = _choose(found, listing, own, split)
    scanned = scan(in_model_spelling(samples, classes, found.origin), found.options, preprocessing)

    findings = [*listing.findings, *scanned.findings]
    excluded = listing.excluded + scanned.unreadable
    if own and part:
        findings += _changes(own, listing, scanned, part, excluded)
    findings += audit_pictures(scanned.samples, scanned.fingerprints, [""] * len(scanned.samples))
    if not scanned.samples:
        findings.append(Finding(f"{found.origin} has no readable image to score.", fatal=True))
    seen = [row for row in saved.rows if row.part in ("train", "val")] if saved else []
    if not is_own:
        findings += _familiar_patients(found.name, scanned.samples, seen)
    announce(findings)

    pictures = {row.picture for row in seen}
    patients = {row.patient for row in seen if is_own}  # Another source numbers its patients in its own way.
    return EvaluationData(
        found.name,
        scanned.part(range(len(scanned.samples)), classes, preprocessing),
        chosen,
        is_own,
        excluded,
        np.array([fingerprint in pictures for fingerprint in scanned.fingerprints]),
        np.array([sample.patient in patients for sample in scanned.samples]),
    )


def _read(source: Source, saved: SavedSplit | None) -> tuple[Source, Listing, bool]:
    """Read the source as the run did if it is the run's own, wherever it lies now. Else as the user says."""
    if saved is None:
        return source, source.read(), False
    as_trained = replace(source, options=saved.options_for(source))
    if as_trained == source:
        listing = source.read()
        return source, listing, _is_own(listing, saved)
    try:
        listing = as_trained.read()
        if _is_own(listing, saved) or (str(source.data) == saved.data and not listing.samples):
            return as_trained, listing, True
    except UserError:
        pass  # The run's columns do not fit, so this is another source, or the user's own options will tell.
    listing = source.read()
    return source, listing, _is_own(listing, saved)


def _is_own(listing: Listing, saved: SavedSplit) -> bool:
    """Whether most of the run's images are there under their names. Pixels decide, since `train/0` is common."""
    pictures = {row.id: row.picture for row in saved.rows if row.part != EXCLUDED}
    common = [sample for sample in listing.samples if sample.id in pictures]
    if 2 * len(common) <= len(pictures):
        return False
    probes = [common[row] for row in spread(len(common), GLANCE)]
    matches = 0
    for sample in probes:
        with suppress(UnreadableImage):
            matches += decode(sample.image).fingerprint() == pictures[sample.id]
    return 2 * matches > len(probes)


def _choose(
    source: Source, listing: Listing, own: SavedSplit | None, split: str | None
) -> tuple[list[Sample], str | None, str]:
    """The samples, their part (None for all), and words for it."""
    parts = {row.id: row.part for row in own.rows} if own else {sample.id: sample.split for sample in listing.samples}
    present = set(parts.values())
    part: str | None
    if split is None:
        part = next((part for part in ("test", "val") if part in present), None)
    elif split == "all":
        part = None
    elif (part := split_named(split)) is None:
        raise UserError(f"The split must be train, val, test or all, not {split!r}.")
    elif part not in present:
        raise UserError(f"{source.origin} has no {_WORDS[part]} split. Score another, or all.")
    if part is None:
        return listing.samples, None, "all images"
    words = f"the run's {_WORDS[part]} part" if own else f"{_WORDS[part]} split"
    return [sample for sample in listing.samples if parts.get(sample.id) == part], part, words


def _familiar_patients(name: str, samples: Sequence[Sample], seen: Sequence[SplitRow]) -> list[Finding]:
    """A clinic's second sheet may hold the run's patients again. Only the user knows, unless the sites differ."""
    sites = defaultdict(set)
    for row in seen:
        sites[row.patient].add(row.site)
    known = (sample for sample in samples if sample.patient in sites)
    familiar = {one.patient or "" for one in known if not one.site or sites[one.patient or ""] & {"", one.site}}
    summary = (
        f"{name} shares {counted(len(familiar), 'patient id')} with the run's training and validation parts. "
        "They count as other people; if they are the same, the scores flatter:"
    )
    return [Finding(summary, [listed(natural_order(familiar))])] if familiar else []


def _changes(
    saved: SavedSplit, listing: Listing, scanned: Scan, part: str, excluded: list[tuple[str, str]]
) -> list[Finding]:
    """How the run's source has changed since training. Images that are gone join `excluded`."""
    rows = {row.id: row for row in saved.rows}
    named = {sample.id for sample in listing.samples}.union(name for name, _ in excluded)
    gone = [row.id for row in saved.rows if row.part == part and row.id not in named]
    excluded += [(name, "it is no longer in the source") for name in gone]
    # Those that were unreadable at training time belong to no part, and would otherwise vanish from the account.
    listed_already = {name for name, _ in excluded}
    excluded += [(row.id, row.reason) for row in saved.rows if not row.picture and row.id not in listed_already]
    new = [sample.id for sample in listing.samples if sample.id not in rows]
    pairs = zip(scanned.samples, scanned.fingerprints, strict=True)
    altered = [sample.id for sample, picture in pairs if rows[sample.id].picture != picture]
    summaries = (
        (f"The run's {_WORDS[part]} part has lost {counted(len(gone), 'image')} since training:", gone),
        (f"The source has gained {counted(len(new), 'image')} since training, which this score leaves out:", new),
        (f"The pixels of {counted(len(altered), 'image')} have changed since training:", altered),
    )
    return [Finding(summary, cases) for summary, cases in summaries if cases]
