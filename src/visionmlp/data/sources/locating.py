"""Finding the image that a cell of a table means."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from visionmlp.core.errors import UserError
from visionmlp.core.naming import option
from visionmlp.data.labels import folded
from visionmlp.data.sources.walking import has_image_suffix, walk

_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")


class HeldImages:
    """For a table that holds the images themselves. Each cell has been replaced by its row number."""

    root = None

    def __init__(self, images: Sequence[Any]) -> None:
        self._images = images

    def find(self, cell: str) -> list[str]:
        return [cell]

    def image(self, name: str) -> Any:
        return self._images[int(name)]


class Locator:
    """Finds files in and below `root`. Without `search`, a cell must be a file's exact path."""

    def __init__(self, root: Path, search: bool = True) -> None:
        if search and not os.path.isdir(root):  # noqa: PTH112 (Path.is_dir raises on a folder that may not be entered)
            raise UserError(f"{option('images')} must name a folder, and {root} is none.")
        self.root, self._search = root, search
        self._root_steps = [folded(step) for step in root.parts]

    def find(self, cell: str) -> list[str]:
        """Every file that fits, named from the root. The extension and leading folders may be left out."""
        name = cell.replace("\\", "/")
        path = os.path.normpath(self.root / name)
        if os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises on a name that is too long)
            file = path.removeprefix(f"{self.root}{os.sep}")
            if file == path and not _ABSOLUTE.match(name):  # `../photos/1.jpg` keeps its name when both folders move.
                file = os.path.normpath(name)
            return [file.replace(os.sep, "/")]

        steps = [step for step in folded(name).split("/") if step not in ("", ".")]
        files = self._by_name.get(steps[-1], []) if steps and self._search else []
        fitting = [file for file in files if self._fits(steps[:-1], file, bool(_ABSOLUTE.match(name)))]
        # Where case tells files apart, the spelling of the cell decides.
        exact = [file for file in fitting if name.rpartition("/")[2] in _names_of(file)]
        return exact or fitting

    def image(self, name: str) -> str:
        return os.path.normpath(self.root / name)

    def _fits(self, wanted: list[str], file: str, is_absolute: bool) -> bool:
        """`a/1.jpg` never finds `b/1.jpg`: a missing image must not be replaced by another."""
        own = folded(file).split("/")[:-1]
        # A path from another machine fits if it ends with the file's path from the root.
        return _ends_with(self._root_steps + own, wanted) or (is_absolute and _ends_with(wanted, own))

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for file, _ in walk(self.root):
            for name in _names_of(file):
                index[folded(name)].append(file)
        return index


def _names_of(file: str) -> list[str]:
    name = file.rpartition("/")[2]
    return [name, name.rpartition(".")[0]] if has_image_suffix(name) else [name]


def _ends_with(steps: list[str], end: list[str]) -> bool:
    return not end or steps[-len(end) :] == end
