"""An image's labels as one text: `cyst|scar` has two, and `cyst|?scar` has a cyst and may have a scar."""

from collections.abc import Iterable

SEPARATOR = "|"
_UNKNOWN = "?"


def join_labels(present: Iterable[str], unknown: Iterable[str] = ()) -> str:
    return SEPARATOR.join([*present, *(_UNKNOWN + name for name in unknown)])


def split_labels(text: str) -> tuple[list[str], list[str]]:
    """The labels that are present, and those of which that is not known. All others are absent."""
    present, unknown = [], []
    for part in filter(None, text.split(SEPARATOR)):
        if part.startswith(_UNKNOWN):
            unknown.append(part.removeprefix(_UNKNOWN))
        else:
            present.append(part)
    return present, unknown
