"""From a source to the images that a model is scored on."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from visionmlp.core.distributed import ALONE, Distributed
from visionmlp.core.errors import UserError, counted, listed
from visionmlp.core.findings import Finding, announce, stop_if_fatal
from visionmlp.core.naming import option
from visionmlp.core.spelling import folded, natural_order
from visionmlp.core.terminal import log
from visionmlp.data.audit.cache import cache_for
from visionmlp.data.audit.checks import check_copies, not_checked_for_near_copies
from visionmlp.data.image_set import ImageSet
from visionmlp.data.manifest import Manifest, Sample, labels_of
from visionmlp.data.scanning import Scan, scan
from visionmlp.data.sources.source import Source
from visionmlp.data.splits.record import OTHER_SITE, SEEN_SPLITS, SplitRecord, SplitRow, digest_of, record_of
from visionmlp.data.splits.seen import Overlap, OwnSource, Seen, changed_labels
from visionmlp.images import Preprocessing, decode, render
from visionmlp.tasks import Task
from visionmlp.tasks.outcomes import number_patients

_WORDS = {"train": "training", "val": "validation", "test": "test"}
_TEST_FIRST = ("test", "val")
_KINDS = ("internal", "external")
_MOST_RENAMED = 5  # labels in a suggested map


@dataclass(frozen=True, eq=False, kw_only=True)
class ChosenImages:
    """The images of a source that are scored, and what is known of each. It holds no pixels."""

    chosen: str  # which of the source's images, in words
    excluded: list[tuple[str, str]]  # id, reason
    preprocessing: Preprocessing | None  # of the model that they were read for
    kind_is_assumed: bool = False  # No names of sites tell them from the run's images.
    kind_is_stated: bool = False  # by the user, and not checked
    # A model without its run knows them, as a whole, for the set that it was made from. So all count as seen.
    is_seen_as_whole: bool = False
    misses_near_copies: bool = False  # of what the model has seen
    # These have an entry for each image. Of a model without its run, nothing is known to be seen.
    samples: Sequence[Sample]
    labels: np.ndarray  # the task's targets
    patients: np.ndarray  # numbers; an image without a patient id has one of its own
    seen_pictures: np.ndarray
    seen_patients: np.ndarray
    kinds: np.ndarray  # internal, external or unknown

    def subset(self, rows: np.ndarray) -> "ChosenImages":
        taken = {one.name: getattr(self, one.name) for one in fields(ChosenImages)}
        for name in ("labels", "patients", "seen_pictures", "seen_patients", "kinds"):
            taken[name] = taken[name][rows]
        taken["samples"] = [self.samples[row] for row in rows]
        return ChosenImages(**taken)

    def picture(self, row: int, side: int) -> np.ndarray:
        """In 8 bits, and decoded afresh, since the model's input is often too small to judge a mistake by."""
        image = decode(self.samples[row].image, side, self.preprocessing.frame if self.preprocessing else 0)
        if self.preprocessing is None:
            return render(image)
        return self.preprocessing.for_eye(self.preprocessing.levels(image))


@dataclass(frozen=True, eq=False, kw_only=True)
class EvaluationData(ChosenImages):
    """Chosen images, ready for a model."""

    images: ImageSet
    own_split: SplitRecord | None  # if the model was trained on this source
    record: SplitRecord  # They are all validation images here, as they are to a model that is calibrated on them.


def prepare_evaluation(
    source: Source,
    task: Task,
    preprocessing: Preprocessing,
    seen: Seen | None = None,
    split: str | None = None,
    distributed: Distributed = ALONE,
    preferred: Sequence[str] = _TEST_FIRST,
    *,
    digests: Mapping[str, str] | None = None,
    is_elsewhere: bool = False,
    relabelled: bool = False,
) -> EvaluationData:
    """Take `split` (train, val, test or all). By default the first of the `preferred` that there is, else all.

    `digests` are those of the model's card. `is_elsewhere` says that the user has called the source external, and
    `relabelled` that the labels are meant to differ from those of training.
    """
    if source.model_task != task:  # Otherwise its labels may have been read for this task already.
        source = source.for_model(task)
    own = seen.find_own(source) if seen else None
    own_split = None
    if seen and own:
        relabelled = relabelled or _asks_for_other_labels(source, own.run)
        source, own_split = own.source, own.split
        if (split or preferred[0]) == "test":
            own_split = _without_members_images(own.split, seen)
    chosen, scanned = choose_images(source, task, split, preferred, own_split, preprocessing, distributed, relabelled)
    record = record_of(source, scanned, ["val"] * len(scanned.samples))
    if seen:
        chosen = _with_what_was_seen(chosen, source, record, seen, own, is_elsewhere)
        caveat = not_checked_for_near_copies(scanned)
        if caveat and not own:
            log.info(f"{source.name} has {caveat}.")
    if digests and not own and (seen is None or seen.is_partial):
        chosen = _with_what_the_card_knows(chosen, source, scanned, digests, split)
    images = scanned.with_targets(range(len(chosen.samples)), chosen.labels, preprocessing, None)
    return EvaluationData(**vars(chosen), images=images, own_split=own_split, record=record)


def choose_images(
    source: Source,
    task: Task,
    split: str | None,
    preferred: Sequence[str] = _TEST_FIRST,
    own_split: SplitRecord | None = None,
    preprocessing: Preprocessing | None = None,
    distributed: Distributed = ALONE,
    relabelled: bool = False,
) -> tuple[ChosenImages, Scan]:
    """Read the source, take one split of it, and scan that. A file of predictions needs no more."""
    manifest = source.manifest
    stop_if_fatal(manifest.findings)

    # The run's split counts as present even if its images are gone, so that another never stands in for it.
    rows: Sequence[Sample | SplitRow] = own_split.rows if own_split else manifest.samples
    present = {row.split for row in rows}
    split = split or next((name for name in preferred if name in present), "all")
    samples, words, only = manifest.samples, "all images", None
    if split != "all":
        if split not in present:
            raise UserError(f"{source.origin} has no {_WORDS[split]} split. Score another, or all.")
        splits = splits_of(samples, own_split)
        samples, only = [sample for sample, own in zip(samples, splits, strict=True) if own == split], split
        # These words are stored in metrics.json, where programs may look for them.
        words = f"{_WORDS[split]} split"
        if own_split:
            words = f"the run's {_WORDS[split]} part"
    if own_split:
        _check_labels(source, changed_labels(own_split, samples), relabelled)
    source.refuse_unknown_labels(samples)

    scanned = scan(samples, source.options, preprocessing, audit_cache=cache_for(source, only), distributed=distributed)
    count = len(scanned.samples)
    findings = [*manifest.findings, *scanned.findings]
    excluded = manifest.excluded + scanned.unreadable
    if own_split and only:
        findings += _changes(own_split, manifest, scanned, only, excluded)
    findings += check_copies(scanned, [""] * count)
    if not count:
        findings.append(Finding(f"{source.origin} has no readable image to score.", fatal=True))
    announce(findings)

    chosen = ChosenImages(
        chosen=words,
        excluded=excluded,
        preprocessing=preprocessing,
        samples=scanned.samples,
        labels=task.targets(labels_of(scanned.samples)),
        patients=number_patients(sample.patient for sample in scanned.samples),
        seen_pictures=np.zeros(count, bool),
        seen_patients=np.zeros(count, bool),
        kinds=np.full(count, "unknown"),
    )
    return chosen, scanned


def splits_of(samples: Sequence[Sample], own_split: SplitRecord | None) -> list[str | None]:
    """Each sample's split: the run's, if this is its source, and otherwise the one that the source gives."""
    if not own_split:
        return [sample.split for sample in samples]
    by_id = {row.id: row.split for row in own_split.rows}
    return [by_id.get(sample.id) for sample in samples]


def _asks_for_other_labels(source: Source, run: SplitRecord) -> bool:
    """Whether the command names another column than the run's, or maps the run's own labels."""
    given, stored = source.options, run.options
    if given.label_column not in (None, stored.label_column):
        return True
    own = {row.label for row in run.rows} | stored.label_map.keys()
    return any(old in own and stored.label_map.get(old) != new for old, new in given.label_map.items())


def _check_labels(source: Source, changes: Sequence[tuple[str, str, str]], are_meant: bool) -> None:
    if not changes:
        return
    summary = f"{source.name} has other labels than in training for {counted(len(changes), 'image')}"
    if are_meant:
        summary += ". The present ones count:"
    else:
        before = {new: old for _, old, new in changes}
        renaming = option("label_map")
        if len(before) <= _MOST_RENAMED and all(before[new] == old for _, old, new in changes):
            renaming = option("label_map", before)
        summary += f". If they are corrections, add {option('relabelled', True)}. If classes were renamed, {renaming}:"
    announce([Finding(summary, [f"{name} has {new!r}, and had {old!r}" for name, old, new in changes], not are_meant)])


def _without_members_images(split: SplitRecord, seen: Seen) -> SplitRecord:
    """An ensemble's test split is what none of its members has seen."""
    taken = seen.taken_by_members(split)
    if not taken:
        return split
    left = sum(row.split == "test" for row in split.rows) - len(taken)
    if not left:
        raise UserError(
            "Each test image of this source was trained or validated on by some member of the ensemble. "
            f"Score it on another source, or give {option('split', 'all')} for figures that flatter it."
        )
    log.info(f"Other members have seen {counted(len(taken), 'test image')}, so the test split is the other {left:,}.")
    rows = list(split.rows)
    for index, row in enumerate(rows):
        if row.id in taken:
            rows[index] = row._replace(split="train")
    return replace(split, rows=rows)


def _with_what_was_seen(
    chosen: ChosenImages, source: Source, record: SplitRecord, seen: Seen, own: OwnSource | None, is_elsewhere: bool
) -> ChosenImages:
    familiar = set()
    if own:
        overlap = seen.overlap(record, own.run.location, own, own.split.rows)
    else:
        overlap = seen.overlap(record, None)
        familiar = seen.familiar_patients([one for one in chosen.samples if not one.is_suspected], is_elsewhere)
    is_familiar = np.array([sample.patient in familiar for sample in chosen.samples]) & ~overlap.patients
    if is_familiar.any():  # If they are other people after all, the rest still give a fair score.
        remedy = f"evaluate with {option('kind', 'external')}"
        if is_elsewhere:
            remedy = "name the sites in the sheets"
        log.info(
            f"{source.name} shares {counted(len(familiar), 'patient id')} with the images that the model was made from "
            f"({listed(natural_order(familiar), 3)}), so those count as seen. If they are other people, {remedy}."
        )
    chosen = replace(chosen, seen_pictures=overlap.pictures, seen_patients=overlap.patients | is_familiar)
    chosen = replace(chosen, misses_near_copies=overlap.misses_near_copies)
    if not seen.knows_training:
        return chosen
    kinds = np.where(_are_internal(record, seen, overlap, overlap.is_mostly_own or seen.holds(source)), *_KINDS)
    sites_tell = seen.sites and (overlap.is_mostly_own or any(sample.site for sample in chosen.samples))
    return replace(chosen, kinds=kinds, kind_is_assumed=not sites_tell)


def _are_internal(record: SplitRecord, seen: Seen, overlap: Overlap, is_own_source: bool) -> np.ndarray:
    """A run's picture keeps the site that it had. Others go by their site's name, and without one by their source."""
    rows_at, known = defaultdict(list), {}
    for index, row in enumerate(record.rows):
        rows_at[row.site].append(index)
        for picture in record.fingerprints_of(row):
            if picture in seen.is_internal:
                known[index] = seen.is_internal[picture]
        if overlap.is_mostly_own and overlap.pictures[index]:  # It may be a near copy.
            known.setdefault(index, True)
    is_internal = np.full(len(record.rows), is_own_source)
    for site, rows in rows_at.items():
        if site and seen.sites:
            is_internal[rows] = folded(site) in seen.sites
        votes = [known[index] for index in rows if index in known]
        if 2 * len(votes) > len(rows):  # The site is one of the run's, however it is spelt now.
            is_internal[rows] = 2 * sum(votes) >= len(votes)
        for index in rows:
            # A stray copy of a seen picture stays in its set, whose score leaves it out.
            if index in known and (2 * len(votes) > len(rows) or not overlap.pictures[index]):
                is_internal[index] = known[index]
    return is_internal


def _with_what_the_card_knows(
    chosen: ChosenImages, source: Source, scanned: Scan, digests: Mapping[str, str], split: str | None
) -> ChosenImages:
    """A model without its run knows the sets that it was made from, each as a whole."""
    role, samples, count = digests.get(digest_of(scanned.fingerprints)), source.manifest.samples, len(chosen.samples)
    if role is None and count + len(scanned.unreadable) < len(samples):
        # The run may have split the source in another way. It is read whole only if it is of a fitting size.
        sizes = {digest.partition(":")[0] for digest in digests}
        if sizes.intersection(map(str, range(len(samples) * 4 // 5, len(samples) + 1))):
            role = digests.get(digest_of(scan(samples, source.options).fingerprints))
    if role is None:
        return chosen
    if role == "train" and split is None:
        raise UserError(
            f"{source.name} is the set that this model was trained on, and without its run folder nothing tells which "
            "images were kept for testing. The model's card gives its test scores. Give the run folder or other "
            f"images; {option('split', 'all')} goes on, with figures that flatter it."
        )
    chosen = replace(chosen, kinds=np.full(count, _KINDS[role == OTHER_SITE]), kind_is_assumed=False)
    if role in SEEN_SPLITS:
        chosen = replace(chosen, seen_pictures=np.ones(count, bool), is_seen_as_whole=True)
    return chosen


def _changes(
    record: SplitRecord, manifest: Manifest, scanned: Scan, split: str, excluded: list[tuple[str, str]]
) -> list[Finding]:
    """How the run's source has changed since training. Images that are gone join `excluded`."""
    rows = {row.id: row for row in record.rows}
    present, reasons = {sample.id for sample in manifest.samples}, dict(excluded)
    gone, never_read = [], []
    for row in record.rows:
        if row.id in reasons:
            continue
        if row.split == split and row.id not in present:
            gone.append(row.id)
            excluded.append((row.id, "it is no longer in the source"))
        elif not row.picture:  # It was unreadable in training, so it is in no split, and would vanish from the account.
            never_read.append((row.id, row.reason))
    excluded += never_read
    new = [sample.id for sample in manifest.samples if sample.id not in rows]
    altered = []
    for index, sample in enumerate(scanned.samples):
        if rows[sample.id].picture not in scanned.fingerprints_of(index):
            altered.append(sample.id)
    summaries = (
        (f"The run's {_WORDS[split]} split has lost {counted(len(gone), 'image')} since training:", gone),
        (f"The source has gained {counted(len(new), 'image')} since training, which this score leaves out:", new),
        (f"The pixels of {counted(len(altered), 'image')} have changed since training:", altered),
    )
    return [Finding(summary, cases) for summary, cases in summaries if cases]
