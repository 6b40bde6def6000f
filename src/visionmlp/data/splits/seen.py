"""What a model has seen, which decides whether a score flatters it, and whether a site is external."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from visionmlp.data.labels import folded
from visionmlp.data.manifest import Sample
from visionmlp.data.sources.source import Source, is_in_memory
from visionmlp.data.splits.recognising import Pictures, Recogniser
from visionmlp.data.splits.record import SplitRecord, SplitRow

_SEEN_SPLITS = ("train", "val")


class Overlap(NamedTuple):
    pictures: np.ndarray  # for each image, whether it or a near copy was seen
    patients: np.ndarray  # and whether its patient was
    is_mostly_own: bool  # whether most of the images came from the run's source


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

    def with_each_as_own(self) -> Iterator["Seen"]:
        for index, record in enumerate(self.homes):
            yield replace(self, own=record, peers=self.homes[:index] + self.homes[index + 1 :])

    def overlap(
        self, pictures: Pictures, patients: Sequence[str | None], location: str | None, own_source: Source | None = None
    ) -> Overlap:
        """Of the images of the source at `location`. `own_source` is the run's, if it is at hand."""
        seen_pictures = np.zeros(len(patients), bool)
        seen_patients: set[str | None] = set()
        is_mostly_own = False
        for record in (*self.homes, *self.earlier, *self.calibrations):
            is_same_place = location == record.location and (record is self.own or not is_in_memory(record.location))
            recogniser = Recogniser(record, pictures, own_source if is_same_place else None)
            is_seen = recogniser.find(_seen_rows(record))
            seen_pictures |= is_seen
            if any(record is cases for cases in self.calibrations):  # They are a small part of a site's images.
                seen_patients.update(patients[row] for row in np.flatnonzero(is_seen).tolist())
            if not is_same_place:
                is_known = is_seen | recogniser.find([row for row in record.rows if row.split not in _SEEN_SPLITS])
                if 2 * is_known.sum() <= len(patients):
                    continue  # Another source numbers its patients in its own way.
            is_mostly_own |= any(record is home for home in self.homes)
            seen_patients.update(row.patient for row in _seen_rows(record))
        if own_source:
            # The source may be read with patient ids today that the run did not know of.
            without_patient = {row.id for row in _seen_rows(self.own) if not row.patient}
            seen_patients.update(one.patient for one in own_source.manifest.samples if one.id in without_patient)
        seen_patients -= {"", None}
        return Overlap(seen_pictures, np.array([one in seen_patients for one in patients], bool), is_mostly_own)

    def count_in_test_split(self, other: SplitRecord) -> int:
        """How many test images of another run show a picture or a patient that was seen."""
        overlap = self.overlap_with_splits(other, "test")
        return int((overlap.pictures | overlap.patients).sum())

    def overlap_with_splits(self, other: SplitRecord, *splits: str) -> Overlap:
        rows = [row for row in other.rows if row.split in splits]
        location = None if is_in_memory(other.location) else other.location
        pictures = Pictures([other.fingerprints_of(row) for row in rows], other.thumbnails and other.thumbnails())
        return self.overlap(pictures, [row.patient for row in rows], location)

    def holds(self, source: Source) -> bool:
        """Whether `source` lies inside the run's."""
        if not isinstance(source.data, Path):
            return False
        places = [Path(home.location) for home in self.homes]
        return any(place.is_absolute() and source.data.resolve().is_relative_to(place.resolve()) for place in places)

    def are_internal(self, samples: Sequence[Sample], is_own_source: bool) -> np.ndarray:
        """Internal: from a site that the run trained or validated on; without sites, from its source."""
        sites = {folded(row.site) for row in _seen_rows(*self.homes) if row.site}
        return np.array([folded(one.site) in sites if one.site and sites else is_own_source for one in samples], bool)

    def tells_sites_of(self, samples: Sequence[Sample]) -> bool:
        """Whether names of sites tell these images from the run's, or nothing but that they are another source."""
        return any(one.site for one in samples) and any(row.site for row in _seen_rows(*self.homes))

    def familiar_patients(self, samples: Sequence[Sample]) -> set[str]:
        """The ids in another source that may be the run's patients again, since no differing site rules that out."""
        sites = defaultdict(set)
        for row in _seen_rows(*self.homes, *self.calibrations):
            sites[row.patient].add(row.site)
        familiar = set()
        for one in samples:
            if one.patient and one.patient in sites and (not one.site or sites[one.patient] & {"", one.site}):
                familiar.add(one.patient)
        return familiar


def _seen_rows(*records: SplitRecord) -> list[SplitRow]:
    return [row for record in records for row in record.rows if row.split in _SEEN_SPLITS]
