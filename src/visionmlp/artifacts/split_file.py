"""A run's split on disk: `split.csv` has a row an image, and `split.json` its version and how the source was read."""

import csv
import os
from collections import Counter
from contextlib import suppress
from functools import partial
from pathlib import Path

from visionmlp.artifacts.card_file import read_card
from visionmlp.artifacts.locating import CONFIG
from visionmlp.artifacts.thumbnail_file import read_thumbnails, write_thumbnails
from visionmlp.artifacts.versions import NEWEST, check_version
from visionmlp.config.data import DataOptions
from visionmlp.core.errors import UserError
from visionmlp.core.files import absolute, read_json, unescape_cell, write_csv, write_json
from visionmlp.data.manifest import SPLITS
from visionmlp.data.splits.record import SplitRecord, SplitRow

_HEADER = ["id", "label", "patient", "site", "part", "picture", "reason"]
_THUMBNAILS = "split.thumbnails"


def write_split(run: Path, record: SplitRecord) -> None:
    options = record.options.model_dump(exclude_defaults=True, exclude={"cache_gb"})
    if "images" in options:
        options["images"] = str(absolute(options["images"]))
    write_csv(run / "split.csv", [_HEADER, *record.rows])
    if record.thumbnails:
        write_thumbnails(run / _THUMBNAILS, record.thumbnails())
    about = {"format_version": NEWEST["split"], "data": record.location, "options": options}
    write_json(run / "split.json", about | {"rows": len(record.rows), "joins_near_copies": record.joins_near_copies})


def read_split(run: Path) -> SplitRecord:
    about, table = run / "split.json", run / "split.csv"
    content = read_json(about)
    check_version("split", about, content.get("format_version"))
    if not isinstance(content.get("data"), str) or not isinstance(content.get("options"), dict):
        raise UserError(f"{about} is damaged: it does not say what the run was trained on.")
    try:
        with table.open(encoding="utf-8-sig", errors="surrogateescape", newline="") as file:
            reader = csv.reader(file)
            if next(reader, None) != _HEADER:
                raise csv.Error("its header has changed")
            rows = [SplitRow._make(map(unescape_cell, cells)) for cells in reader]
        if _is_cut_short(table, rows, content.get("rows")):
            raise csv.Error("it is cut short")
    except OSError as error:
        raise UserError(f"Cannot read {table}: {error.strerror}.") from error
    except (csv.Error, TypeError) as error:
        raise UserError(f"{table} is damaged ({error}). Restore it, or use the run's model folder.") from error
    options = DataOptions.parse(content["options"], about)
    thumbnails = partial(read_thumbnails, run.absolute() / _THUMBNAILS) if (run / _THUMBNAILS).exists() else None
    return SplitRecord(content["data"], options, rows, bool(content.get("joins_near_copies")), thumbnails)


def _is_cut_short(table: Path, rows: list[SplitRow], written: object) -> bool:
    """Without its rows, the images that the model was trained on would be scored as unseen."""
    with table.open("rb") as file:
        file.seek(-1, os.SEEK_END)
        if file.read() != b"\n":
            return True
    if isinstance(written, int):
        return len(rows) < written
    # The first release did not count the rows, but its model says how many images each split had.
    counts = Counter(row.split for row in rows)
    with suppress(UserError, KeyError, TypeError):
        expected = read_card(table.parent / "model" / CONFIG).training["images"]
        return any(counts[split] < expected[split] for split in SPLITS)
    return not counts["train"] or not counts["val"]
