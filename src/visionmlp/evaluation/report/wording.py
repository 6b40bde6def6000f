"""The names, formats and sentences that the terminal and the page share."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from visionmlp.core.errors import counted


class Metric(NamedTuple):
    title: str
    is_percentage: bool
    meaning: str
    lower_is_better: bool = False


METRICS = {
    "auroc": Metric(
        "AUROC",
        False,
        "The chance that an image of a class scores higher for it than an image of another does. 0.5 is chance and "
        "1 is perfect. It does not depend on the threshold. With more than two classes, the mean over the classes.",
    ),
    "sensitivity": Metric("Sensitivity", True, "Of the images labelled as the class, the share predicted so."),
    "specificity": Metric(
        "Specificity", True, "Of the images with another label, the share not predicted as the class."
    ),
    "accuracy": Metric("Accuracy", True, "The share of images whose prediction is their label."),
    "top1_accuracy": Metric("Top-1 accuracy", True, "Accuracy by the largest probability, as papers report it."),
    "top5_accuracy": Metric("Top-5 accuracy", True, "The share whose label is among the five largest probabilities."),
    "real_accuracy": Metric(
        "ReaL accuracy",
        True,
        "The share whose top class is one of its ImageNet-ReaL labels, among images that have any.",
    ),
    "balanced_accuracy": Metric("Balanced accuracy", True, "The mean sensitivity of the classes that the set has."),
    "kappa": Metric(
        "Weighted kappa",
        False,
        "Agreement on grades beyond chance, with quadratic weights. 0 is chance and 1 is perfect.",
    ),
    "ppv": Metric(
        "PPV",
        True,
        "Positive predictive value: of the images predicted as the class, the share labelled so. "
        "It holds at this prevalence only.",
    ),
    "npv": Metric(
        "NPV",
        True,
        "Negative predictive value: of the images not predicted as the class, the share with another label. "
        "It holds at this prevalence only.",
    ),
    "prevalence": Metric("Prevalence", True, "The share of images labelled as the class."),
    "average_precision": Metric(
        "Average precision", False, "The area under the precision-recall curve. Chance is the prevalence."
    ),
    "calibration_error": Metric(
        "Calibration error",
        False,
        "The mean gap in the reliability plot, weighted by images. It has no interval.",
        True,
    ),
    "brier": Metric("Brier score", False, "The mean squared error of the probabilities. Lower is better.", True),
    "log_loss": Metric("Log loss", False, "The mean of −ln of the label's probability. Lower is better.", True),
}

KINDS = {"external": "External", "internal": "Internal", "unknown": "Origin not checked", "mixed": "Mixed"}


def number(metric: str, value: float, signed: bool = False) -> str:
    """A percentage without its sign, or a plain figure. What is short of perfect is not rounded up to it."""
    if not signed and not METRICS[metric].lower_is_better and 0.9995 <= value < 1 - 1e-9:
        return ">99.9" if METRICS[metric].is_percentage else ">0.999"
    sign = "+" if signed else ""
    return (f"{100 * value:{sign}.1f}" if METRICS[metric].is_percentage else f"{value:{sign}.3f}").replace("-", "−")


def value_text(metric: str, figure: Mapping[str, Any], signed: bool = False) -> str:
    if figure["value"] is None:
        return "undefined"
    unit = (" points" if signed else "%") if METRICS[metric].is_percentage else ""
    return number(metric, figure["value"], signed) + unit


def interval_text(metric: str, figure: Mapping[str, Any], signed: bool = False) -> str:
    if figure["low"] is None:
        return ""
    return f"{number(metric, figure['low'], signed)} to {number(metric, figure['high'], signed)}"


def figure_text(metric: str, figure: Mapping[str, Any], signed: bool = False) -> str:
    detail = figure.get("undefined") or interval_text(metric, figure, signed)
    return value_text(metric, figure, signed) + (f" ({detail})" if detail else "")


def size_text(group: Mapping[str, Any]) -> str:
    patients = f" of {counted(group['patients'], 'patient')}" if group.get("patients") else ""
    return counted(group["count"], "image") + patients


def main_metrics(results: Mapping[str, Any]) -> list[str]:
    """The figures to read first. Plain accuracy is left out where it is the top-1 accuracy."""
    present = {name for one in results["sets"] for name in one["metrics"]}
    if len(results["classes"]) == 2:
        names = ["auroc", "sensitivity", "specificity", "accuracy", "top1_accuracy", "balanced_accuracy"]
    else:
        names = ["top1_accuracy", "top5_accuracy", "real_accuracy", "balanced_accuracy", "auroc", "kappa"]
        names += ["sensitivity", "specificity"]
    if all(model["calibration"]["threshold"] is None for model in results["models"]):
        present.discard("accuracy")
    return [name for name in names if name in present]


def cautions(one: Mapping[str, Any]) -> Iterator[str]:
    """What a reader must know before trusting a set's figures."""
    seen = one["seen"]
    if seen and (seen["pictures"] or seen["images_of_patients"]):
        parts = [
            f"{seen[key]:,} of {counted(one['count'], 'image')} {words}"
            for key, words in (("pictures", "are pictures"), ("images_of_patients", "are of patients"))
            if seen[key]
        ]
        yield f"{' and '.join(parts)} that the model was trained or validated on, so these figures flatter it."
    if one["excluded"]:
        yield f"{counted(len(one['excluded']), 'image')} of the source could not be scored: see what was excluded."
