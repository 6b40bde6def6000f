"""What one row of a file says, whatever the task."""

from typing import Any, NamedTuple

DECISION_COLUMNS = ("prediction", "predicted", "pred", "reading", "decision")
MISSING = ("", "na", "n/a", "nan", "#n/a")


class Answer(NamedTuple):
    decision: Any  # in the form of the task's targets, or None
    scores: tuple[float, ...]  # one for each class, one for the positive class, or none
