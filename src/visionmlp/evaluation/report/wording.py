"""The names, formats and sentences that the terminal and the page share."""

from collections import Counter
from collections.abc import Iterator, Sequence

from visionmlp.artifacts.model_card import Member
from visionmlp.artifacts.scores import OUT_OF_FOLD, GroupScores, Score, Scores, SetScores
from visionmlp.core.errors import counted
from visionmlp.tasks import METRICS

KINDS = {"external": "External", "internal": "Internal", "unknown": "Origin not checked", "mixed": "Mixed"}


def number(metric: str, value: float, signed: bool = False) -> str:
    """A percentage without its sign, or a plain number. What is short of perfect is not rounded up to it."""
    if not signed and not METRICS[metric].lower_is_better and 0.9995 <= value < 1 - 1e-9:
        return ">99.9" if METRICS[metric].is_percentage else ">0.999"
    sign = "+" if signed else ""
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


def members_text(members: Sequence[Member]) -> str:
    kinds: Counter[str] = Counter()
    for member in members:
        height, width = member.preprocessing.size
        flips = ", with its mirror image" if member.test_flips else ""
        kinds[f"{member.architecture} on an image of {height}×{width} px{flips}"] += 1
    return "; ".join(f"{count} × {kind}" for kind, count in kinds.items())


def main_metrics(results: Scores) -> list[str]:
    """The metrics to read first. Without a threshold, top-1 accuracy is the accuracy, and is left out."""
    present = {name for one in results.sets for name in one.metrics}
    if len(results.classes) == 2:
        names = ["auroc", "sensitivity", "specificity", "accuracy", "top1_accuracy", "balanced_accuracy"]
    else:
        names = ["accuracy", "top5_accuracy", "real_accuracy", "balanced_accuracy", "auroc", "kappa"]
        names += ["sensitivity", "specificity"]
    if all(model.calibration.threshold is None for model in results.models):
        present.discard("top1_accuracy")
    return [name for name in names if name in present]


def cautions(one: SetScores) -> Iterator[str]:
    """What a reader must know before trusting a set's figures."""
    seen = one.seen
    if seen and (seen.pictures or seen.images_of_patients):
        phrases = []
        for count, words in ((seen.pictures, "are pictures"), (seen.images_of_patients, "are of patients")):
            if count:
                phrases.append(f"{count:,} of {counted(one.count, 'image')} {words}")
        yield f"{' and '.join(phrases)} that the model was trained or validated on, so these figures flatter it."
    if seen and seen.is_partial:
        yield "A member came without its run folder, so it may have been trained on these images or at this site."
    if one.split == OUT_OF_FOLD:
        yield (
            "Each image was predicted by the one fold's model that did not train on it. The temperature, any threshold "
            "and any best epoch were chosen on these predictions, so these figures are somewhat optimistic. The test "
            "split has had no part in any of that."
        )
    if one.excluded:
        yield f"{counted(len(one.excluded), 'image')} of the source could not be scored: see what was excluded."
