"""The plots of a predicted number: against its label, and Bland and Altman's."""

import math
from collections.abc import Iterator, Sequence

from visionmlp.artifacts.scores import SetScores
from visionmlp.evaluation.report.square import Plot, round_step
from visionmlp.evaluation.report.wording import value_text

_POINT = 1.8


def agreement_plots(one: SetScores) -> Iterator[Plot]:
    if one.agreement is None:
        return
    labels, predictions = one.agreement.labels, one.agreement.predictions
    some = f" {len(labels):,} of the images are shown." if len(labels) < one.count else ""
    ends = _round_ends([*labels, *predictions])
    yield Plot(
        "scatter",
        "Prediction and label",
        "Label",
        "Prediction",
        f"On the dashed line, the two are equal.{some}",
        ([], []),
        [(ends, ends)],
        [(x, y, _POINT) for x, y in zip(labels, predictions, strict=True)],
        f"R² {value_text('r2', one.metrics['r2'])}",
        across_ends=ends,
        up_ends=ends,
    )
    means = [(x + y) / 2 for x, y in zip(labels, predictions, strict=True)]
    errors = [y - x for x, y in zip(labels, predictions, strict=True)]
    bias = one.metrics["bias"].value or 0.0
    limits = [value for name in ("lower_limit", "upper_limit") if (value := one.metrics[name].value) is not None]
    across, furthest = _round_ends(means), 2 * round_step(max(map(abs, [*errors, *limits])) / 2)
    yield Plot(
        "bland-altman",
        "Bland-Altman plot",
        "Mean of prediction and label",
        "Prediction − label",
        f"The blue line is the bias, and the dashed lines are the limits of agreement.{some}",
        (across, [bias] * 2),
        [(across, [limit] * 2) for limit in limits],
        [(x, y, _POINT) for x, y in zip(means, errors, strict=True)],
        across_ends=across,
        up_ends=(-furthest, furthest),
    )


def _round_ends(values: Sequence[float]) -> tuple[float, float]:
    """Four round steps that hold all the values."""
    lowest, highest = min(values), max(values)
    step = round_step((highest - lowest) / 4)
    while (start := math.floor(lowest / step) * step) + 4 * step < highest:
        step = round_step(1.1 * step)
    return start, start + 4 * step
