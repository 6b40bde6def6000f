"""What a model has seen, which decides whether a score flatters it, and whether a site is external."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from visionmlp.core.errors import UserError
from visionmlp.core.spelling import folded, plain, plain_id
from visionmlp.core.terminal import log
from visionmlp.data.copies.search import find_copies_of
from visionmlp.data.copies.thumbnails import Thumbnails
from visionmlp.data.manifest import Sample
from visionmlp.data.scanning import SAMPLE_SIZE, evenly_spaced, scan, scan_a_sample
from visionmlp.data.sources.joining import is_joined
from visionmlp.data.sources.source import Source, find_source, is_in_memory
from visionmlp.data.splits.record import EXCLUDED, NO_SPLIT, SEEN_SPLITS, SplitRecord, SplitRow
from visionmlp.data.splits.rereading import as_the_run_read
from visionmlp.tasks.cells import SEPARATOR


class OwnSource(NamedTuple):
    """A source that one of a model's runs read, wherever it lies now."""

    source: Source  # with the options that read it as the run did
    run: SplitRecord  # as it is stored
    split: SplitRecord  # the run's rows of this source, with the ids and patients that they have now


class Overlap(NamedTuple):
    pictures: np.ndarray  # for each image, whether it or a near copy was seen
    patients: np.ndarray  # and whether its patient was
    is_mostly_own: bool  # whether most of the images came from the run's source
    misses_near_copies: bool  # An old run has no thumbnails, and its pictures are gone.


@dataclass(frozen=True)
class Seen:
    """The images that a run trained or validated on, and those of the runs that its first weights came from."""

    own: SplitRecord
    earlier: tuple[SplitRecord, ...] = ()
    peers: tuple[SplitRecord, ...] = ()  # in an ensemble: the runs of the other members
    is_partial: bool = False  # Of some member, nothing is known.
    calibrations: tuple[SplitRecord, ...] = ()  # the cases that `calibrate` was given, as validation images

    @property
    def knows_training(self) -> bool:
        """A model that came without its run, and was then calibrated, knows those cases alone."""
        return bool(self.own.rows)

    @property
    def homes(self) -> tuple[SplitRecord, ...]:
        """The runs whose sources and sites are internal to the model."""
        return self.own, *self.peers

    @property
    def trainings(self) -> tuple[SplitRecord, ...]:
        """All that its weights have learnt from."""
        return tuple(record for record in (*self.homes, *self.earlier) if record.rows)

    def find_own(self, source: Source) -> OwnSource | None:
        """`source` may be all that a run read, or one of the sources that it joined."""
        for run in self.homes:
            own = _recognise(source, run) if run.rows else None
            if own:
                return own
        return None

    def taken_by_members(self, split: SplitRecord) -> set[str]:
        """The ids of the test images that another member of the ensemble trained or validated on."""
        if not self.peers:
            return set()
        pictures = {row.picture for row in _seen_rows(*self.homes)}
        return {row.id for row in split.rows if row.split == "test" and row.picture in pictures}

    def overlap(
        self, images: SplitRecord, location: str | None, own: OwnSource | None = None, around: Sequence[SplitRow] = ()
    ) -> Overlap:
        """`location` is where a run read the source of these images, and `around` all of that source, if known."""
        patients = [row.patient for row in images.rows]
        seen_pictures = np.zeros(len(patients), bool)
        seen_patients: set[str | None] = set()
        is_mostly_own = misses_near_copies = False
        for record in (*self.homes, *self.earlier, *self.calibrations):
            # Objects of one kind all have the same location, so theirs tells nothing.
            is_same_source = location == record.location and not is_in_memory(record.location)
            is_same_source |= own is not None and record is own.run
            copies = _CopyFinder(record, images, own.source if own and is_same_source else None)
            is_seen = copies.of(_seen_rows(record))
            seen_pictures |= is_seen
            misses_near_copies |= bool(copies.lost)
            # Whoever a seen picture is said to show today has been seen, whatever id the run knew.
            originals = {row.picture for row in _seen_rows(record)}
            seen_patients.update(compress(patients, is_seen))
            seen_patients.update(row.patient for row in around if row.picture in originals)
            if not is_same_source:
                is_known = is_seen | copies.of([row for row in record.rows if row.split not in SEEN_SPLITS])
                if 2 * is_known.sum() <= len(patients):
                    continue  # Another source numbers its patients in its own way.
            is_mostly_own |= record in self.homes
            seen_patients.update(row.patient for row in _seen_rows(record))
        seen_patients -= {"", None}
        of_seen_patients = np.array([one in seen_patients for one in patients], bool)
        return Overlap(seen_pictures, of_seen_patients, is_mostly_own, misses_near_copies)

    def overlap_with_splits(self, other: SplitRecord, *splits: str) -> Overlap:
        rows = [row for row in other.rows if row.split in splits]
        return self.overlap(replace(other, rows=rows), other.location, around=other.rows)

    def count_in_test_split(self, other: SplitRecord) -> int:
        """How many test images of another run show a picture or a patient that was seen."""
        overlap = self.overlap_with_splits(other, "test")
        return int((overlap.pictures | overlap.patients).sum())

    def in_test_split(self, divides_near_copies: bool) -> np.ndarray:
        """For each of the run's own test images, whether the model has seen its picture or patient."""
        own = self.own
        if not (divides_near_copies or self.earlier):  # The audit has searched these very pictures.
            own = replace(own, thumbnails=None)
        overlap = self.overlap_with_splits(own, "test")
        return overlap.pictures | overlap.patients

    def learnt_earlier(self, *splits: str) -> np.ndarray:
        """For each of the run's images in `splits`, whether its first weights were trained on that case's label."""
        trained = []
        for record in self.earlier:
            if any(row.label for row in record.rows):  # `pretrain` learns none.
                rows = [row._replace(split="test") if row.split == "val" else row for row in record.rows]
                trained.append(replace(record, rows=rows))
        overlap = Seen(NO_SPLIT, tuple(trained)).overlap_with_splits(self.own, *splits)
        return overlap.pictures | overlap.patients

    def holds(self, source: Source) -> bool:
        """Whether `source` lies inside the run's."""
        if not isinstance(source.data, Path):
            return False
        folder, places = source.data.resolve(), [Path(home.location) for home in self.homes]
        return any(place.is_absolute() and folder.is_relative_to(place.resolve()) for place in places)

    @cached_property
    def sites(self) -> set[str]:
        """Those that the runs trained or validated on, in folded case."""
        return {folded(row.site) for row in _seen_rows(*self.homes) if row.site}

    @cached_property
    def is_internal(self) -> dict[str, bool]:
        """For each picture of the runs' sources, by the site that it had then. A held-out site's are not."""
        found: dict[str, bool] = {}
        for home in self.homes:
            for row in home.rows:
                if not found.get(row.picture):
                    found[row.picture] = not (row.site and self.sites) or folded(row.site) in self.sites
        return found

    def familiar_patients(self, samples: Sequence[Sample], is_elsewhere: bool) -> set[str]:
        """The ids in another source that may be the model's patients again, since no differing site rules that out.

        A source that is said to be `elsewhere` than the runs' may still be where the model was calibrated.
        """
        sites = defaultdict(set)
        records = list(self.calibrations)
        if not is_elsewhere:
            records += [*self.homes, *self.earlier]
        for row in _seen_rows(*records):
            for patient in {row.patient, row.patient.partition("/")[2]} - {""}:  # It may start with a source's name.
                sites[plain_id(patient)].add(folded(row.site))
        familiar = set()
        for one in samples:
            known = sites.get(plain_id(one.patient or ""))
            if one.patient and known and (not one.site or known & {"", folded(one.site)}):
                familiar.add(one.patient)
        return familiar

    def held(self) -> "Seen":
        """The same, without need of the run's folder."""
        changes: dict[str, Any] = {"own": self.own.held()}
        for name in ("earlier", "peers", "calibrations"):
            changes[name] = tuple(record.held() for record in getattr(self, name))
        return replace(self, **changes)


def _seen_rows(*records: SplitRecord) -> list[SplitRow]:
    rows = []
    for record in records:
        rows += [row for row in record.rows if row.split in SEEN_SPLITS]
    return rows


def changed_labels(split: SplitRecord, samples: Sequence[Sample]) -> list[tuple[str, str, str]]:
    """The id, the run's label and the present one. Another spelling, or another order of several, is no change."""
    before = {row.id: row.label for row in split.rows}
    changes = []
    for sample in samples:
        old, new = before.get(sample.id), sample.label_text
        if old and old != new and set(map(plain, old.split(SEPARATOR))) != set(map(plain, new.split(SEPARATOR))):
            changes.append((sample.id, old, new))
    return changes


def _recognise(given: Source, run: SplitRecord) -> OwnSource | None:
    """A source is the run's if it holds most of the run's pictures, under whatever names, sites and labels."""
    rows = run.rows
    if is_joined(run.location) and not is_joined(given.origin):
        # The run's name for each of its sources starts that source's ids, and need not be the name that it has now.
        name = _joined_as(_read_like(given.as_joined(given.name), run), run)
        if name:
            given, rows = given.as_joined(name), [row for row in rows if row.id.startswith(f"{name}/")]
    source = _read_like(given, run)
    samples, is_in_place = source.manifest.samples, source.location == run.location
    if is_in_place and not samples:
        return OwnSource(source, run, run)
    ids = _present_ids(source, rows)
    used = [row for row in rows if row.split != EXCLUDED]
    if 2 * sum(row.id in ids for row in used) <= len(used):
        return None
    tested = [row.id in ids for row in used if row.split == "test"]
    if tested and not any(tested) and not is_in_place:
        return None  # It is a piece of the run's source, such as its folder `train`.

    patients, taken = {sample.id: sample.patient or "" for sample in samples}, set(ids.values())
    present = []
    for row in rows:
        if row.id in ids:
            row = row._replace(id=ids[row.id], patient=patients[ids[row.id]])
        elif row.id in taken:  # Its picture is gone, and another of the run's has its name.
            row = row._replace(id=f"{row.id} (of training)")
        present.append(row)
    split = replace(run, rows=present)

    changes = len(changed_labels(split, samples))
    if changes and run.options.label_map:  # The sheet may have been mended, and the map would undo that.
        unmapped = _read_like(given, replace(run, options=run.options.model_copy(update={"label_map": {}})))
        with suppress(UserError):
            if unmapped.manifest.samples and len(changed_labels(split, unmapped.manifest.samples)) < changes:
                log.info(f"{source.name} has the run's labels without the run's label map, so that is not applied.")
                source = unmapped
    return OwnSource(source, run, split)


def _read_like(source: Source, run: SplitRecord) -> Source:
    """The source with the run's options, unless they do not fit it, as another sheet's columns may not."""
    options = run.options_for(source)
    as_trained = source if options == source.options else replace(source, options=options)
    if source.location == run.location and not is_in_memory(run.location):
        as_trained = as_the_run_read(as_trained, run)
    if as_trained is not source:
        with suppress(UserError):
            if as_trained.manifest.samples or source.location == run.location:
                return as_trained
    return source


def _probes(samples: Sequence[Sample]) -> dict[str, tuple[str, ...]]:
    """By id, the fingerprints of a few of the images."""
    chosen = [samples[row] for row in evenly_spaced(len(samples), SAMPLE_SIZE)]
    return {one.id: scanned.fingerprints for one, scanned in zip(chosen, scan_a_sample(chosen), strict=True) if scanned}


def _joined_as(source: Source, run: SplitRecord) -> str | None:
    """The name of the one among the run's sources whose pictures these are."""
    pictures = set().union(*_probes(source.manifest.samples).values())
    found = {(row.id.partition("/")[0], row.picture) for row in run.rows if row.picture in pictures}
    for name, count in Counter(name for name, _ in found).most_common(1):
        if count >= 0.9 * len({picture for _, picture in found}):
            return name
    return None


def _present_ids(source: Source, rows: Sequence[SplitRow]) -> dict[str, str]:
    """By a row's id, the id that its picture has in the source. Images are read only as far as names do not tell."""
    samples, pictures = source.manifest.samples, {row.id: row.picture for row in rows if row.picture}
    known = set(pictures.values())
    probes = _probes([sample for sample in samples if sample.id in pictures])
    others = [found for name, found in probes.items() if pictures[name] not in found]
    ids = {}
    if 2 * len(others) < len(probes) and not any(map(known.intersection, others)):
        ids = {sample.id: sample.id for sample in samples if sample.id in pictures}
    elif not any(map(known.intersection, _probes(samples).values())):
        return {}
    lost = [row for row in rows if row.picture and row.id not in ids]
    unplaced = [sample for sample in samples if sample.id not in ids]
    if not lost or not unplaced or 2 * len(samples) <= sum(row.split != EXCLUDED for row in rows):
        return ids

    def likeness(name: str, label: str) -> tuple[object, ...]:
        """What pairs the copies of one picture, from the surest sign to none."""
        return name, (name.rpartition("/")[2], label), label, None

    scanned, taken = scan(unplaced, source.options), set()
    for sign in range(4):
        free = defaultdict(list)
        for index, sample in reversed(list(enumerate(scanned.samples))):
            if sample.id not in taken:
                for picture in scanned.fingerprints_of(index):
                    free[picture, likeness(sample.id, sample.label_text)[sign]].append(sample.id)
        for row in lost:
            names = free[row.picture, likeness(row.id, row.label)[sign]]
            if names and row.id not in ids and names[-1] not in taken:
                ids[row.id] = names.pop()
                taken.add(ids[row.id])
    return ids


@dataclass(frozen=True)
class _CopyFinder:
    """Finds which of some images a run knows, as they are or as near copies."""

    run: SplitRecord
    images: SplitRecord
    source: Source | None  # the run's, if it is at hand
    lost: set[str] = field(default_factory=set)  # the run's pictures that were needed, and of which nothing is left

    def of(self, rows: Sequence[SplitRow]) -> np.ndarray:
        """For each image, whether it is a copy of one of these rows of the run."""
        originals = {row.picture for row in rows}
        images = self.images.rows
        pictures = [image.picture for image in images]
        found = {image.picture for image in images if originals.intersection(self.images.fingerprints_of(image))}
        others = [picture for picture in pictures if picture not in found]
        if originals and others and self._thumbnails_of_images:
            found |= find_copies_of(originals, self._thumbnails_of_run, others, self._thumbnails_of_images)
        return np.array([picture in found for picture in pictures], bool)

    @cached_property
    def _thumbnails_of_images(self) -> Thumbnails | None:
        return self.images.thumbnails and self.images.thumbnails()

    @cached_property
    def _thumbnails_of_run(self) -> Thumbnails:
        """A run of the first release stored none. Its are made from the files that are still there, and unchanged."""
        if self.run.thumbnails:
            return self.run.thumbnails()
        samples = []
        if self.source:
            samples = self.source.manifest.samples
        # An object in memory is gone, and a built-in set might have to be downloaded.
        elif Path(self.run.location).is_absolute():
            with suppress(UserError):
                samples = find_source(self.run.location, self.run.options).manifest.samples
        scanned = scan(samples, self.run.options)
        self.lost.update(row.picture for row in _seen_rows(self.run))
        wanted = {row.picture for row in self.run.rows}
        thumbnails = Thumbnails()
        for row, picture in enumerate(scanned.fingerprints):
            for stored in wanted.intersection(scanned.fingerprints_of(row)):
                wanted.remove(stored)
                self.lost.discard(stored)
                if picture in scanned.thumbnails:
                    thumbnails.add(stored, scanned.thumbnails.packed(picture))
        return thumbnails
