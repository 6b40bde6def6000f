"""The page's tables, and their CSV files: each as the page has it, for a paper, and all unrounded, for programs."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

from visionmlp.artifacts.scores import Comparison, GroupScores, Score, Scores, SetScores, TwoByTwo
from visionmlp.core.errors import counted
from visionmlp.core.files import write_csv
from visionmlp.core.terminal import printable
from visionmlp.evaluation.report.wording import (
    ASSUMED,
    KINDS,
    decided_patients,
    interval_text,
    kind_of,
    main_metrics,
    number,
    settings_rows,
    size_text,
    task_of,
    tested_text,
)
from visionmlp.tasks import METRICS

_OF_PROBABILITIES = ("brier", "log_loss", "calibration_error", "calibration_slope", "calibration_intercept")
_OF_A_CLASS = ("sensitivity", "specificity", "ppv", "auroc", "average_precision")
_CLASSES_LISTED = 20
_CLASSES_COUNTED = 7
DATA_FILE = "data"
_SCORE_COLUMNS = ("metric", "value", "low", "high", "undefined because")


class ScoreRow(NamedTuple):
    title: str
    size: str
    style: str  # set, site, aside or mean
    metrics: Mapping[str, Score]
    place: str  # the title in full, for notes


class Group(NamedTuple):
    style: str
    title: str
    rows: list[ScoreRow]


class Table(NamedTuple):
    file: str  # without its extension
    caption: str
    groups: list[Group]
    metrics: Sequence[str]
    first: str = "Set or site"  # the heading of the rows' names
    signed: bool = False  # It holds differences.

    def heading(self, name: str) -> str:
        if not METRICS[name].is_percentage:
            return METRICS[name].title
        return METRICS[name].title + (", points" if self.signed else ", %")

    @property
    def headings(self) -> list[str]:
        return list(map(self.heading, self.metrics))

    @property
    def rows(self) -> list[ScoreRow]:
        return list(chain.from_iterable(group.rows for group in self.groups))

    def values(self, name: str) -> list[float]:
        """Those of a metric in all rows, with the ends of their intervals."""
        values = []
        for row in self.rows:
            if score := row.metrics.get(name):
                values += [value for value in (score.low, score.value, score.high) if value is not None]
        return values

    def cell(self, name: str, row: ScoreRow) -> list[str]:
        """The figure, and what stands below it."""
        score = row.metrics.get(name)
        if score is None:
            return ["–"]
        if score.value is None:
            return ["undefined"]
        parts = [number(name, score.value, self.signed), interval_text(name, score, self.signed)]
        if score.sets is not None and counted(score.sets, "set") != row.size:
            parts.append(f"{score.sets} of {row.size}")
        return list(filter(None, parts))

    def notes(self) -> list[str]:
        """Why each undefined score is so."""
        places: dict[str, list[str]] = defaultdict(list)
        for row in self.rows:
            titles: dict[str, list[str]] = defaultdict(list)
            for name in self.metrics:
                if reason := name in row.metrics and row.metrics[name].undefined:
                    titles[reason].append(METRICS[name].title)
            for reason, names in titles.items():
                places[f"{', '.join(names)} undefined, because {reason}."].append(row.place)
        notes = []
        for note, own in places.items():
            notes.append(note if len(own) == len(self.rows) else f"{'; '.join(own)}: {note}")
        return notes

    def lines(self) -> Iterator[list[str]]:
        yield [self.first, "Size", *self.headings]
        for group in self.groups:
            if group.title:
                yield [group.title, *[""] * (1 + len(self.metrics))]
            for row in group.rows:
                cells = []
                for name in self.metrics:
                    figure, *below = self.cell(name, row)
                    figure = figure.removeprefix("+")  # A spreadsheet would take it for a formula.
                    cells.append(f"{figure} ({'; '.join(below)})" if below else figure)
                yield [row.title, row.size, *cells]


def file_of(results: Scores, model: str, one: SetScores | None = None) -> str:
    """How the files of a model, or of one of its sets, begin. Numbered, since a file's name cannot hold every sign."""
    place, title = [own.name for own in results.models].index(model), model
    if one:
        place, title = [own is one for own in results.sets].index(True), f"{model}-on-{one.set}"
    return f"{place + 1}-" + re.sub(r"[^\w-]+", "_", title).strip("_")[:50]


def result_tables(results: Scores, model: str) -> list[Table]:
    """The main figures come first."""
    start, groups, further = file_of(results, model), _result_groups(results, model), further_metrics(results)
    of_probabilities = [name for name in further if name in _OF_PROBABILITIES]
    others = [name for name in further if name not in _OF_PROBABILITIES]
    tables = [Table(f"{start}-results", "Main figures", groups, main_metrics(results))]
    for table in (
        Table(f"{start}-further", "Further figures", groups, others),
        Table(f"{start}-probabilities", "How good the probabilities are", groups, of_probabilities),
    ):
        if any(map(table.values, table.metrics)):  # A reader's decisions give no probabilities.
            tables.append(table)
    return tables


def comparison_tables(results: Scores) -> Iterator[Table]:
    first, *others = (model.name for model in results.models)
    for model in others:
        groups = _result_groups(results, model, compared=True)
        if groups:
            file = f"{file_of(results, model)}-comparison"
            yield Table(file, f"{model} minus {first}", groups, main_metrics(results), signed=True)


def _result_groups(results: Scores, model: str, compared: bool = False) -> list[Group]:
    """A model's own figures by the kind of set, or their differences from the first model's."""
    rows: dict[str, list[ScoreRow]] = defaultdict(list)
    for one in results.comparisons if compared else results.sets:
        if one.model == model:
            rows[kind_of(one, results)] += _set_rows(one, results)
    for mean in results.mean_comparisons if compared else results.means:
        if mean.model == model:
            row = ScoreRow("Mean over sets", counted(len(mean.sets), "set"), "mean", mean.metrics, "Mean over sets")
            rows[kind_of(mean, results)].append(row)
    return [Group(kind.replace(ASSUMED, "external"), KINDS[kind], rows[kind]) for kind in KINDS if kind in rows]


def _set_rows(one: SetScores | Comparison, results: Scores) -> Iterator[ScoreRow]:
    def row(title: str, style: str, part: GroupScores, size: str = "") -> ScoreRow:
        return ScoreRow(title, size or size_text(part), style, part.metrics, f"{one.set}, {title}")

    whole = ScoreRow(one.set, tested_text(one), "set", one.metrics, one.set)
    if isinstance(one, Comparison):
        yield whole
        return
    if len(one.sites) == 1:
        yield whole._replace(title=f"{one.set}: {one.sites[0].site}")
    else:
        yield whole
    if patients := decided_patients(one, results):
        yield row("per patient", "aside", patients, counted(patients.count, "patient"))
    elif one.per_patient and one.per_patient.count < one.count:
        yield row("per patient", "aside", one.per_patient, counted(one.per_patient.count, "case"))
    if one.with_seen:
        yield row("with seen images", "aside", one.with_seen)
    if len(one.sites) > 1:
        for site in one.sites:
            yield row(site.site or "no site given", "site", site)


def further_metrics(results: Scores) -> list[str]:
    shown = {*main_metrics(results), "top1_accuracy"}
    return [name for name in METRICS if name in results.sets[0].metrics and name not in shown]


def class_table(results: Scores, one: SetScores) -> Table | None:
    """Every class; of many, those with the lowest sensitivity. Of two opposite ones, the main figures say all."""
    task, shown = task_of(results), one.by_class
    if not shown or (task.has_two_sides and len(shown) == 2):
        return None
    noun = task.words.output
    caption = f"By {noun}"
    if len(shown) > _CLASSES_LISTED:
        shown = sorted(filter(attrgetter("count"), shown), key=lambda own: own.metrics["sensitivity"].value or 0)
        caption = f"The {counted(len(shown), noun)} that this set has, by sensitivity"
    if len(shown) > _CLASSES_LISTED:
        caption = f"The {counted(_CLASSES_LISTED, noun)} with the lowest sensitivity (classes.csv has all)"
    rows = [ScoreRow(own.name, size_text(own), "class", own.metrics, own.name) for own in shown[:_CLASSES_LISTED]]
    file = f"{file_of(results, one.model, one)}-classes"
    return Table(file, caption, [Group("", "", rows)], _OF_A_CLASS, noun.capitalize())


def subgroup_table(results: Scores, one: SetScores) -> Table | None:
    if not one.subgroups:
        return None
    groups: dict[str, Group] = {}
    for own in one.subgroups:
        group, title = groups.setdefault(own.column, Group("subgroups", own.column, [])), own.group or "not given"
        group.rows.append(ScoreRow(title, size_text(own), "class", own.metrics, f"{own.column}: {title}"))
    file = f"{file_of(results, one.model, one)}-subgroups"
    return Table(file, "Main figures", list(groups.values()), main_metrics(results), "Subgroup")


def data_lines(results: Scores) -> Iterator[list[str]]:
    """The headings, and a line for each set. A cell has a line for each class."""
    task = task_of(results)
    has_classes = bool(results.sets[0].by_class)
    yield ["Set", "Scored", "Images", "Patients", "Sites", "Excluded", *([task.words.outputs] if has_classes else [])]
    for one in _distinct_sets(results):
        scored = f"{KINDS[kind_of(one, results)]}; {one.split}"
        if one.with_seen or one.all_seen:
            scored += ", all seen" if one.all_seen else ", without its seen images"
        sizes = [f"{size:,}" if size else "not given" for size in (one.count, one.patients, len(one.sites))]
        classes = [f"{printable(own.name)}: {own.count:,} ({own.count / one.count:.1%})" for own in one.by_class]
        if len(classes) > _CLASSES_COUNTED:
            classes = [f"{sum(own.count > 0 for own in one.by_class):,} with images"]
        yield [one.set, scored, *sizes, f"{len(one.excluded):,}", *(["\n".join(classes)] if has_classes else [])]


def _distinct_sets(results: Scores) -> list[SetScores]:
    """Each set once, unless two models were scored on different images of it."""
    by_content: dict[tuple[object, ...], SetScores] = {}
    for one in results.sets:
        by_content.setdefault((one.set, one.split, one.patients, *(own.count for own in one.by_class)), one)
    return list(by_content.values())


def score_rows(results: Scores) -> list[dict[str, Any]]:
    """A row for each model, set and metric, and likewise for each subgroup and each of several sites."""
    rows = []
    place: dict[str, Any]
    has_subgroups = any(one.subgroups for one in results.sets)
    has_seen = any(one.with_seen or one.all_seen for one in results.sets)
    for one in results.sets:
        groups: list[tuple[str | None, GroupScores]] = [(None, group) for group in (one, *one.subgroups)]
        if len(one.sites) > 1:
            groups += [(site.site or "", site) for site in one.sites]
        for site, group in groups:
            place = {"model": one.model, "set": one.set, "kind": one.kind, "site": site, "images": group.count}
            place["flattered"] = one.seen and one.seen.flatters
            if has_subgroups:
                place |= {"column": getattr(group, "column", None), "group": getattr(group, "group", None)}
            for name, score in group.metrics.items():
                rows.append(place | {"metric": name, "value": score.value, "low": score.low, "high": score.high})
                if has_seen:
                    whole = (one.with_seen or one).metrics[name].value if group is one else None
                    rows[-1] |= {"all_seen": one.all_seen, "value_with_seen": whole}
    return rows


def _part_title(one: SetScores) -> str:
    if one.all_seen:
        return "seen images only"
    if one.with_seen:
        return "without seen images"
    return "all images"


def write_tables(folder: Path, results: Scores) -> None:
    folder.mkdir()
    _write_unrounded(folder, results)
    shown: list[Table | None] = list(comparison_tables(results))
    for model in results.models:
        shown += result_tables(results, model.name)
    for one in results.sets:
        shown += [subgroup_table(results, one), class_table(results, one)]
    files = {table.file: table.lines() for table in shown if table} | {DATA_FILE: data_lines(results)}
    for file, (headings, *lines) in files.items():
        headings[0] = "\ufeff" + headings[0]  # This mark tells Excel that the text is UTF-8.
        write_csv(folder / f"{file}.csv", [headings, *lines])


def _write_unrounded(folder: Path, results: Scores) -> None:
    """Fractions are not turned into percentages, and nothing is rounded. A table without rows gets no file."""
    labelled = [f"labelled {own.name}" for own in results.sets[0].by_class]
    headers = {
        "data-sets": ["set", "kind", "scored", "images", "patients", "sites", "excluded", *labelled],
        "results": ["model", "set", "kind", "part", "count", "patients", *_SCORE_COLUMNS],
        "subgroups": ["model", "set", "column", "group", "images", "patients", *_SCORE_COLUMNS],
        "comparisons": ["model", "minus", "set", "images", *_SCORE_COLUMNS],
        "classes": ["model", "set", "class", "images", *_SCORE_COLUMNS],
        "confusion": ["model", "set", "labelled", "predicted", "images"],
        "two-by-two": ["model", "set", *TwoByTwo.model_fields],
        "thresholds": ["model", "label", "threshold"],
        "settings": ["model", "setting", "value"],
    }
    rows: dict[str, list[list[object]]] = defaultdict(list)

    def add_scores(table: str, start: Sequence[object], metrics: Mapping[str, Score]) -> None:
        for name, score in metrics.items():
            rows[table].append([*start, METRICS[name].title, score.value, score.low, score.high, score.undefined])

    for one in _distinct_sets(results):
        sizes = [one.count, one.patients, len(one.sites) or None, len(one.excluded)]
        counts = [own.count for own in one.by_class]
        rows["data-sets"].append([one.set, KINDS[kind_of(one, results)], one.split, *sizes, *counts])
    for one in results.sets:
        place, kind = [one.model, one.set], KINDS[kind_of(one, results)]
        parts: list[tuple[str, GroupScores | None]] = [(_part_title(one), one), ("per patient", one.per_patient)]
        parts.append(("with seen images", one.with_seen))
        for site in one.sites:
            parts.append((f"site {site.site or 'not given'}", site))
        for title, part in parts:
            if part:
                add_scores("results", [*place, kind, title, part.count, part.patients], part.metrics)
        for group in one.subgroups:
            add_scores("subgroups", [*place, group.column, group.group, group.count, group.patients], group.metrics)
        for own in one.by_class:
            add_scores("classes", [*place, own.name, own.count], own.metrics)
        for cell in one.confusion:
            rows["confusion"].append([*place, cell.label, cell.prediction, cell.images])
        if one.two_by_two and len(results.positive_classes) > 1:
            rows["two-by-two"].append([*place, *one.two_by_two.model_dump().values()])
    for mean in results.means:
        kind = KINDS[kind_of(mean, results)]
        add_scores("results", [mean.model, None, kind, "mean over sets", None, None], mean.metrics)
    for pair in results.comparisons:
        add_scores("comparisons", [pair.model, pair.against, pair.set, pair.count], pair.metrics)
    for mean in results.mean_comparisons:
        title = f"mean over sets ({KINDS[kind_of(mean, results)].lower()})"
        add_scores("comparisons", [mean.model, mean.against, title, None], mean.metrics)
    for model in results.models:
        for label, threshold in model.thresholds.items():
            rows["thresholds"].append([model.name, label, threshold])
        for title, value in settings_rows(model):
            rows["settings"].append([model.name, title, value])

    for table, body in rows.items():
        write_csv(folder / f"{table}.csv", [headers[table], *body])
