"""Why an image got its prediction: the probabilities that decided, each against its threshold."""

from collections.abc import Mapping
from operator import attrgetter
from typing import NamedTuple

from visionmlp.core.task_names import MULTILABEL
from visionmlp.tasks.calibration import Calibration
from visionmlp.tasks.classification.class_names import either_of

_MORE_DECIMALS = 8


class Ground(NamedTuple):
    name: str  # of a class, a label, or the positive classes together
    probability: float
    threshold: float | None = None

    @property
    def text(self) -> str:
        """As in `30.2%, above the threshold of 27.8%`, with as many digits as tell the two apart."""
        if self.threshold is None:
            return _percent(self.probability, 1)
        decimals = 1
        while not 0.5 < self.threshold * 10 ** (decimals + 2) < 10 ** (decimals + 2) - 0.5:
            decimals += 1
        for enough in range(decimals, decimals + _MORE_DECIMALS):
            probability, threshold = _percent(self.probability, enough), _percent(self.threshold, enough)
            if probability != threshold:
                side = "above" if self.probability > self.threshold else "below"
                return f"{probability}, {side} the threshold of {threshold}"
        return f"{_percent(self.probability, 1)}, at the threshold"


def _percent(fraction: float, decimals: int) -> str:
    """No probability is shown as a certainty."""
    step = 10.0**-decimals
    if 100 * fraction < step / 2:
        return f"<{step:.{decimals}f}%"
    if 100 * fraction > 100 - step / 2:
        return f">{100 - step:.{decimals}f}%"
    return f"{100 * fraction:.{decimals}f}%"


def grounds_for(probabilities: Mapping[str, float], calibration: Calibration) -> list[Ground]:
    """The most telling first. A number has none."""
    if not probabilities:
        return []
    if calibration.task == MULTILABEL:
        thresholds = calibration.thresholds or (0.5,) * len(probabilities)
        labels = list(map(Ground, probabilities, probabilities.values(), thresholds))
        present = [label for label in labels if _closeness(label) >= 1]
        return sorted(present, key=attrgetter("probability"), reverse=True) or [max(labels, key=_closeness)]

    likeliest = max(map(Ground, probabilities, probabilities.values()), key=attrgetter("probability"))
    if not calibration.positives:
        return [likeliest]
    summed = sum(probabilities[name] for name in calibration.positives)
    finding = Ground(either_of(calibration.positives), summed, calibration.threshold)
    if len(probabilities) == 2:
        return [finding._replace(threshold=calibration.threshold or 0.5)]
    if calibration.threshold is not None or finding.name == likeliest.name:
        return [finding]
    return [finding, likeliest]


def _closeness(label: Ground) -> float:
    return label.probability / (label.threshold or 0.5)
