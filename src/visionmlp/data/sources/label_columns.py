"""Where a row's label is: in one column, in a column for each image, or in a column of 0 and 1 for each class."""

import re
from dataclasses import dataclass

from visionmlp.core.errors import UserError, counted, listed
from visionmlp.core.naming import option
from visionmlp.data.sources.columns import Columns, no_usual_name, unreadable_header
from visionmlp.data.sources.id_columns import describes_a_person
from visionmlp.data.sources.other_targets import NO_MULTI_LABEL
from visionmlp.data.sources.tables import Table, cell_at
from visionmlp.tasks.classification.class_names import words_of

_SET = re.compile(r"1([.,]0+)?|true|yes", re.IGNORECASE)
_NOT_SET = re.compile(r"(0([.,]0+)?|false|no)?", re.IGNORECASE)
_MOST_VALUES_OF_A_LABEL = 20


@dataclass(frozen=True)
class LabelColumns:
    by_image: dict[int, list[int]]  # for each image column, the columns that hold its label
    header: list[str]

    @property
    def used(self) -> list[int]:
        return list(dict.fromkeys(at for own in self.by_image.values() for at in own))

    def label(self, cells: list[str], image_column: int) -> str:
        own = self.by_image[image_column]
        if len(own) == 1:
            return cell_at(cells, own[0])
        return next((self.header[at] for at in own if _SET.fullmatch(cell_at(cells, at))), "")


def find_label_columns(origin: str, table: Table, columns: Columns) -> LabelColumns:
    images, labels = columns["image"], columns.get("label") or _unnamed_class_columns(origin, table, columns)
    pairs = None
    if len(labels) > 1 and not (pairs := _paired_by_name(table.header, images, labels)):
        if all(_is_binary(table, at) for at in labels):
            _refuse_several_classes(origin, table, labels)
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


def _unnamed_class_columns(origin: str, table: Table, columns: Columns) -> list[int]:
    """The columns of 0 and 1, if nothing else could be the label."""
    used = {at for own in columns.values() for at in own}
    binary, rivals = [], []
    for at, name in enumerate(table.header):
        values = set(table.column(at)) - {""}
        if at in used or not name or not values or describes_a_person(name):
            continue
        if _is_binary(table, at):
            binary.append(at)
        elif 1 < len(values) <= min(_MOST_VALUES_OF_A_LABEL, len(table.rows) / 2):
            rivals.append(at)
    if len(binary) < 2:
        raise unreadable_header(origin, table.header, no_usual_name("label"))
    if rivals:
        classes = option("label_column", [table.header[at] for at in binary])
        problem = f"{no_usual_name('label')} If each column of 0 and 1 is a class, give {classes}."
        raise unreadable_header(origin, table.header, problem)
    without = sum(not any(_SET.fullmatch(cell_at(cells, at)) for at in binary) for _, cells in table.rows)
    if (
        without > len(table.rows) / 20
    ):  # All zeros may be a class, such as the healthy, or the columns may be unrelated.
        names = [table.header[at] for at in binary]
        problem = (
            f"{no_usual_name('label')} There is no 1 among {listed(names)} in {counted(without, 'row')}. Name one "
            f"column to tell that finding from its absence; or add a column for those rows' class, and name them all."
        )
        raise unreadable_header(origin, table.header, problem)
    return binary


def _refuse_several_classes(origin: str, table: Table, labels: list[int]) -> None:
    several = []
    for number, cells in table.rows:
        if sum(bool(_SET.fullmatch(cell_at(cells, at))) for at in labels) > 1:
            several.append(number)
    if several:
        raise UserError(
            f"{origin} has more than one 1 among {listed(table.header[at] for at in labels)} in "
            f"{counted(len(several), 'row')}, first in row {several[0]}. {NO_MULTI_LABEL} "
            f"With {option('label_column')}, name one column to tell that finding from its absence, "
            "or the columns of classes that exclude each other."
        )
