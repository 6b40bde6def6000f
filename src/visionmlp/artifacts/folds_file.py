"""folds.csv: which fold each training and validation image of a run is in."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path

from visionmlp.core.errors import UserError
from visionmlp.core.files import unescape_cell, write_csv

FOLDS_FILE = "folds.csv"


def write_folds(run: Path, ids: Sequence[str], numbers: Iterable[int]) -> None:
    write_csv(run / FOLDS_FILE, [("id", "fold"), *zip(ids, numbers, strict=True)])


def read_folds(run: Path, ids: Sequence[str], count: int) -> list[int]:
    """The fold of each of `ids`."""
    path = run / FOLDS_FILE
    damaged = f"{path} is damaged: it does not give each image one of the {count} folds. Restore it."
    try:
        with path.open(encoding="utf-8-sig", errors="surrogateescape", newline="") as file:
            folds = {unescape_cell(row["id"]): int(row["fold"]) for row in csv.DictReader(file)}
        numbers = [folds[name] for name in ids]
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    except (csv.Error, KeyError, TypeError, ValueError) as error:
        raise UserError(damaged) from error
    if set(numbers) != set(range(1, count + 1)):
        raise UserError(damaged)
    return numbers
