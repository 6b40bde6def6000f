"""The columns of a file that predicts a number, or several labels."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from visionmlp.core.errors import UserError, listed
from visionmlp.core.naming import option
from visionmlp.data.labels import match_name
from visionmlp.data.sources.columns import columns_among
from visionmlp.data.sources.label_lists import NO_FINDING
from visionmlp.data.sources.measurements import ambiguous_comma, number_in
from visionmlp.data.sources.tables import Table, cell_at
from visionmlp.evaluation.prediction_files.answer import DECISION_COLUMNS, MISSING, Answer
from visionmlp.tasks import Task
from visionmlp.tasks.multilabel.label_sets import SEPARATOR


class NumberColumn:
    def __init__(self, path: Path, table: Table, task: Task) -> None:
        self.used = columns_among(DECISION_COLUMNS, table.header)
        if not self.used and len(list(filter(None, table.header))) == 2:
            self.used = columns_among([*task.classes, "score", "value"], table.header)
        if len(self.used) != 1:
            header = listed(filter(None, table.header))
            raise UserError(f"{path} needs one column `prediction` with numbers. The header seems to be {header}.")
        if example := ambiguous_comma(table.column(self.used[0])):
            raise UserError(f"In {path}, the comma of {example!r} could mark decimals or thousands. Use a point.")

    def are_filled(self, cells: Sequence[str]) -> bool:
        return cell_at(cells, self.used[0]).casefold() not in MISSING

    def answer_in(self, cells: Sequence[str]) -> Answer:
        text = cell_at(cells, self.used[0])
        if (value := number_in(text)) is None:
            raise UserError(f"the prediction {text!r} is not a number")
        return Answer(value, ())


class LabelListColumns:
    """A column `p_LABEL` for each label, a column `prediction` with labels joined by a bar, or both."""

    def __init__(self, path: Path, table: Table, task: Task, label_map: Mapping[str, str]) -> None:
        self.classes, self.label_map = task.classes, label_map
        names = [match_name(f"p_{name}", table.header) for name in task.classes]
        self.scores = [table.header.index(name) for name in names if name]
        # `p_red` would pass for `pred`.
        self.decision = [at for at in columns_among(DECISION_COLUMNS, table.header) if at not in self.scores]
        self.used = [*self.decision, *self.scores]
        if len(self.scores) not in (0, len(task.classes)) or len(self.decision) > 1 or not self.used:
            raise UserError(
                f"{path} needs one column `prediction` with labels joined by {SEPARATOR}, or all the columns "
                f"{listed(f'p_{name}' for name in task.classes)}. The header seems to be "
                f"{listed(filter(None, table.header))}."
            )

    def are_filled(self, cells: Sequence[str]) -> bool:
        """Beside probabilities, a blank prediction is no label, as `predict` writes it. Alone, it is no answer."""
        return all(cell_at(cells, at).casefold() not in MISSING for at in self.scores or self.decision)

    def answer_in(self, cells: Sequence[str]) -> Answer:
        scores = []
        for at in self.scores:
            if (score := number_in(cell_at(cells, at))) is None or not 0 <= score <= 1:
                raise UserError(f"the probability {cell_at(cells, at)!r} is not a number from 0 to 1")
            scores.append(score)
        if not self.decision:
            return Answer(tuple(score >= 0.5 for score in scores), tuple(scores))
        parts = filter(None, map(str.strip, cell_at(cells, self.decision[0]).split(SEPARATOR)))
        present = [self._label(part) for part in parts if not NO_FINDING.fullmatch(part)]
        return Answer(tuple(np.isin(self.classes, present).tolist()), tuple(scores))

    def _label(self, text: str) -> str:
        old = match_name(text, self.label_map)
        name = match_name(text, self.classes) or (old and match_name(self.label_map[old].strip(), self.classes))
        if not name:
            remedy = f"join labels by {SEPARATOR}, or use {option('label_map')}"
            raise UserError(f"the label {text!r} is not one of {listed(self.classes)}; {remedy}")
        return name
