"""What a decision threshold is set for."""

from typing import NamedTuple, Self

from visionmlp.core.errors import UserError
from visionmlp.core.naming import option


class Aim(NamedTuple):
    metric: str  # sensitivity or specificity
    value: float

    @classmethod
    def of(cls, sensitivity: float | None, specificity: float | None) -> Self | None:
        if sensitivity and specificity:
            raise UserError(
                f"Give {option('sensitivity')} or {option('specificity')}, not both: one threshold can set only one."
            )
        if sensitivity:
            return cls("sensitivity", sensitivity)
        return cls("specificity", specificity) if specificity else None

    def __str__(self) -> str:
        return f"a {self.metric} of {100 * self.value:g}%"
