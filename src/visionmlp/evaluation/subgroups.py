"""A sheet's other columns: their values for each image, and the subgroups that they divide a set into."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, pairwise

import numpy as np

from visionmlp.config.evaluation import EvaluateOptions
from visionmlp.core.errors import UserError, did_you_mean, listed
from visionmlp.core.naming import option
from visionmlp.core.terminal import log
from visionmlp.data import Sample, Source
from visionmlp.data.findings import stop_if_fatal
from visionmlp.data.labels import alike, natural_order
from visionmlp.data.sources.columns import columns_named
from visionmlp.data.sources.measurements import ambiguous_comma, number_in
from visionmlp.data.sources.tables import cell_at

MOST_GROUPS = 50
_MOST_CODES = 7  # A column with more different numbers than this holds a measurement, and is put in bins.
_ROLES = ("site", "label", "split", "patient")  # A source without a sheet may know these too.
_EACH = ":each"
_CUTS = re.compile(r"(.+):(-?\d+(?:\.\d+)?(?:,-?\d+(?:\.\d+)?)*)", re.ASCII)


def column_and_cuts(given: str) -> tuple[str, list[float]]:
    """`age:50,65` is the column `age`, cut at 50 and 65. `scanner:each` is a column of codes, and has no cuts."""
    given = given.removesuffix(_EACH)
    match = _CUTS.fullmatch(given)
    return (match[1], sorted(set(map(float, match[2].split(","))))) if match else (given, [])


def values_of(column: str, samples: Sequence[Sample]) -> list[str | None]:
    """None for an image whose source has no such column."""
    places: dict[int, list[int]] = {}
    values: list[str | None] = []
    for sample in samples:
        found: list[int] = []
        if sample.row:
            header = sample.row.header
            if id(header) not in places:
                places[id(header)] = columns_named(column, header)
            found = places[id(header)]
            if len(found) > 1:
                raise UserError(f"Several columns are named {column!r}. Rename all but one.")
        if found and sample.row:
            values.append(cell_at(sample.row.cells, found[0]))
        else:
            values.append(getattr(sample, column.casefold()) if column.casefold() in _ROLES else None)
    return values


def check_columns(options: EvaluateOptions, sources: Sequence[Source]) -> None:
    """Before any model runs."""
    wanted = [("by", column_and_cuts(by)[0]) for by in options.by] + [("carry", name) for name in options.carry]
    for setting, column in wanted:
        lacking = []
        for source in sources:
            stop_if_fatal(source.manifest.findings)
            if set(values_of(column, source.manifest.samples)) <= {None}:
                lacking.append(source.name)
        if len(lacking) == len(sources):
            rows = [sample.row for source in sources for sample in source.manifest.samples[:1] if sample.row]
            header = list(dict.fromkeys(filter(None, chain.from_iterable(row.header for row in rows))))
            known = (
                f"{did_you_mean(column, header)} The columns are {listed(header)}." if header else " It needs a sheet."
            )
            raise UserError(f"There is no column {column!r} for {option(setting)}.{known}")
        if lacking:
            log.warning(f"There is no column {column!r} in {listed(lacking)}.")
    for by in options.by:
        values = values_of(column_and_cuts(by)[0], [sample for source in sources for sample in source.manifest.samples])
        if cases := alike({value for value in values if value and _number(value) is None}):
            log.warning(f"Some values of {by!r} differ only in case or spacing, and are separate groups: {cases[0]}.")


@dataclass(frozen=True)
class Grouping:
    column: str
    cuts: Sequence[float]  # empty for a column that is not put in bins

    def divide(self, samples: Sequence[Sample]) -> list[tuple[str | None, np.ndarray]]:
        """Each group's name and rows: the bins, then any text, then the blank cells, whose name is None."""
        values = values_of(self.column, samples)
        if set(values) == {None}:
            return []
        bins = self._bin_names()
        rows_of: dict[str | None, list[int]] = defaultdict(list)
        for row, value in enumerate(values):
            number = _number(value)
            if number is None:
                rows_of[value or None].append(row)
            else:  # 1 and 1.0 are one group.
                group = bins[np.searchsorted(self.cuts, number, side="right")] if bins else f"{number:.15g}"
                rows_of[group].append(row)
        names = [*bins, *natural_order(name for name in rows_of if name and name not in bins), None]
        return [(name, np.array(rows_of[name])) for name in names if name in rows_of]

    def _bin_names(self) -> list[str]:
        if not self.cuts:
            return []
        ends = [f"{cut:.15g}" for cut in self.cuts]
        return [f"under {ends[0]}", *(f"{low} to under {high}" for low, high in pairwise(ends)), f"{ends[-1]} and over"]


def groupings_for(
    given: Sequence[str], sets: Sequence[Sequence[Sample]], labels_are_codes: bool = True
) -> list[Grouping]:
    """All sets and models get the same bins."""
    samples = list(
        {(sample.id, id(sample.row and sample.row.header)): sample for own in sets for sample in own}.values()
    )
    groupings = []
    roles = [role for role in _ROLES if role != "label" or labels_are_codes]
    for by in dict.fromkeys(given):
        column, cuts = column_and_cuts(by)
        cells = values_of(column, samples)
        values = list(filter(None, cells))
        _refuse_ambiguous_commas(column, values)
        numbers = [number for value in values if (number := _number(value)) is not None]
        if cuts and not numbers:
            raise UserError(f"{option('by', by)} cuts the column {column!r}, which holds no numbers.")
        holds_codes = by.endswith(_EACH) or any(cells == [getattr(one, role) for one in samples] for role in roles)
        if not cuts and not holds_codes and len(set(numbers)) > _MOST_CODES:
            quartiles = np.quantile(numbers, [0.25, 0.5, 0.75], method="higher")
            cuts = sorted(set(quartiles.tolist()) - {min(numbers)}) or sorted(set(numbers))[1:2]
        groupings.append(Grouping(column, cuts))
        if (count := len(groupings[-1].divide(samples))) > MOST_GROUPS:
            raise UserError(
                f"The column {column!r} gives {count:,} subgroups, and the limit is {MOST_GROUPS}. Add a column with "
                f"fewer values, or copy this one into predictions.csv with {option('carry', column)}."
            )
    return groupings


def _number(value: str | None) -> float | None:
    return number_in(value) if value else None


def _refuse_ambiguous_commas(column: str, values: list[str]) -> None:
    if example := ambiguous_comma(values):
        raise UserError(
            f"In the column {column!r}, the comma of {example!r} could mark decimals or thousands. "
            "Save the numbers with a point for decimals, and no mark for thousands."
        )
