"""The directions in which SPC moves a map: `dir` in equation 1 of the Caterpillar paper."""

from collections.abc import Collection

from visionmlp.core.errors import UserError

Directions = int | Collection[str]

# (rows, columns) from a position to the one that it reads. A map that moves up reads the row below.
# Stored weights hold their directions in this order.
STEPS = {
    "up": (1, 0),
    "down": (-1, 0),
    "right": (0, -1),
    "left": (0, 1),
    "up-left": (1, 1),
    "up-right": (1, -1),
    "down-left": (-1, 1),
    "down-right": (-1, -1),
    "center": (0, 0),
}
_ALL = tuple(STEPS)
_PAPER_SETS = {4: _ALL[:4], 5: (*_ALL[:4], "center"), 8: _ALL[:8], 9: _ALL}


def direction_names(directions: Directions) -> tuple[str, ...]:
    """The names in one of the paper's sets, or the given ones, in the order of `STEPS`."""
    if isinstance(directions, str):
        directions = directions.split(",")
    if not isinstance(directions, Collection):
        if directions not in _PAPER_SETS:
            raise UserError(
                f"directions cannot be {directions!r}: choose one of 4, 5, 8, 9, or give names such as up,left."
            )
        return _PAPER_SETS[directions]
    names = [str(name).strip().replace("centre", "center") for name in directions]
    for name in names:
        if name not in STEPS:
            raise UserError(f"{name!r} is not a direction. Choose among {', '.join(STEPS)}.")
        if names.count(name) > 1:
            raise UserError(f"directions has {name} twice. Give each direction once.")
    if not names:
        raise UserError(f"directions is empty. Choose among {', '.join(STEPS)}.")
    return tuple(name for name in STEPS if name in names)


def shortest_form(directions: Directions) -> int | tuple[str, ...]:
    """One spelling for each set: its number if it is one of the paper's, else its names."""
    names = direction_names(directions)
    return len(names) if names in _PAPER_SETS.values() else names
