"""The report's plots as SVG files and its tables as CSV files, for a paper."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from visionmlp.artifacts.scores import GroupScores, Score, Scores
from visionmlp.core.files import write_csv, write_text
from visionmlp.core.task_names import REGRESSION
from visionmlp.evaluation.report import curves, methods, tables
from visionmlp.evaluation.report.page import environment_for
from visionmlp.evaluation.report.wording import KINDS, METRICS, kind_of, main_metrics

Rows = Iterator[Sequence[object]]
_SCORE_COLUMNS = ("metric", "value", "low", "high", "undefined because")


def write_figures(folder: Path, results: Scores) -> None:
    folder.mkdir()
    drawn: Any = environment_for(results).get_template("figures.svg").module
    for number, one in enumerate(results.sets, 1):
        start = _file_name(number, f"{one.model}-on-{one.set}")
        for plot in curves.plots_of(one, results):
            write_text(folder / f"{start}-{plot.name}.svg", drawn.curve(plot))
        if one.confusion:
            write_text(folder / f"{start}-confusion.svg", drawn.confusion(one))
        if groups := tables.subgroup_groups(one):
            write_text(folder / f"{start}-subgroups.svg", drawn.forest(groups, main_metrics(results)[0]))
    for number, model in enumerate(results.models, 1):
        forest = drawn.forest(tables.result_groups(results, model.name), main_metrics(results)[0])
        write_text(folder / f"{_file_name(number, model.name)}-results.svg", forest)


def write_tables(folder: Path, results: Scores) -> None:
    """Fractions are not turned into percentages, and nothing is rounded. A table without rows gets no file."""
    folder.mkdir()
    by_name = {
        "data-sets": _data_sets,
        "results": _results,
        "subgroups": _subgroups,
        "comparisons": _comparisons,
        "classes": _classes,
        "confusion": _confusion,
        "thresholds": _thresholds,
        "settings": _settings,
    }
    for name, make in by_name.items():
        if len(rows := list(make(results))) > 1:
            write_csv(folder / f"{name}.csv", rows)


def _file_name(number: int, title: str) -> str:
    """Numbered, since two names may differ only in what a file's name cannot hold."""
    return f"{number}-" + re.sub(r"[^\w-]+", "_", title).strip("_")[:50]


def _scores(start: Sequence[object], metrics: Mapping[str, Score]) -> Rows:
    for name, score in metrics.items():
        yield [*start, METRICS[name].title, score.value, score.low, score.high, score.undefined]


def _data_sets(results: Scores) -> Rows:
    yield [
        "set",
        "kind",
        "scored",
        "images",
        "patients",
        "sites",
        "excluded",
        *(f"labelled {name}" for name in results.classes if results.task != REGRESSION),
    ]
    for one in tables.distinct_sets(results):
        sizes = [one.count, one.patients, len(one.sites) or None, len(one.excluded)]
        yield [one.set, KINDS[kind_of(one, results)], one.split, *sizes, *(own.count for own in one.by_class)]


def _results(results: Scores) -> Rows:
    yield ["model", "set", "kind", "part", "count", "patients", *_SCORE_COLUMNS]
    for one in results.sets:
        parts: list[tuple[str, GroupScores | None]] = [("all images", one), ("per patient", one.per_patient)]
        parts.append(("without seen images", one.without_seen))
        parts += [(f"site {site.site or 'not given'}", site) for site in one.sites]
        for title, part in parts:
            if part:
                kind = KINDS[kind_of(one, results)]
                yield from _scores([one.model, one.set, kind, title, part.count, part.patients], part.metrics)
    for mean in results.means:
        yield from _scores(
            [mean.model, None, KINDS[kind_of(mean, results)], "mean over sets", None, None], mean.metrics
        )


def _subgroups(results: Scores) -> Rows:
    yield ["model", "set", "column", "group", "images", "patients", *_SCORE_COLUMNS]
    for one in results.sets:
        for own in one.subgroups:
            yield from _scores([one.model, one.set, own.column, own.group, own.count, own.patients], own.metrics)


def _comparisons(results: Scores) -> Rows:
    yield ["model", "minus", "set", "images", *_SCORE_COLUMNS]
    for pair in results.comparisons:
        yield from _scores([pair.model, pair.against, pair.set, pair.count], pair.metrics)
    for mean in results.mean_comparisons:
        title = f"mean over sets ({KINDS[kind_of(mean, results)].lower()})"
        yield from _scores([mean.model, mean.against, title, None], mean.metrics)


def _classes(results: Scores) -> Rows:
    yield ["model", "set", "class", "images", *_SCORE_COLUMNS]
    for one in results.sets:
        for own in one.by_class:
            yield from _scores([one.model, one.set, own.name, own.count], own.metrics)


def _confusion(results: Scores) -> Rows:
    yield ["model", "set", "labelled", "predicted", "images"]
    for one in results.sets:
        for cell in one.confusion:
            yield [one.model, one.set, cell.label, cell.prediction, cell.images]


def _thresholds(results: Scores) -> Rows:
    yield ["model", "label", "threshold"]
    for model in results.models:
        for name, threshold in model.thresholds.items():
            yield [model.name, name, threshold]


def _settings(results: Scores) -> Rows:
    yield ["model", "setting", "value"]
    for model in results.models:
        for title, value in methods.settings_rows(model):
            yield [model.name, title, value]
