"""The page's opening, in plain sentences. They state what was measured, and pass no verdict on fitness for use."""

from collections.abc import Iterator, Mapping
from typing import Any

from visionmlp.evaluation.report.wording import METRICS, figure_text, main_metrics, size_text, value_text

_FEW_IMAGES = 100


def set_sentences(one: Mapping[str, Any], results: Mapping[str, Any]) -> Iterator[str]:
    metrics, positive = one["metrics"], results["positive_class"]
    right = sum(cell["images"] for cell in one["confusion"] if cell["label"] == cell["prediction"])
    yield f"Of {size_text(one)}, {right:,} ({value_text('accuracy', metrics['accuracy'])}) were classified as labelled."
    if positive is not None:
        yield from _positive_sentences(one, positive)
    auroc = metrics["auroc"]
    if auroc["value"] is None:
        yield f"AUROC is undefined: {auroc['undefined']}."
    elif auroc["low"] is not None and auroc["low"] <= 0.5:
        yield "These data do not show that it ranks images better than chance."
    if one["count"] < _FEW_IMAGES:
        yield "The set is small: read the intervals, not the single figures."


def _positive_sentences(one: Mapping[str, Any], positive: str) -> Iterator[str]:
    def images(labelled: bool, predicted: bool) -> int:
        cells = (
            c
            for c in one["confusion"]
            if (c["label"] == positive, c["prediction"] == positive) == (labelled, predicted)
        )
        return sum(cell["images"] for cell in cells)

    found, missed, alarms, cleared = images(True, True), images(True, False), images(False, True), images(False, False)
    parts = [f"found {found:,} of the {found + missed:,} labelled {positive}"] if found + missed else []
    if alarms + cleared:
        parts.append(
            f"wrongly flagged {alarms:,} of the {alarms + cleared:,} {'others' if parts else f'as {positive}'}"
        )
    yield f"The model {', and '.join(parts)}."


def overall_sentences(results: Mapping[str, Any]) -> Iterator[str]:
    lead = main_metrics(results)[0]
    title = METRICS[lead].title
    for model in results["models"]:
        name = model["name"]
        external, internal = (_overall(results, name, kind, lead) for kind in ("external", "internal"))
        kinds = {one["kind"] for one in results["sets"] if one["model"] == name}
        if external:
            beside = f", against {internal}" if internal else ""
            yield f"{name}: {title} is {external}{beside}."
        elif kinds == {"internal"}:
            yield f"{name} was tested on internal data only, so this report does not show how it does at another site."
        elif kinds == {"unknown"}:
            yield (
                f"{name} came without its run folder, so nothing here checks that these images and sites are new to it."
            )
    if results["stated_kind"]:
        yield f"That the data are {results['stated_kind']} was stated with --kind, and not checked."
    for pair in results["comparisons"]:
        if (figure := pair["metrics"][lead])["value"] is not None:
            yield f"On {pair['set']}, {pair['model']} {_verdict(figure)} {pair['against']}: " + (
                f"{title} differs by {figure_text(lead, figure, signed=True)}."
            )


def _overall(results: Mapping[str, Any], model: str, kind: str, metric: str) -> str | None:
    """The mean over the model's sets of this kind, or its only such set's figure."""
    for group in (*results["means"], *results["sets"]):
        if (group["model"], group["kind"]) == (model, kind) and (figure := group["metrics"][metric])[
            "value"
        ] is not None:
            over = f"as the mean over {figure['sets']} {kind} sets" if figure.get("sets", 1) > 1 else f"on {kind} data"
            return f"{figure_text(metric, figure)} {over}"
    return None


def _verdict(difference: Mapping[str, Any]) -> str:
    if difference["low"] is None:
        return "is compared with"
    if difference["low"] > 0:
        return "does better than"
    return "does worse than" if difference["high"] < 0 else "is not clearly different from"
