"""The newest version of each stored format. tests/stored keeps a file of every version, which must stay readable."""

from pathlib import Path

from visionmlp.core.errors import UserError
from visionmlp.data.cache import folder

NEWEST = {
    "model folder": 3,  # Only a model that needs it is written as version 3, and any other as version 2.
    "export": 3,  # The same; and one with a single input as version 1.
    "ensemble": 1,
    "calibration": 1,
    "run": 2,  # A classifier's run without folds is still written as version 1.
    "checkpoint": 1,
    "split": 1,
    "thumbnails": 1,
    "recipe": 1,
    "scores": 2,  # Those of classification are still written as version 1.
    "study": 1,
    "plan": 1,
    "bench": 1,
    "audit cache": folder.VERSION,  # A file of another version is not read, but made again.
}


def check_version(kind: str, path: Path, found: object) -> None:
    """Refuse a stored file that has no version, or one that this release does not know."""
    if isinstance(found, str) and found.isdecimal():  # Our YAML reader leaves numbers as text.
        found = int(found)
    if not isinstance(found, int) or found < 1:
        raise UserError(f"{path} is damaged, or was not written by visionmlp: it has no valid format version.")
    if found > NEWEST[kind]:
        raise UserError(
            f"{path} has format version {found}, and this visionmlp reads up to {NEWEST[kind]}. Upgrade it."
        )
