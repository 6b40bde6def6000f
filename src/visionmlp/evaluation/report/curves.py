"""A set's curves."""

import math
from collections.abc import Iterator

from visionmlp.artifacts.scores import Scores, SetScores
from visionmlp.core.task_names import MULTILABEL
from visionmlp.evaluation.report.agreement import agreement_plots
from visionmlp.evaluation.report.square import Plot
from visionmlp.evaluation.report.wording import has_two_sides, value_text

_DOT = 4.5
_DIAGONAL = [([0, 1], [0, 1])]


def plots_of(one: SetScores, results: Scores) -> Iterator[Plot]:
    yield from agreement_plots(one)
    two_sides, several_labels = has_two_sides(results), results.task == MULTILABEL
    sensitivity, specificity, ppv, prevalence = (
        one.metrics[name].value if two_sides else None for name in ("sensitivity", "specificity", "ppv", "prevalence")
    )
    if one.roc:
        about = "The mean over the labels." if several_labels else "The mean over the classes, each against the rest."
        if two_sides:
            about = "The dot is where the predictions lie."
        yield Plot(
            "roc",
            "ROC curve",
            "1 − specificity",
            "Sensitivity",
            f"{about} The dashed line is chance.",
            (one.roc.false_positive_rate, one.roc.true_positive_rate),
            _DIAGONAL,
            [] if sensitivity is None or specificity is None else [(1 - specificity, sensitivity, _DOT)],
            f"AUROC {value_text('auroc', one.metrics['auroc'])}",
        )
    if one.precision_recall and prevalence is not None:
        yield Plot(
            "precision-recall",
            "Precision-recall curve",
            "Sensitivity (recall)",
            "PPV (precision)",
            "The dashed line is chance, which is the prevalence. The curve holds at this prevalence only.",
            (one.precision_recall.recall, one.precision_recall.precision),
            [([0, 1], [prevalence] * 2)],
            [] if sensitivity is None or ppv is None else [(sensitivity, ppv, _DOT)],
            f"Average precision {value_text('average_precision', one.metrics['average_precision'])}",
        )
    if bins := one.reliability:
        most = max(own.images for own in bins)
        yield Plot(
            "calibration",
            "Calibration",
            "Predicted probability" if two_sides or several_labels else "Largest probability",
            "Fraction labelled positive" if two_sides or several_labels else "Fraction right",
            "On the dashed line, probabilities mean what they say. Larger dots hold more images.",
            ([own.stated for own in bins], [own.observed for own in bins]),
            _DIAGONAL,
            [(own.stated, own.observed, round(1.5 + 5.5 * math.sqrt(own.images / most), 1)) for own in bins],
        )
    if (curve := one.decision_curve) and prevalence:
        # Three equal steps above 0, to a round number just over the largest possible benefit, and one below.
        unit = 10 ** math.floor(math.log10(prevalence / 3)) / 2
        step = math.ceil(prevalence / 3 / unit) * unit
        yield Plot(
            "decision",
            "Decision curve",
            "Threshold probability",
            "Net benefit",
            "Acting on the probabilities helps where the curve lies above both 0 (act on none) and the dashed line "
            "(act on all).",
            (curve.threshold, curve.net_benefit),
            [(curve.threshold, curve.net_benefit_of_all)],
            up_ends=(-step, 3 * step),
        )
