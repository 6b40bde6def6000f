"""The rows of the page's tables, in the order in which they are read."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from visionmlp.artifacts.scores import MeanScores, Score, Scores, SetScores
from visionmlp.core.errors import counted
from visionmlp.evaluation.report.wording import ASSUMED, KINDS, METRICS, kind_of, main_metrics, size_text

OF_PROBABILITIES = ("brier", "log_loss", "calibration_error", "calibration_slope", "calibration_intercept")
_CLASSES_LISTED = 20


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


def result_groups(results: Scores, model: str) -> list[Group]:
    rows: dict[str, list[ScoreRow]] = defaultdict(list)
    for one in results.sets:
        if one.model == model:
            rows[kind_of(one, results)] += _set_rows(one)
    return _groups(rows, results.means, model, results)


def comparison_groups(results: Scores, model: str) -> list[Group]:
    rows: dict[str, list[ScoreRow]] = defaultdict(list)
    for pair in results.comparisons:
        if pair.model == model:
            rows[kind_of(pair, results)].append(ScoreRow(pair.set, size_text(pair), "set", pair.metrics, pair.set))
    return _groups(rows, results.mean_comparisons, model, results)


def _groups(rows: dict[str, list[ScoreRow]], means: Sequence[MeanScores], model: str, results: Scores) -> list[Group]:
    for mean in means:
        if mean.model == model:
            rows[kind_of(mean, results)].append(_mean_row(mean))
    return [
        Group(kind.replace(ASSUMED, "external"), title, rows[kind]) for kind, title in KINDS.items() if kind in rows
    ]


def _mean_row(mean: MeanScores) -> ScoreRow:
    return ScoreRow("Mean over sets", counted(len(mean.sets), "set"), "mean", mean.metrics, "Mean over sets")


def _set_rows(one: SetScores) -> Iterator[ScoreRow]:
    name, sites = one.set, one.sites
    only_site = sites[0].site if len(sites) == 1 else None
    yield ScoreRow(f"{name}: {only_site}" if only_site else name, size_text(one), "set", one.metrics, name)
    if (patients := one.per_patient) and patients.count < one.count:
        yield ScoreRow(
            "per patient", counted(patients.count, "case"), "aside", patients.metrics, f"{name}, per patient"
        )
    if unseen := one.without_seen:
        yield ScoreRow(
            "without seen images", size_text(unseen), "aside", unseen.metrics, f"{name}, without seen images"
        )
    for site in sites if len(sites) > 1 else ():
        title = site.site or "no site given"
        yield ScoreRow(title, size_text(site), "site", site.metrics, f"{name}, {title}")


def further_metrics(results: Scores) -> list[str]:
    shown = {*main_metrics(results), "top1_accuracy"}
    return [name for name in METRICS if name in results.sets[0].metrics and name not in shown]


def undefined_notes(groups: Sequence[Group], metrics: Sequence[str]) -> list[str]:
    """Why each undefined score of a table is so."""
    titles: dict[tuple[str, str], list[str]] = {}
    for row in (row for group in groups for row in group.rows):
        for name in metrics:
            if name in row.metrics and (reason := row.metrics[name].undefined):
                titles.setdefault((row.place, reason), []).append(METRICS[name].title)
    return [f"{place}: {', '.join(names)} undefined, because {reason}." for (place, reason), names in titles.items()]


def class_rows(one: SetScores) -> list[ScoreRow]:
    """Every class; of many, those with the lowest sensitivity."""
    classes = one.by_class
    if len(classes) > _CLASSES_LISTED:
        present = [own for own in classes if own.count]
        classes = sorted(present, key=lambda own: own.metrics["sensitivity"].value or 0)[:_CLASSES_LISTED]
    return [ScoreRow(own.name, size_text(own), "class", own.metrics, own.name) for own in classes]


def subgroup_groups(one: SetScores) -> list[Group]:
    rows: dict[str, list[ScoreRow]] = defaultdict(list)
    for own in one.subgroups:
        title = own.group or "not given"
        rows[own.column].append(ScoreRow(title, size_text(own), "class", own.metrics, f"{own.column}: {title}"))
    return [Group("subgroups", column, own) for column, own in rows.items()]


def distinct_sets(results: Scores) -> list[SetScores]:
    """Each set once, unless two models were scored on different images of it."""
    by_content: dict[tuple[object, ...], SetScores] = {}
    for one in results.sets:
        by_content.setdefault((one.set, one.split, one.patients, *(own.count for own in one.by_class)), one)
    return list(by_content.values())
