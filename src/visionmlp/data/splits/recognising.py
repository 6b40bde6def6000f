"""Which of some pictures a run knows, as they are or as near copies."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from visionmlp.core.errors import UserError, counted
from visionmlp.core.terminal import log
from visionmlp.data.copies.search import find_copies_of
from visionmlp.data.copies.thumbnails import Thumbnails
from visionmlp.data.manifest import Sample
from visionmlp.data.scanning import scan
from visionmlp.data.sources.source import Source, find_source
from visionmlp.data.splits.record import SplitRecord, SplitRow


class Pictures(NamedTuple):
    fingerprints: Sequence[tuple[str, ...]]  # of each image: today's, then any that an earlier release gave it
    thumbnails: Thumbnails | None


@dataclass(frozen=True)
class Recogniser:
    record: SplitRecord
    pictures: Pictures
    source: Source | None = None  # the run's, if it is at hand

    def find(self, rows: Sequence[SplitRow]) -> np.ndarray:
        """For each picture, whether it is a copy of one of these rows of the record."""
        fingerprints, thumbnails = self.pictures
        originals = {row.picture for row in rows}
        found = {own[0] for own in fingerprints if originals.intersection(own)}
        if thumbnails and (others := [own[0] for own in fingerprints if own[0] not in found]):
            found |= find_copies_of(originals, self._known, others, thumbnails)
        return np.array([own[0] in found for own in fingerprints], bool)

    @cached_property
    def _known(self) -> Thumbnails:
        return self.record.thumbnails() if self.record.thumbnails else self._from_source()

    def _from_source(self) -> Thumbnails:
        """For a run that stored no thumbnails: those of the files that are still there, and unchanged."""
        lost = {row.picture for row in self.record.rows if row.picture}
        scanned = scan(self._samples(), self.record.options)
        thumbnails = Thumbnails()
        for row, picture in enumerate(scanned.fingerprints):
            for stored in lost.intersection(scanned.fingerprints_of(row)):
                lost.remove(stored)
                if picture in scanned.thumbnails:
                    thumbnails.add(stored, scanned.thumbnails[picture])
        if lost:
            log.warning(
                f"The run has no thumbnails, and {counted(len(lost), 'picture')} of {self.record.location} cannot be "
                "read as it was trained. Of those, only exact copies are recognised as seen, and not near copies."
            )
        return thumbnails

    def _samples(self) -> list[Sample]:
        if self.source:
            return self.source.manifest.samples
        # An object in memory is gone, and a built-in set might have to be downloaded.
        if Path(self.record.location).is_absolute():
            with suppress(UserError):
                return find_source(self.record.location, self.record.options).manifest.samples
        return []
