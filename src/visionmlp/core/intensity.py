"""The rules by which values of more than 8 bits become brightness, as a recipe and a model write them."""

import math
from typing import Any

from visionmlp.core.errors import UserError

OWN_RANGE = "min-max"
AS_IS = "as-is"


def intensity_rule(given: Any) -> str:
    """The one spelling of a rule: `min-max`, `as-is`, or a window such as `-1000:400`, which may come as a pair."""
    if isinstance(given, str) and given in (OWN_RANGE, AS_IS):
        return given
    return ":".join(repr(end).removesuffix(".0") for end in window_ends(given))


def window_ends(given: Any) -> tuple[float, float]:
    try:
        low, high = map(float, given.split(":") if isinstance(given, str) else given)
    except (TypeError, ValueError) as error:
        raise UserError(
            f"The intensity rule must be {OWN_RANGE}, {AS_IS} or a window LOW:HIGH such as -1000:400, not {given!r}."
        ) from error
    if not (low < high and math.isfinite(high - low)):
        raise UserError(f"The intensity window {given!r} must have finite ends, the lower one first.")
    return low, high
