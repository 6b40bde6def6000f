"""What a model has seen, which decides whether a score flatters it, and whether a site is external."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from visionmlp.data.labels import folded
from visionmlp.data.manifest import Sample
from visionmlp.data.sources.source import Source, is_in_memory
from visionmlp.data.splits.record import SplitRecord, SplitRow


@dataclass(frozen=True)
class Seen:
    """The images that a run trained or validated on, and those of the runs that its first weights came from."""

    own: SplitRecord
    earlier: tuple[SplitRecord, ...] = ()

    def overlap(
        self, pictures: Sequence[str], patients: Sequence[str | None], location: str | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """For each image of the source at `location`: whether its picture was seen, and whether its patient was."""
        seen_pictures: set[str] = set()
        seen_patients: set[str] = set()
        for record in (self.own, *self.earlier):
            seen_pictures.update(row.picture for row in _seen_rows(record))
            # Another source numbers its patients in its own way.
            is_same_place = location == record.location and (record is self.own or not is_in_memory(record.location))
            if is_same_place or _holds_most_of(record, pictures):
                seen_patients.update(row.patient for row in _seen_rows(record) if row.patient)
        return (
            np.array([picture in seen_pictures for picture in pictures], bool),
            np.array([patient in seen_patients for patient in patients], bool),
        )

    def count_in_test_split(self, other: SplitRecord) -> int:
        """How many test images of another run show a picture or a patient that was seen."""
        rows = [row for row in other.rows if row.split == "test"]
        location = None if is_in_memory(other.location) else other.location
        pictures, patients = self.overlap([row.picture for row in rows], [row.patient for row in rows], location)
        return int((pictures | patients).sum())

    def is_own_source(self, source: Source, pictures: Sequence[str]) -> bool:
        """Whether these images lie inside the run's source, or mostly came from it."""
        home = Path(self.own.location)
        if (
            isinstance(source.data, Path)
            and home.is_absolute()
            and source.data.resolve().is_relative_to(home.resolve())
        ):
            return True
        return _holds_most_of(self.own, pictures)

    def are_internal(self, samples: Sequence[Sample], is_own_source: bool) -> np.ndarray:
        """Internal: from a site that the run trained or validated on; without sites, from its source."""
        sites = {folded(row.site) for row in _seen_rows(self.own) if row.site}
        return np.array([folded(one.site) in sites if one.site and sites else is_own_source for one in samples], bool)

    def familiar_patients(self, samples: Sequence[Sample]) -> set[str]:
        """The ids in another source that may be the run's patients again, since no differing site rules that out."""
        sites = defaultdict(set)
        for row in _seen_rows(self.own):
            sites[row.patient].add(row.site)
        familiar = set()
        for one in samples:
            if one.patient and one.patient in sites and (not one.site or sites[one.patient] & {"", one.site}):
                familiar.add(one.patient)
        return familiar


def _seen_rows(record: SplitRecord) -> list[SplitRow]:
    return [row for row in record.rows if row.split in ("train", "val")]


def _holds_most_of(record: SplitRecord, pictures: Sequence[str]) -> bool:
    known = {row.picture for row in record.rows}
    return 2 * sum(picture in known for picture in pictures) > len(pictures)
