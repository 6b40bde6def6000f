"""The rows of the page's tables, in the order in which they are read."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from visionmlp.core.errors import counted
from visionmlp.evaluation.report.wording import KINDS, METRICS, main_metrics, size_text

_CLASSES_LISTED = 20


class Row(NamedTuple):
    title: str
    size: str
    style: str  # set, site, aside or mean
    metrics: Mapping[str, Any]
    place: str  # the title in full, for notes


class Group(NamedTuple):
    kind: str
    rows: list[Row]


def result_groups(results: Mapping[str, Any], model: str) -> list[Group]:
    groups = []
    for kind in KINDS:
        rows = [
            row for one in results["sets"] if (one["model"], one["kind"]) == (model, kind) for row in _set_rows(one)
        ]
        rows += [_mean_row(mean) for mean in results["means"] if (mean["model"], mean["kind"]) == (model, kind)]
        groups += [Group(kind, rows)] if rows else []
    return groups


def comparison_groups(results: Mapping[str, Any], model: str) -> list[Group]:
    groups = []
    for kind in KINDS:
        rows = [
            Row(pair["set"], counted(pair["count"], "image"), "set", pair["metrics"], pair["set"])
            for pair in results["comparisons"]
            if (pair["model"], pair["kind"]) == (model, kind)
        ]
        rows += [
            _mean_row(mean) for mean in results["mean_comparisons"] if (mean["model"], mean["kind"]) == (model, kind)
        ]
        groups += [Group(kind, rows)] if rows else []
    return groups


def _mean_row(mean: Mapping[str, Any]) -> Row:
    return Row("Mean over sets", counted(len(mean["sets"]), "set"), "mean", mean["metrics"], "Mean over sets")


def _set_rows(one: Mapping[str, Any]) -> Iterator[Row]:
    name, sites = one["set"], one["sites"]
    only_site = sites[0]["site"] if len(sites) == 1 else None
    yield Row(f"{name}: {only_site}" if only_site else name, size_text(one), "set", one["metrics"], name)
    if (patients := one["per_patient"]) and patients["count"] < one["count"]:
        yield Row(
            "per patient", counted(patients["count"], "case"), "aside", patients["metrics"], f"{name}, per patient"
        )
    if unseen := one["without_seen"]:
        yield Row("without seen images", size_text(unseen), "aside", unseen["metrics"], f"{name}, without seen images")
    for site in sites if len(sites) > 1 else ():
        title = site["site"] or "no site given"
        yield Row(title, size_text(site), "site", site["metrics"], f"{name}, {title}")


def further_metrics(results: Mapping[str, Any]) -> list[str]:
    shown = {*main_metrics(results), "accuracy"}
    return [name for name in METRICS if name in results["sets"][0]["metrics"] and name not in shown]


def undefined_notes(groups: Sequence[Group], metrics: Sequence[str]) -> list[str]:
    """Why each undefined figure of a table is so."""
    titles: dict[tuple[str, str], list[str]] = {}
    for row in (row for group in groups for row in group.rows):
        for name in metrics:
            if reason := row.metrics.get(name, {}).get("undefined"):
                titles.setdefault((row.place, reason), []).append(METRICS[name].title)
    return [f"{place}: {', '.join(names)} undefined, because {reason}." for (place, reason), names in titles.items()]


def class_rows(one: Mapping[str, Any]) -> list[Row]:
    """Every class; of many, those with the lowest sensitivity."""
    classes = one["by_class"]
    if len(classes) > _CLASSES_LISTED:
        present = [own for own in classes if own["count"]]
        classes = sorted(present, key=lambda own: own["metrics"]["sensitivity"]["value"])[:_CLASSES_LISTED]
    return [Row(own["class"], size_text(own), "class", own["metrics"], own["class"]) for own in classes]


def preprocessing_in_use(settings: Mapping[str, Any]) -> dict[str, Any]:
    idle = [] if settings["standardize"] == "dataset" else ["mean", "std"]
    idle += [] if settings["resize"] == "crop" else ["crop_fraction"]
    return {name: value for name, value in settings.items() if name not in idle}


def settings_rows(settings: Any, prefix: str = "") -> Iterator[tuple[str, str]]:
    """Nested details as (name, value), whatever a release has stored in them."""
    if isinstance(settings, Mapping):
        for name, value in settings.items():
            yield from settings_rows(value, f"{prefix} {name}".strip().replace("_", " "))
    elif settings is not None and settings != []:
        values = settings if isinstance(settings, list) else [settings]
        yield prefix, ", ".join(map(_setting_text, values))


def _setting_text(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:.4g}" if isinstance(value, float) else str(value)
