"""A run's split on disk: `split.csv` has a row an image, and `split.json` its version and how the source was read."""

import csv
from pathlib import Path

from visionmlp.artifacts.versions import NEWEST, check_version
from visionmlp.config.data import DataOptions
from visionmlp.core.errors import UserError
from visionmlp.core.files import absolute, read_json, unescape_cell, write_csv, write_json
from visionmlp.data.splits.record import SplitRecord, SplitRow

_HEADER = ["id", "label", "patient", "site", "part", "picture", "reason"]


def write_split(run: Path, record: SplitRecord) -> None:
    options = record.options.model_dump(exclude_defaults=True, exclude={"cache_gb"})
    if "images" in options:
        options["images"] = str(absolute(options["images"]))
    write_csv(run / "split.csv", [_HEADER, *record.rows])
    write_json(run / "split.json", {"format_version": NEWEST["split"], "data": record.location, "options": options})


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
    except OSError as error:
        raise UserError(f"Cannot read {table}: {error.strerror}.") from error
    except (csv.Error, TypeError) as error:
        raise UserError(f"{table} is damaged ({error}). Restore it, or use the run's model folder.") from error
    return SplitRecord(content["data"], DataOptions.parse(content["options"], about), rows)
