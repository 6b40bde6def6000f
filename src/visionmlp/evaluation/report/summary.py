"""The page's opening, in plain sentences. They state what was measured, and pass no verdict on fitness for use."""

from collections.abc import Iterator

from visionmlp.artifacts.scores import MeanScores, Score, Scores, SetScores
from visionmlp.core.task_names import MULTILABEL, REGRESSION
from visionmlp.evaluation.report.wording import (
    ASSUMED,
    METRICS,
    finding,
    kind_of,
    leading_metric,
    score_text,
    size_text,
    value_text,
)

_FEW_IMAGES = 100


def set_sentences(one: SetScores, results: Scores) -> Iterator[str]:
    metrics = one.metrics
    right = sum(cell.images for cell in one.confusion if cell.label == cell.prediction)
    if one.confusion:
        accuracy = value_text("accuracy", metrics["accuracy"])
        yield f"Of {size_text(one)}, {right:,} ({accuracy}) were classified as labelled."
    if one.confusion and results.positive_class is not None:
        yield _positive_sentence(one, results)
    if results.task == MULTILABEL:
        scored = sum(own.metrics["sensitivity"].value is not None for own in one.by_class)
        yield f"These are means over the labels. Of {len(one.by_class):,}, the set has images of {scored:,}."
    if results.task == REGRESSION:
        yield from _error_sentences(one)
    elif (auroc := metrics["auroc"]).value is None:
        yield f"AUROC is undefined: {auroc.undefined}."
    elif auroc.low is not None and auroc.low <= 0.5:
        yield "These data do not show that it ranks images better than chance."
    if one.count < _FEW_IMAGES:
        yield "The set is small: read the intervals, not the single figures."


def _error_sentences(one: SetScores) -> Iterator[str]:
    error, baseline = (value_text(name, one.metrics[name]) for name in ("mae", "baseline_mae"))
    yield f"On {size_text(one)}, a prediction is off by {error} on average, and the best constant by {baseline}."
    r2 = one.metrics["r2"]
    if r2.low is not None and r2.low <= 0:
        yield "These data do not show that it does better than the set's own mean."


def _positive_sentence(one: SetScores, results: Scores) -> str:
    positive = results.positive_class
    positives = sum(own.count for own in one.by_class if own.name in finding(results))
    negatives = one.count - positives
    found = round((one.metrics["sensitivity"].value or 0) * positives)
    alarms = negatives - round((one.metrics["specificity"].value or 0) * negatives)
    phrases = []
    if positives:
        phrases.append(f"found {found:,} of the {positives:,} labelled {positive}")
    if negatives:
        phrases.append(f"wrongly flagged {alarms:,} of the {negatives:,} {'others' if positives else f'as {positive}'}")
    is_network = any(model.preprocessing for model in results.models if model.name == one.model)
    return f"{'The model' if is_network else 'These predictions'} {', and '.join(phrases)}."


def overall_sentences(results: Scores) -> Iterator[str]:
    for model in results.models:
        name = model.name
        lead = leading_metric(next(one for one in results.sets if one.model == name), results)
        title = METRICS[lead].title
        external, internal = (_overall(results, name, kind, lead) for kind in ("external", "internal"))
        kinds = {one.kind for one in results.sets if one.model == name}
        if external:
            beside = f", against {internal}" if internal else ""
            yield f"{name}: {title} is {external}{beside}."
        elif kinds == {"internal"} and model.preprocessing:
            yield f"{name} was tested on internal data only, so this report does not show how it does at another site."
        elif kinds == {"unknown"} and model.preprocessing:
            yield (
                f"{name} came without its run folder, so nothing here checks that these images and sites are new to it."
            )
    if any(one.kind_is_assumed for one in results.sets):
        yield ("Nothing here shows that another source is from another site. Only if it is, is this an external test.")
    if results.stated_kind:
        yield f"That the data are {results.stated_kind} was stated by the user, and not checked."
    for pair in results.comparisons:
        lead = leading_metric(pair, results)
        score, title = pair.metrics[lead], METRICS[lead].title
        if score.value is not None:
            difference = score_text(lead, score, signed=True)
            verdict = _verdict(score, METRICS[lead].lower_is_better)
            yield f"On {pair.set}, {pair.model} {verdict} {pair.against}: {title} differs by {difference}."


def _overall(results: Scores, model: str, kind: str, metric: str) -> str | None:
    """The mean over the model's sets of this kind, or its only such set's score."""
    groups: list[MeanScores | SetScores] = [*results.means, *results.sets]
    for group in groups:
        score = group.metrics[metric]
        if (group.model, group.kind) == (model, kind) and score.value is not None:
            several, one = f"{kind} sets", f"{kind} data"
            if kind_of(group, results) == ASSUMED:
                several, one = "other sources", "another source"
            over = f"as the mean over {score.sets} {several}" if (score.sets or 1) > 1 else f"on {one}"
            return f"{score_text(metric, score)} {over}"
    return None


def _verdict(difference: Score, lower_is_better: bool) -> str:
    if difference.low is None or difference.high is None:
        return "is compared with"
    if difference.low <= 0 <= difference.high:
        return "is not clearly different from"
    return "does better than" if (difference.high < 0) == lower_is_better else "does worse than"
