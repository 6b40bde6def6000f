"""Which image of a source went into which split. A run stores this."""

import hashlib
import io
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

from visionmlp.config.data import DataOptions
from visionmlp.core.spelling import folded
from visionmlp.data.copies.thumbnails import Thumbnails
from visionmlp.data.scanning import Scan
from visionmlp.data.sources.joining import is_joined
from visionmlp.data.sources.source import Source, is_in_memory

EXCLUDED = "excluded"
# What a whole set of images was to a model. One that holds any training images counts as `train`.
OTHER_SITE = "test at another site"
SEEN_SPLITS = ("train", "val")
_SMALLEST_SET = 5  # The digest of fewer would come close to naming an image.
_MOST_HELD_BYTES = 2**26  # of thumbnails


class SplitRow(NamedTuple):
    id: str
    label: str
    patient: str
    site: str
    split: str  # train, val, test or excluded
    picture: str  # the fingerprint of its pixels
    reason: str = ""  # why it is excluded


@dataclass(frozen=True)
class SplitRecord:
    location: str  # of the source
    options: DataOptions
    rows: list[SplitRow]
    joins_near_copies: bool = True  # The first release's splits knew identical pictures only.
    # Opens them, which few callers need. The first release's runs have none.
    thumbnails: Callable[[], Thumbnails] | None = field(default=None, compare=False)
    # By id, of the images to which an earlier release gave another fingerprint. These are not stored.
    earlier_fingerprints: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    def fingerprints_of(self, row: SplitRow) -> tuple[str, ...]:
        return row.picture, *self.earlier_fingerprints.get(row.id, ())

    def held(self) -> "SplitRecord":
        """With its thumbnails in memory, unless they are many, so that it outlives its folder."""
        thumbnails = self.thumbnails() if self.thumbnails else None
        if thumbnails is None or thumbnails.nbytes > _MOST_HELD_BYTES:
            return self
        return replace(self, thumbnails=partial(_unpacked, b"".join(map(thumbnails.packed, thumbnails))))

    @cached_property
    def digests(self) -> dict[str, str]:
        """For a model's card: what each whole set was to it. Only who has every image of a set can tell its digest."""
        return {digest: role for digest, role, _ in self._sets()}

    def as_seen_by(self, digests: Mapping[str, str]) -> "SplitRecord | None":
        """These images as a model may have seen them of which only its card's digests are known."""
        seen: set[SplitRow] = set()
        validated: set[SplitRow] = set()
        held_out: set[SplitRow] = set()
        for digest, _, rows in self._sets():
            if digests.get(digest) == "val":
                validated.update(rows)
            if digests.get(digest) in SEEN_SPLITS:
                seen.update(rows)
            elif digest in digests:
                held_out.update(rows)
        seen -= held_out
        if not seen:
            return None
        rows = [row._replace(split="val" if row in validated else "train") for row in self.rows if row in seen]
        return replace(self, rows=rows)

    def _sets(self) -> Iterator[tuple[str, str, list[SplitRow]]]:
        """The digest, role and rows of whatever may be given as one source: each source and each of its splits."""
        sets = defaultdict(list)
        for row in self.rows:
            if row.picture:
                source = row.id.partition("/")[0] if is_joined(self.location) else ""
                pooled = "train and val" if row.split in SEEN_SPLITS else row.split
                for key in {("", "all"), ("", row.split), (source, "all"), (source, row.split), (source, pooled)}:
                    sets[key].append(row)
        home_sites = {folded(row.site) for row in self.rows if row.split in SEEN_SPLITS}
        for _, rows in sorted(sets.items()):
            pictures = {row.picture for row in rows}
            splits = {row.split for row in rows}
            role = next((split for split in (*SEEN_SPLITS, "test") if split in splits), None)
            if role == "test" and not home_sites.issuperset(folded(row.site) for row in rows):
                role = OTHER_SITE
            if role and len(pictures) >= _SMALLEST_SET:
                yield digest_of(pictures), role, rows

    def options_for(self, source: Source) -> DataOptions:
        """The run's way of reading, for a source that may be the run's in another place. What the user gives wins."""
        options = self.options
        if options.images and isinstance(source.data, Path) and not is_in_memory(self.location):
            # The images may have moved with the sheet.
            moved = source.data.parent / os.path.relpath(options.images, Path(self.location).parent)
            if moved.exists():
                options = options.model_copy(update={"images": str(moved)})
        # A label map for another site's labels, given in the same command, must not undo the run's.
        label_map = options.label_map | source.options.label_map
        return options.model_copy(update=source.options.model_dump(exclude_defaults=True) | {"label_map": label_map})

    def changes_since(self, earlier: "SplitRecord") -> list[str]:
        """How the images, their labels and their splits differ, naming the files."""
        before = {row.id: row for row in earlier.rows if row.split != EXCLUDED}
        after = {row.id: row for row in self.rows if row.split != EXCLUDED}
        changes = [f"{name} is gone" for name in before if name not in after]
        changes += [f"{name} is new" for name in after if name not in before]
        moves = []
        for name, old in before.items():
            new = after.get(name, old)
            if old.picture not in self.fingerprints_of(new):
                changes.append(f"{name} has other pixels")
            for role in ("label", "patient", "site"):
                was, now = getattr(old, role), getattr(new, role)
                # A later release may find patients or sites where the run's found none.
                if was and was != now:
                    changes.append(f"{name} has the {role} {now!r}, and had {was!r}")
            if old.split != new.split:
                moves.append(f"{name} is in the {new.split} split, and was in {old.split}")
        # One changed file moves many others to another split, which would bury the cause.
        return changes or moves


NO_SPLIT = SplitRecord("", DataOptions.parse({}), [])  # of a model that came without its run


def digest_of(pictures: Iterable[str]) -> str:
    """Their number, and a hash of all their fingerprints together. Cards store this: never change it."""
    distinct = sorted(set(pictures))
    return f"{len(distinct)}:{hashlib.sha256(' '.join(distinct).encode()).hexdigest()[:24]}"


def _unpacked(thumbnails: bytes) -> Thumbnails:
    return Thumbnails(io.BytesIO(thumbnails))


def record_of(source: Source, scanned: Scan, splits: Sequence[str]) -> SplitRecord:
    """The readable images, each in its split."""
    rows = []
    for one, split, picture in zip(scanned.samples, splits, scanned.fingerprints, strict=True):
        rows.append(SplitRow(one.id, one.label_text, one.patient or "", one.site or "", split, picture))
    small, earlier = scanned.thumbnails, scanned.earlier_fingerprints  # The record must not keep the pixels alive.
    return SplitRecord(source.location, source.options, rows, thumbnails=lambda: small, earlier_fingerprints=earlier)
