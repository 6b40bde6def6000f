"""Where a row's label is: in one column, in a column for each image, or in a column of 0 and 1 for each class."""

import re
from dataclasses import dataclass

from visionmlp.core.errors import UserError, counted, listed
from visionmlp.core.naming import option
from visionmlp.core.task_names import MULTILABEL, REGRESSION, TaskName
from visionmlp.data.sources.columns import Columns, no_usual_name, unreadable_header
from visionmlp.data.sources.id_columns import describes_a_person
from visionmlp.data.sources.label_lists import row_text
from visionmlp.data.sources.leaving_out import NO_LABEL
from visionmlp.data.sources.tables import Table, cell_at
from visionmlp.tasks.classification.class_names import words_of

_SET = re.compile(r"1([.,]0+)?|true|yes", re.IGNORECASE)
_NOT_SET = re.compile(r"(0([.,]0+)?|false|no)?", re.IGNORECASE)
_MOST_VALUES_OF_A_LABEL = 20


@dataclass(frozen=True)
class LabelColumns:
    by_image: dict[int, list[int]]  # for each image column, the columns that hold its label
    header: list[str]
    has_several: bool = False  # whether an image may have a 1 in any number of the columns

    @property
    def used(self) -> list[int]:
        return list(dict.fromkeys(at for own in self.by_image.values() for at in own))

    def label(self, cells: list[str], image_column: int) -> str:
        own = self.by_image[image_column]
        if self.has_several:
            return row_text([self.header[at] for at in own], (_state(cell_at(cells, at)) for at in own))
        if len(own) == 1:
            return cell_at(cells, own[0])
        return next((self.header[at] for at in own if _SET.fullmatch(cell_at(cells, at))), "")


def find_label_columns(origin: str, table: Table, columns: Columns, task: TaskName | None = None) -> LabelColumns:
    images, labels = columns["image"], columns.get("label") or _unnamed_class_columns(origin, table, columns, task)
    pairs = None
    if task == MULTILABEL and len(labels) == 1 and all(map(_is_state, set(table.column(labels[0])))):
        return _findings_of(origin, table, images, labels)
    if len(labels) > 1 and not (pairs := _paired_by_name(table.header, images, labels)):
        several = _rows_with_several(table, labels)
        are_states = all(_is_state(cell) for at in labels for cell in set(table.column(at)))
        if task == MULTILABEL and (are_states or len(labels) != len(images)):
            return _findings_of(origin, table, images, labels)
        if several and are_states and task is None and "label" in columns:
            return _findings_of(origin, table, images, labels)
        if task != REGRESSION and all(_is_binary(table, at) for at in labels):
            if several:
                raise _several_classes(origin, table, labels, several)
        elif len(labels) == len(images):
            pairs = {image: [label] for image, label in zip(images, labels, strict=True)}
        else:
            raise UserError(
                f"{origin}: an image has one label, and {option('label_column')} names "
                f"{listed(table.header[at] for at in labels)}. Give one column, one for each image column, or a "
                "column of 0 and 1 for each class."
            )
    return LabelColumns(pairs or dict.fromkeys(images, labels), table.header)


def _paired_by_name(header: list[str], images: list[int], labels: list[int]) -> dict[int, list[int]] | None:
    """`Left image` goes with `Left grade`, in whichever order they were given."""
    words = {at: set(words_of(header[at])) for at in (*images, *labels)}
    shared = set.intersection(*(words[at] for at in images))
    pairs = {image: [at for at in labels if words[at] & (words[image] - shared)] for image in images}
    is_one_each = all(len(own) == 1 for own in pairs.values())
    return pairs if is_one_each and sorted(own[0] for own in pairs.values()) == sorted(labels) else None


def _is_binary(table: Table, at: int) -> bool:
    return all(_SET.fullmatch(cell) or _NOT_SET.fullmatch(cell) for cell in set(table.column(at)))


def _unnamed_class_columns(origin: str, table: Table, columns: Columns, task: TaskName | None) -> list[int]:
    """The columns of 0 and 1, if nothing else could be the label."""
    used = {at for own in columns.values() for at in own}
    binary, rivals = [], []
    for at, name in enumerate(table.header):
        values = set(table.column(at)) - {""}
        if at in used or not name or not values or describes_a_person(name):
            continue
        if _is_binary(table, at) or (task == MULTILABEL and all(map(_is_state, values))):
            binary.append(at)
        elif 1 < len(values) <= min(_MOST_VALUES_OF_A_LABEL, len(table.rows) / 2):
            rivals.append(at)
    if len(binary) < 2 or task == REGRESSION:
        raise unreadable_header(origin, table.header, no_usual_name("label"))
    if rivals:
        classes = option("label_column", [table.header[at] for at in binary])
        problem = f"{no_usual_name('label')} If each column of 0 and 1 is a class, give {classes}."
        raise unreadable_header(origin, table.header, problem)
    without = sum(not any(_SET.fullmatch(cell_at(cells, at)) for at in binary) for _, cells in table.rows)
    # All zeros may be a class, such as the healthy, or the columns may be unrelated.
    if task != MULTILABEL and without > len(table.rows) / 20:
        names = [table.header[at] for at in binary]
        problem = (
            f"{no_usual_name('label')} There is no 1 among {listed(names)} in {counted(without, 'row')}. Name one "
            f"column to tell that finding from its absence; or add a column for those rows' class, and name them all; "
            f"or give {option('task', MULTILABEL)}."
        )
        raise unreadable_header(origin, table.header, problem)
    return binary


def _rows_with_several(table: Table, labels: list[int]) -> list[int]:
    several = []
    for number, cells in table.rows:
        if sum(bool(_SET.fullmatch(cell_at(cells, at))) for at in labels) > 1:
            several.append(number)
    return several


def _several_classes(origin: str, table: Table, labels: list[int], rows: list[int]) -> UserError:
    return UserError(
        f"{origin} has more than one 1 among {listed(table.header[at] for at in labels)} in "
        f"{counted(len(rows), 'row')}, first in row {rows[0]}. If an image can have several of these labels, give "
        f"{option('task', MULTILABEL)}. If not, name with {option('label_column')} one column to tell that finding "
        "from its absence, or the columns of classes that exclude each other."
    )


def _findings_of(origin: str, table: Table, images: list[int], labels: list[int]) -> LabelColumns:
    """A column of 0 and 1 for each label."""
    for at in labels:
        if others := sorted(cell for cell in set(table.column(at)) if not _is_state(cell)):
            raise UserError(
                f"{origin}: the column {table.header[at]!r} holds {listed(others, 3)}. As one of several label "
                "columns it takes 1, 0, and a blank cell for what is unknown or uncertain."
            )
    if len({table.header[at] for at in labels}) < len(labels):
        raise UserError(f"{origin} has two label columns of one name. Rename one.")
    return LabelColumns(dict.fromkeys(images, labels), table.header, has_several=True)


def _is_state(cell: str) -> bool:
    return bool(_SET.fullmatch(cell) or _NOT_SET.fullmatch(cell) or NO_LABEL.fullmatch(cell))


def _state(cell: str) -> bool | None:
    return None if not cell or NO_LABEL.fullmatch(cell) else bool(_SET.fullmatch(cell))
