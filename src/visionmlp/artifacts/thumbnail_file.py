"""`split.thumbnails`: a run's pictures in small, by which `evaluate` knows their near copies.

A line of text gives the format's version and the number of thumbnails. Then each follows as `packed` gives it.
"""

import re
from pathlib import Path

from visionmlp.artifacts.versions import NEWEST, check_version
from visionmlp.core.errors import UserError
from visionmlp.core.files import replacing
from visionmlp.data.copies.thumbnails import Thumbnails

_HEADER = re.compile(rb"visionmlp thumbnails (\d+) (\d+)\n")


def write_thumbnails(path: Path, thumbnails: Thumbnails) -> None:
    with replacing(path) as partial, partial.open("wb") as file:
        file.write(b"visionmlp thumbnails %d %d\n" % (NEWEST["thumbnails"], len(thumbnails)))
        for picture in thumbnails:
            file.write(thumbnails.packed(picture))


def read_thumbnails(path: Path) -> Thumbnails:
    damaged = UserError(f"{path} is damaged. Restore it, or delete it: the run's source then stands in for it.")
    try:
        with path.open("rb") as file:
            header = _HEADER.fullmatch(file.readline(64))
        if not header:
            raise damaged
        check_version("thumbnails", path, int(header[1]))
        thumbnails = Thumbnails(path.open("rb"), start=header.end())
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    if len(thumbnails) != int(header[2]):
        raise damaged
    return thumbnails
