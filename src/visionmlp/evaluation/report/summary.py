"""The page's opening, in plain sentences. They state what was measured, and pass no verdict on fitness for use."""

from collections import Counter
from collections.abc import Iterator

from visionmlp.artifacts.scores import MeanScores, Score, Scores, SetScores
from visionmlp.evaluation.report.wording import METRICS, main_metrics, score_text, size_text, value_text

_FEW_IMAGES = 100


def set_sentences(one: SetScores, results: Scores) -> Iterator[str]:
    metrics, positive = one.metrics, results.positive_class
    right = sum(cell.images for cell in one.confusion if cell.label == cell.prediction)
    yield f"Of {size_text(one)}, {right:,} ({value_text('accuracy', metrics['accuracy'])}) were classified as labelled."
    if positive is not None:
        yield from _positive_sentences(one, positive)
    auroc = metrics["auroc"]
    if auroc.value is None:
        yield f"AUROC is undefined: {auroc.undefined}."
    elif auroc.low is not None and auroc.low <= 0.5:
        yield "These data do not show that it ranks images better than chance."
    if one.count < _FEW_IMAGES:
        yield "The set is small: read the intervals, not the single figures."


def _positive_sentences(one: SetScores, positive: str) -> Iterator[str]:
    counts: Counter[tuple[bool, bool]] = Counter()
    for cell in one.confusion:
        counts[cell.label == positive, cell.prediction == positive] += cell.images
    found, alarms = counts[True, True], counts[False, True]
    positives, negatives = found + counts[True, False], alarms + counts[False, False]
    phrases = []
    if positives:
        phrases.append(f"found {found:,} of the {positives:,} labelled {positive}")
    if negatives:
        phrases.append(f"wrongly flagged {alarms:,} of the {negatives:,} {'others' if positives else f'as {positive}'}")
    yield f"The model {', and '.join(phrases)}."


def overall_sentences(results: Scores) -> Iterator[str]:
    lead = main_metrics(results)[0]
    title = METRICS[lead].title
    for model in results.models:
        name = model.name
        external, internal = (_overall(results, name, kind, lead) for kind in ("external", "internal"))
        kinds = {one.kind for one in results.sets if one.model == name}
        if external:
            beside = f", against {internal}" if internal else ""
            yield f"{name}: {title} is {external}{beside}."
        elif kinds == {"internal"}:
            yield f"{name} was tested on internal data only, so this report does not show how it does at another site."
        elif kinds == {"unknown"}:
            yield (
                f"{name} came without its run folder, so nothing here checks that these images and sites are new to it."
            )
    if results.stated_kind:
        yield f"That the data are {results.stated_kind} was stated by the user, and not checked."
    for pair in results.comparisons:
        score = pair.metrics[lead]
        if score.value is not None:
            difference = score_text(lead, score, signed=True)
            yield f"On {pair.set}, {pair.model} {_verdict(score)} {pair.against}: {title} differs by {difference}."


def _overall(results: Scores, model: str, kind: str, metric: str) -> str | None:
    """The mean over the model's sets of this kind, or its only such set's score."""
    groups: list[MeanScores | SetScores] = [*results.means, *results.sets]
    for group in groups:
        score = group.metrics[metric]
        if (group.model, group.kind) == (model, kind) and score.value is not None:
            over = f"as the mean over {score.sets} {kind} sets" if (score.sets or 1) > 1 else f"on {kind} data"
            return f"{score_text(metric, score)} {over}"
    return None


def _verdict(difference: Score) -> str:
    if difference.low is None or difference.high is None:
        return "is compared with"
    if difference.low > 0:
        return "does better than"
    return "does worse than" if difference.high < 0 else "is not clearly different from"
