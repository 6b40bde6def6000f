"""Calibrating one class an image: a slope, an intercept for each class, and a threshold."""

import numpy as np

from visionmlp.artifacts.scores import Score
from visionmlp.calibrating.cases import Cases
from visionmlp.calibrating.uncertainty import expected_rates, refitted, with_percentiles
from visionmlp.core.errors import UserError, listed
from visionmlp.core.terminal import log
from visionmlp.tasks import Calibration
from visionmlp.tasks.classification.fitting import with_slope_and_intercepts, with_threshold

_FEWEST_A_SIDE = 3


class ClassCases(Cases):
    def check(self) -> None:
        task, labels, patients = self.task, self.labels, self.patients
        if task.positive_classes:
            is_positive = np.isin(task.classes, task.positive_classes)[labels]
            positives, negatives = len(set(patients[is_positive])), len(set(patients[~is_positive]))
            if min(positives, negatives) < _FEWEST_A_SIDE:
                raise UserError(
                    f"A calibration needs at least {_FEWEST_A_SIDE} cases with {task.positive_class} and as many "
                    f"without, and has {positives} and {negatives}. One patient's images count as one case."
                )
        absent = [name for index, name in enumerate(task.classes) if index not in labels]
        if len(absent) == len(task.classes) - 1:
            raise UserError(f"A calibration needs cases of two classes or more, and all are {task.label(labels[0])!r}.")
        if absent:
            log.warning(f"No case is labelled {listed(absent)}, so the new model will hardly ever predict that.")

    def fit(self, rows: np.ndarray) -> Calibration:
        positives, labels, logits = self.task.positive_classes, self.labels[rows], self.logits[rows]
        start = (
            Calibration(positive_classes=positives)
            if len(positives) > 1
            else Calibration(1.0, self.task.positive_class)
        )
        return with_threshold(
            with_slope_and_intercepts(start, labels, logits), labels, logits, self.task.classes, self.aim
        )

    def estimates(self, calibration: Calibration, old: Calibration) -> dict[str, Score]:
        positive_classes = np.isin(self.task.classes, self.task.positive_classes)
        is_positive = positive_classes[self.labels]
        fits = refitted(self.fit, self.patients, is_positive)
        draws = [self._parameters(fit, old) for fit, _ in fits]
        estimates = {}
        for name, value in self._parameters(calibration, old).items():
            estimates[name] = with_percentiles(value, [draw.get(name, 0.5) for draw in draws])
        if not is_positive.any():
            return estimates
        said = [(rows, positive_classes[self.task.decide(self.logits[rows], fit)[0]]) for fit, rows in fits]
        return estimates | expected_rates(is_positive, said, self.patients, self.aim)

    def _parameters(self, new: Calibration, old: Calibration) -> dict[str, float]:
        """The new log odds are the slope times the old model's, plus the intercept."""
        parameters = {"slope": old.temperature / new.temperature}
        if len(self.task.classes) == 2:
            positive = self.task.classes.index(self.task.positive_classes[0])
            shifts = np.array(new.intercepts) - parameters["slope"] * np.array(old.intercepts or (0, 0))
            parameters["intercept"] = float(shifts[positive] - shifts[1 - positive])
        if new.threshold is not None:
            parameters["threshold"] = new.threshold
        return parameters
