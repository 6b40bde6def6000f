"""The task of giving each image a number."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Self

import numpy as np

from visionmlp.core.errors import UserError, listed
from visionmlp.core.naming import option
from visionmlp.core.operating_point import OperatingPoint
from visionmlp.core.task_names import REGRESSION
from visionmlp.tasks.answers import DECISION_COLUMNS, Answer, AnswerColumns
from visionmlp.tasks.calibration import Calibration
from visionmlp.tasks.cases import Cases, Interval, parameter_interval
from visionmlp.tasks.cells import ambiguous_comma, number_in
from visionmlp.tasks.outcomes import Outcomes
from visionmlp.tasks.regression.labels import Numbers
from visionmlp.tasks.regression.metrics import METRICS, NumberScorer, size_of_error
from visionmlp.tasks.task import Head, Task, Words

_STRATA = 5
# The log loss curves a quarter as much as half the squared error, so this makes one penalty hold both back alike.
_RIDGE_FACTOR = 4
# In standard deviations of the local labels for each of the training labels'. A stored slope must be above 0.
_LEAST_SLOPE = 1e-3


class _NumberColumn(AnswerColumns):
    def find(self) -> tuple[list[int], list[int]]:
        sheet, titles = self.sheet, list(filter(None, self.sheet.header))
        found = sheet.find(DECISION_COLUMNS)
        if not found and len(titles) == 2:
            found = sheet.find([self.classes[0], "score", "value"])
        if len(found) != 1:
            raise UserError(
                f"{sheet.path} needs one column `prediction` with numbers. The header seems to be {listed(titles)}."
            )
        example = ambiguous_comma(sheet.column(found[0]))
        if example:
            raise UserError(f"In {sheet.path}, the comma of {example!r} could mark decimals or thousands. Use a point.")
        return found, []

    def answer_in(self, cells: Sequence[str]) -> Answer:
        value = number_in(cells[self.decision[0]])
        if value is None:
            raise UserError(f"the prediction {cells[self.decision[0]]!r} is not a number")
        return value, ()


@dataclass(frozen=True)
class Regression(Task):
    """The network learns the label less `mean`, over `deviation`. Its calibration undoes that.

    Its one class is the name of the number.
    """

    mean: float = 0.0
    deviation: float = 1.0

    name = REGRESSION
    problem_type = "regression"
    labels = Numbers()
    metrics = METRICS
    scorer = NumberScorer
    answer_columns = _NumberColumn
    main_metric = "mae"
    loss_metric = "rmse"
    selecting_metrics = ("mae", "rmse", "r2")
    headline_metrics = ("mae", "rmse", "r2", "baseline_mae")
    fixed_calibration = "Its output is scaled by the mean and standard deviation of the training labels."
    chance = ("r2", 0.0)
    words = Words(
        output="target",
        outputs="Target",
        outputs_in_full="Target",
        values="predictions",
        answer="an answer",
        opening="On {size}, a prediction is off by {mae} on average, and the best constant by {baseline_mae}.",
        no_better_than_chance="These data do not show that it does better than the set's own mean.",
        patient_mean="Its label and its prediction are their means.",
        patient_label="A patient's label is the mean of their images'.",
        mistakes="largest errors",
    )

    @property
    def description(self) -> str:
        return f"regression on {self.classes[0]!r}"

    @property
    def probability_classes(self) -> tuple[str, ...]:
        return ()

    def fitted_to(self, targets: np.ndarray) -> Self:
        return replace(self, mean=float(targets.mean()), deviation=float(targets.std()) or 1.0)

    def trivial_logits(self, training_targets: np.ndarray) -> np.ndarray:
        return np.array([(training_targets.mean() - self.mean) / self.deviation])

    def uncalibrated(self) -> Calibration:
        return Calibration(task=REGRESSION, temperature=1 / self.deviation, intercepts=(self.mean,))

    def check_operating_point(self, point: OperatingPoint | None, was_chosen: bool) -> None:
        if point:
            raise UserError(f"A model that predicts a number has no threshold, so leave out {option(point.metric)}.")

    def targets(self, labels: Sequence[float]) -> np.ndarray:
        return np.array(labels, float)

    def strata(self, labels: Sequence[float]) -> Sequence[str]:
        """The fifths of the values, named by their ends."""
        values = self.targets(labels)
        if not len(values):
            return []
        cuts = np.unique(np.quantile(values, np.arange(_STRATA) / _STRATA, method="higher"))
        names = []
        for low, high in pairwise([*cuts, np.inf]):
            highest = values[values < high].max()
            names.append(f"{low:.7g}" if low == highest else f"{low:.7g} to {highest:.7g}")
        return [names[index] for index in np.searchsorted(cuts, values, side="right") - 1]

    def _linear_fit(self, features: np.ndarray, targets: np.ndarray, penalty: float, balance: bool) -> Head:
        from sklearn.linear_model import Ridge

        ridge = Ridge(_RIDGE_FACTOR * penalty).fit(features, (targets - self.mean) / self.deviation)
        return Head(ridge.coef_[None], np.array([ridge.intercept_]))

    def calibrate(
        self,
        targets: np.ndarray,
        logits: np.ndarray,
        operating_point: OperatingPoint | None = None,
        balance: bool = False,
    ) -> Calibration:
        return self.uncalibrated()

    def recalibrate(self, cases: Cases, old: Calibration) -> tuple[Calibration, dict[str, Interval]]:
        """A straight line from the model's outputs to the local labels."""
        if not np.ptp(cases.labels):
            raise UserError(f"A calibration needs different labels, and all are {self.text(cases.labels[0])}.")
        fit = partial(_fit_line, least_slope=_LEAST_SLOPE * float(cases.labels.std()))
        fits, drawn = cases.fits(fit)
        slopes, intercepts = zip(*(_relative_line(one, old) for one in fits), strict=True)
        errors = [np.abs(self.decide(cases.logits, one)[0] - cases.labels) for one in fits]
        mae, patients = cases.expected_mean(errors, drawn, np.full(len(cases.labels), True)), cases.resampling.patients
        return fits[0], {
            "slope": parameter_interval(slopes, patients),
            "intercept": parameter_interval(intercepts, patients),
            "mae": Interval.of(size_of_error(mae, 7)),
        }

    def fit_warnings(
        self, calibration: Calibration, targets: np.ndarray, operating_point: OperatingPoint | None
    ) -> Iterator[str]:
        if calibration.validation_images and 1 / calibration.temperature <= 1.001 * _LEAST_SLOPE * targets.std():
            yield (
                "On these images the model's predictions say nothing about the labels, or the opposite. "
                "The new model gives nearly their mean for every image."
            )

    def decide(self, logits: np.ndarray, calibration: Calibration) -> tuple[np.ndarray, np.ndarray]:
        return calibration.scaled(logits)[:, 0], np.empty((len(logits), 0))

    def by_patient(self, outcomes: Outcomes, calibration: Calibration) -> Outcomes:
        """Its label is the mean of the patient's labels."""
        _, firsts, patient, counts = np.unique(outcomes.patients, True, True, True)
        labels, predicted = (np.bincount(patient, own) / counts for own in (outcomes.labels, outcomes.predicted))
        return replace(outcomes.take(firsts), labels=labels, predicted=predicted, unfamiliar=None)

    def label(self, target: float) -> float:
        return float(f"{target:.15g}")

    def text(self, target: float) -> str:
        if abs(target) >= 1000:
            return f"{target:,.0f}"
        return f"{target:.4g}"

    def errors(self, outcomes: Outcomes) -> np.ndarray:
        return np.abs(outcomes.predicted - outcomes.labels)


def _fit_line(labels: np.ndarray, logits: np.ndarray, least_slope: float) -> Calibration:
    outputs = logits[:, 0].astype(np.float64)
    slope = max(float(np.cov(outputs, labels, bias=True)[0, 1] / (outputs.var() or 1)), least_slope)
    intercept = float(labels.mean() - slope * outputs.mean())
    return Calibration(1 / slope, intercepts=(intercept,), validation_images=len(labels), task=REGRESSION)


def _relative_line(new: Calibration, old: Calibration) -> tuple[float, float]:
    """The new prediction is the slope times the old model's, plus the intercept."""
    slope = old.temperature / new.temperature
    return slope, new.intercepts[0] - slope * sum(old.intercepts)
