"""A run's split on disk: `split.csv` has a row an image, and `split.json` its version and how the source was read."""

import csv
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from visionmlp.config.data import DataOptions
from visionmlp.core.errors import UserError
from visionmlp.core.files import check_format_version, read_json, unescape_cell, write_csv, write_json
from visionmlp.data.sources import Source
from visionmlp.data.sources.locating import absolute

FORMAT_VERSION = 1
EXCLUDED = "excluded"


class SplitRow(NamedTuple):
    id: str
    label: str
    patient: str
    site: str
    part: str  # train, val, test or excluded
    picture: str  # the fingerprint of its pixels
    reason: str = ""  # why it is excluded


def write_split(run: Path, source: Source, rows: Iterable[SplitRow]) -> None:
    options = source.options.model_dump(exclude_defaults=True, exclude={"cache_gb"})
    if "images" in options:
        options["images"] = str(absolute(options["images"], Path()))
    write_csv(run / "split.csv", [SplitRow._fields, *rows])
    write_json(run / "split.json", {"format_version": FORMAT_VERSION, "data": str(source.data), "options": options})


@dataclass(frozen=True)
class SavedSplit:
    data: str
    options: DataOptions
    rows: list[SplitRow]

    @classmethod
    def read(cls, run: Path) -> Self:
        about, table = run / "split.json", run / "split.csv"
        content = read_json(about)
        check_format_version(about, content.get("format_version"), FORMAT_VERSION)
        if not isinstance(content.get("data"), str) or not isinstance(content.get("options"), dict):
            raise UserError(f"{about} is damaged: it does not say what the run was trained on.")
        try:
            with table.open(encoding="utf-8-sig", errors="surrogateescape", newline="") as file:
                reader = csv.reader(file)
                if tuple(next(reader, ())) != SplitRow._fields:
                    raise csv.Error("its header has changed")
                rows = [SplitRow._make(map(unescape_cell, cells)) for cells in reader]
        except OSError as error:
            raise UserError(f"Cannot read {table}: {error.strerror}.") from error
        except (csv.Error, TypeError) as error:
            raise UserError(f"{table} is damaged ({error}). Restore it, or use the run's model folder.") from error
        return cls(content["data"], DataOptions.parse(content["options"], about), rows)

    def count_learnt(self, source: str, rows: Iterable[SplitRow]) -> int:
        """How many test rows of another split show a picture, or a patient, that this run trained or validated on."""
        seen = [row for row in self.rows if row.part in ("train", "val")]
        pictures = {row.picture for row in seen}
        patients = {row.patient for row in seen if row.patient and source == self.data}
        return sum(row.picture in pictures or row.patient in patients for row in rows if row.part == "test")

    def options_for(self, source: Source) -> DataOptions:
        """The run's way of reading, for a source that may be the run's in another place. What the user gives wins."""
        options = self.options
        if options.images and isinstance(source.data, Path):
            # The images may have moved with the sheet.
            moved = source.data.parent / os.path.relpath(options.images, Path(self.data).parent)
            options = options.model_copy(update={"images": str(moved) if moved.is_dir() else options.images})
        # A label map for another site's labels, given in the same command, must not undo the run's.
        label_map = options.label_map | source.options.label_map
        return options.model_copy(update=source.options.model_dump(exclude_defaults=True) | {"label_map": label_map})


def differences(saved: Iterable[SplitRow], present: Iterable[SplitRow]) -> list[str]:
    """What changed, naming the files."""
    before, after = ({row.id: row for row in rows if row.part != EXCLUDED} for rows in (saved, present))
    changes = [f"{name} is gone" for name in before if name not in after]
    changes += [f"{name} is new" for name in after if name not in before]
    both = [(row, after[name]) for name, row in before.items() if name in after and row != after[name]]
    for old, new in both:
        changes += [f"{old.id} has other pixels"] if old.picture != new.picture else []
        for role in ("label", "patient", "site"):
            if getattr(old, role) != getattr(new, role):
                changes.append(f"{old.id} has the {role} {getattr(new, role)!r}, and had {getattr(old, role)!r}")
    # One changed file moves many others to another part. Those moves are news only when nothing else is.
    return changes or [f"{old.id} is in the {new.part} part, and was in {old.part}" for old, new in both]
