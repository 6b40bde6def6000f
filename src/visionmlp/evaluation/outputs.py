"""Checks and names that `evaluate` and `explain` share."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from visionmlp.core.errors import UserError


def refuse_overwriting(out: Path, names: Iterable[str]) -> None:
    """Called before the work, so that none is wasted."""
    nearest = next(folder for folder in (out, *out.absolute().parents) if os.path.lexists(folder))
    if not nearest.is_dir():
        raise UserError(f"{nearest} is not a folder. Give --out a folder.")
    if not os.access(nearest, os.W_OK):
        raise UserError(f"Cannot write in {nearest}. Give another --out.")
    for name in names:
        if os.path.lexists(out / name):
            raise UserError(f"{out / name} exists, and is never overwritten. Give another --out, or remove it.")


def distinct_names(short: Sequence[str], given: Sequence[str], what: str) -> list[str]:
    """The short names; where two are equal, the paths as given."""
    if not given:
        raise UserError(f"Give at least one {what}.")
    for path, count in Counter(Path(path).resolve() for path in given).items():
        if count > 1:
            raise UserError(f"The {what} {path} is given twice.")
    names = [name if short.count(name) == 1 else path for name, path in zip(short, given, strict=True)]
    return names if len(set(names)) == len(names) else list(given)


def model_names(paths: Sequence[str]) -> list[str]:
    folders = [Path(path).resolve() for path in paths]
    short = [one.parent.name if one.is_dir() and (one.parent / "run.json").exists() else one.name for one in folders]
    return distinct_names(short, paths, "model")
