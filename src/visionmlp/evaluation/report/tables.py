"""The rows of the page's tables, in the order in which they are read."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from visionmlp.artifacts.scores import MeanScores, Score, Scores, SetScores
from visionmlp.core.errors import counted
from visionmlp.evaluation.report.wording import KINDS, METRICS, main_metrics, size_text
from visionmlp.images import Preprocessing

_CLASSES_LISTED = 20


class ScoreRow(NamedTuple):
    title: str
    size: str
    style: str  # set, site, aside or mean
    metrics: Mapping[str, Score]
    place: str  # the title in full, for notes


class Group(NamedTuple):
    kind: str
    rows: list[ScoreRow]


def result_groups(results: Scores, model: str) -> list[Group]:
    rows: dict[str, list[ScoreRow]] = defaultdict(list)
    for one in results.sets:
        if one.model == model:
            rows[one.kind] += _set_rows(one)
    return _groups(rows, results.means, model)


def comparison_groups(results: Scores, model: str) -> list[Group]:
    rows: dict[str, list[ScoreRow]] = defaultdict(list)
    for pair in results.comparisons:
        if pair.model == model:
            rows[pair.kind].append(ScoreRow(pair.set, size_text(pair), "set", pair.metrics, pair.set))
    return _groups(rows, results.mean_comparisons, model)


def _groups(rows: dict[str, list[ScoreRow]], means: Sequence[MeanScores], model: str) -> list[Group]:
    for mean in means:
        if mean.model == model:
            rows[mean.kind].append(_mean_row(mean))
    return [Group(kind, rows[kind]) for kind in KINDS if kind in rows]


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


def preprocessing_in_use(preprocessing: Preprocessing) -> dict[str, Any]:
    settings = preprocessing.to_dict()
    idle = [] if settings["standardize"] == "dataset" else ["mean", "std"]
    idle += [] if settings["resize"] == "crop" else ["crop_fraction"]
    return {name: value for name, value in settings.items() if name not in idle}


def settings_rows(settings: Any, prefix: str = "") -> Iterator[tuple[str, str]]:
    """Nested details as (name, value), whatever a release has stored in them."""
    if isinstance(settings, Mapping):
        for name, value in settings.items():
            # A run stores its scores by the largest probability, so its accuracy is this report's top-1 accuracy.
            if prefix == "validation" and name in METRICS and METRICS[name].follows_rule:
                name = f"top-1 {name}"
            yield from settings_rows(value, f"{prefix} {name}".strip().replace("_", " "))
    elif settings is not None and settings != []:
        values = settings if isinstance(settings, list) else [settings]
        yield prefix, ", ".join(map(_setting_text, values))


def _setting_text(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:.4g}" if isinstance(value, float) else str(value)
