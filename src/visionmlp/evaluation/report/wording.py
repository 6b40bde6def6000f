"""The names, formats and sentences that the terminal and the page share."""

from collections.abc import Iterator

from visionmlp.artifacts.scores import OUT_OF_FOLD, Comparison, GroupScores, MeanScores, Score, Scores, SetScores
from visionmlp.core.errors import counted
from visionmlp.core.task_names import CLASSIFICATION, MULTILABEL, REGRESSION
from visionmlp.tasks import METRICS, TASKS

ASSUMED = "assumed"
KINDS = {
    "external": "External",
    ASSUMED: "Another source",
    "internal": "Internal",
    "unknown": "Origin not checked",
    "mixed": "Mixed",
}
_USUAL_UNFAMILIAR = 0.05


def number(metric: str, value: float, signed: bool = False) -> str:
    """A percentage without its sign, or a plain number. What is short of perfect is not rounded up to it."""
    sign = "+" if signed else ""
    if METRICS[metric].has_units:
        return (f"{value:{sign},.0f}" if abs(value) >= 99.95 else f"{value:{sign}#.3g}").replace("-", "−")
    has_ceiling = not METRICS[metric].lower_is_better and metric not in ("calibration_slope", "calibration_intercept")
    if not signed and has_ceiling and 0.9995 <= value < 1 - 1e-9:
        return ">99.9" if METRICS[metric].is_percentage else ">0.999"
    return (f"{100 * value:{sign}.1f}" if METRICS[metric].is_percentage else f"{value:{sign}.3f}").replace("-", "−")


def value_text(metric: str, score: Score, signed: bool = False) -> str:
    if score.value is None:
        return "undefined"
    unit = (" points" if signed else "%") if METRICS[metric].is_percentage else ""
    return number(metric, score.value, signed) + unit


def interval_text(metric: str, score: Score, signed: bool = False) -> str:
    if score.low is None or score.high is None:
        return ""
    return f"{number(metric, score.low, signed)} to {number(metric, score.high, signed)}"


def score_text(metric: str, score: Score, signed: bool = False) -> str:
    detail = score.undefined or interval_text(metric, score, signed)
    return value_text(metric, score, signed) + (f" ({detail})" if detail else "")


def size_text(group: GroupScores) -> str:
    patients = f" of {counted(group.patients, 'patient')}" if group.patients else ""
    return counted(group.count, "image") + patients


def kind_of(group: SetScores | Comparison | MeanScores, results: Scores) -> str:
    """The key of its heading. A source that nothing tells from the model's own site is not headed as external."""
    names = group.sets if isinstance(group, MeanScores) else [group.set]
    is_assumed = any(one.kind_is_assumed for one in results.sets if one.set in names and one.model == group.model)
    return ASSUMED if group.kind == "external" and is_assumed else group.kind


def finding(results: Scores) -> tuple[str, ...]:
    """The positive classes. The first release's scores name one alone."""
    return tuple(results.positive_classes or filter(None, [results.positive_class]))


def has_two_sides(results: Scores) -> bool:
    return results.task == CLASSIFICATION and (len(results.classes) == 2 or len(finding(results)) > 1)


def main_metrics(results: Scores) -> list[str]:
    """The metrics to read first. Without a threshold, top-1 accuracy is the accuracy, and is left out."""
    present = {name for one in results.sets for name in one.metrics}
    if results.task == REGRESSION:
        names = ["mae", "rmse", "r2", "baseline_mae"]
    elif results.task == MULTILABEL:
        names = ["auroc", "average_precision", "sensitivity", "specificity", "f1"]
    elif len(results.classes) == 2:
        names = ["auroc", "sensitivity", "specificity", "accuracy", "top1_accuracy", "balanced_accuracy"]
    elif has_two_sides(results):
        names = ["auroc", "sensitivity", "specificity", "kappa", "accuracy", "balanced_accuracy"]
    else:
        names = ["kappa", "accuracy", "top5_accuracy", "real_accuracy", "balanced_accuracy", "auroc"]
        names += ["sensitivity", "specificity"]
    if all(model.calibration.threshold is None for model in results.models):
        present.discard("top1_accuracy")
    return [name for name in names if name in present]


def leading_metric(group: GroupScores, results: Scores) -> str:
    """The first main metric that has a value. A reader's decisions have no AUROC."""
    names = [name for name in main_metrics(results) if name in group.metrics]
    if names[0] != "auroc" or group.metrics["log_loss"].value is not None or group.metrics["auroc"].value is not None:
        return names[0]
    return "f1" if results.task == MULTILABEL else "balanced_accuracy"


def meaning(metric: str, results: Scores) -> str:
    return TASKS[results.task].metrics[metric].meaning


def cautions(one: SetScores) -> Iterator[str]:
    """What a reader must know before trusting a set's figures."""
    seen = one.seen
    if seen and (seen.pictures or seen.images_of_patients):
        phrases = []
        for count, words in ((seen.pictures, "are pictures"), (seen.images_of_patients, "are of patients")):
            if count:
                phrases.append(f"{count:,} of {counted(one.count, 'image')} {words}")
        used = "trained, validated or calibrated" if seen.by_calibration else "trained or validated"
        yield f"{' and '.join(phrases)} that the model was {used} on, so these figures flatter it."
    if seen and seen.is_partial:
        who = "The model" if one.kind == "unknown" else "A member"
        yield f"{who} came without its run folder, so it may have been trained on these images or at this site."
    if one.unfamiliar and one.unfamiliar > _USUAL_UNFAMILIAR * one.count:
        yield f"{one.unfamiliar:,} of {counted(one.count, 'image')} are unlike those that the model was trained on."
    if one.split == OUT_OF_FOLD:
        yield (
            "Each image was predicted by the one fold's model that did not train on it. The temperature, any threshold "
            "and any best epoch were chosen on these predictions, so these figures are somewhat optimistic. The test "
            "split has had no part in any of that."
        )
    if one.excluded:
        yield f"{counted(len(one.excluded), 'image')} of the source could not be scored: see what was excluded."


def unfamiliar_text(one: SetScores) -> str:
    return "not checked" if one.unfamiliar is None else f"{one.unfamiliar:,} ({one.unfamiliar / one.count:.0%})"
