"""Calibrating a predicted number: a straight line from the model's outputs to the local labels."""

from collections.abc import Iterator

import numpy as np

from visionmlp.artifacts.scores import Score
from visionmlp.calibrating.cases import Cases
from visionmlp.calibrating.uncertainty import refitted, with_percentiles
from visionmlp.core.errors import UserError
from visionmlp.tasks import Calibration

# In standard deviations of the labels for each of the training labels'. A stored slope must be above 0.
_LEAST_SLOPE = 1e-3


class NumberCases(Cases):
    def check(self) -> None:
        if not np.ptp(self.labels):
            raise UserError(f"A calibration needs different labels, and all are {self.task.text(self.labels[0])}.")

    def fit(self, rows: np.ndarray) -> Calibration:
        outputs, labels = self.logits[rows, 0].astype(np.float64), self.labels[rows]
        slope = np.cov(outputs, labels, bias=True)[0, 1] / (outputs.var() or 1)
        slope = max(float(slope), self._least_slope)
        intercept = float(labels.mean() - slope * outputs.mean())
        return Calibration(1 / slope, intercepts=(intercept,), validation_images=len(rows), task=self.task.name)

    @property
    def _least_slope(self) -> float:
        return _LEAST_SLOPE * float(self.labels.std())

    def doubts(self, calibration: Calibration) -> Iterator[str]:
        if 1 / calibration.temperature <= 1.001 * self._least_slope:
            yield (
                "On these images the model's predictions say nothing about the labels, or the opposite. "
                "The new model gives nearly their mean for every image."
            )

    def estimates(self, calibration: Calibration, old: Calibration) -> dict[str, Score]:
        fits = refitted(self.fit, self.patients, np.zeros(len(self.labels), bool))
        slopes, intercepts = zip(*(_line(fit, old) for fit, _ in fits), strict=True)
        slope, intercept = _line(calibration, old)
        errors = []
        for fit, left_out in fits:
            if len(left_out):
                predicted, _ = self.task.decide(self.logits[left_out], fit)
                errors.append(float(np.abs(predicted - self.labels[left_out]).mean()))
        estimates = {"slope": with_percentiles(slope, slopes), "intercept": with_percentiles(intercept, intercepts)}
        return estimates | ({"mae": with_percentiles(float(np.mean(errors)), errors)} if errors else {})


def _line(new: Calibration, old: Calibration) -> tuple[float, float]:
    """The new prediction is the slope times the old model's, plus the intercept."""
    slope = old.temperature / new.temperature
    return slope, new.intercepts[0] - slope * sum(old.intercepts)
