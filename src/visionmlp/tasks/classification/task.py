"""The task of naming one class for each image."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain, compress, zip_longest
from typing import Any, Self

import numpy as np

from visionmlp.core.errors import UserError, listed
from visionmlp.core.naming import command, option
from visionmlp.core.operating_point import OperatingPoint
from visionmlp.core.task_names import CLASSIFICATION
from visionmlp.core.terminal import log
from visionmlp.tasks.calibration import Calibration, mean_threshold
from visionmlp.tasks.cases import Cases, Interval, parameter_interval, threshold_interval
from visionmlp.tasks.classification import fitting
from visionmlp.tasks.classification.answers import ClassColumns
from visionmlp.tasks.classification.class_names import (
    choose_order,
    choose_positive_classes,
    is_guess,
    merged_classes,
    ranks_in,
)
from visionmlp.tasks.classification.labels import ClassLabels
from visionmlp.tasks.classification.metrics import METRICS, ClassScorer
from visionmlp.tasks.outcomes import DECISIONS, PROBABILITIES, Outcomes
from visionmlp.tasks.task import Head, Task, Words

_FEWEST_CASES_A_SIDE = 3


@dataclass(frozen=True)
class Classification(Task):
    name = CLASSIFICATION
    problem_type = "single_label_classification"
    labels = ClassLabels()
    metrics = METRICS
    scorer = ClassScorer
    answer_columns = ClassColumns
    main_metric = "accuracy"
    selecting_metrics = ("accuracy", "balanced_accuracy", "auroc", "kappa")

    @classmethod
    def of(
        cls,
        classes: Sequence[str],
        positive_class: str | Sequence[str] | None = None,
        graded: bool | None = None,
        class_order: Sequence[str] = (),
    ) -> Self:
        positives = choose_positive_classes(classes, positive_class)
        return cls(tuple(classes), positives, choose_order(classes, graded, class_order))

    def targets(self, labels: Sequence[str]) -> np.ndarray:
        indices = {name: index for index, name in enumerate(self.classes)}
        return np.array([indices[label] for label in labels], np.int64)

    def strata(self, labels: Sequence[str]) -> Sequence[str]:
        return labels

    def trivial_logits(self, training_targets: np.ndarray) -> np.ndarray:
        counts = np.bincount(training_targets, minlength=len(self.classes)).clip(0.5)
        return np.log(counts / counts.sum())

    def recipe_settings(self, select_by: str) -> dict[str, Any]:
        return {"select_by": super().recipe_settings(select_by)["select_by"]}

    def selecting_by(self, metric: str) -> Self:
        if metric == "kappa" and not self.class_order:
            return replace(self, class_order=choose_order(self.classes, graded=True))
        return self

    def check_fold(self, trained_on: np.ndarray, held_out: np.ndarray) -> None:
        missing = np.setdiff1d(held_out, trained_on)
        if len(missing):
            raise UserError(
                f"All training and validation images of {self.label(missing[0])!r} fall in one fold, so that fold's "
                f"network could not learn it. Add other patients of that class, or train without {option('folds')}."
            )

    def _linear_fit(self, features: np.ndarray, targets: np.ndarray, penalty: float, balance: bool) -> Head:
        weight, bias = fitting.logistic_head(features, targets, penalty, balance)
        if len(weight) == 1:
            return Head(np.concatenate([-weight, weight]) / 2, np.concatenate([-bias, bias]) / 2)
        return Head(weight, bias)

    def reordered(self, outcomes: Outcomes, classes: Sequence[str]) -> Outcomes:
        position = np.array(list(map(self.classes.index, classes)))
        labels, predicted = position[outcomes.labels], position[outcomes.predicted]
        probabilities = outcomes.probabilities[:, position.argsort()]
        return replace(outcomes, labels=labels, predicted=predicted, probabilities=probabilities)

    def merged(self, outcomes: Outcomes, label_map: Mapping[str, str], model: str, rule: Calibration) -> Outcomes:
        merged = merged_classes(label_map, self.classes)
        if not merged:
            return outcomes
        pairs = ", ".join(f"{self.classes[old]!r} to {self.classes[new]!r}" for old, new in merged.items())
        log.warning(f"The label map merges classes of {model}, so their probabilities are added too: {pairs}.")
        probabilities, predicted = outcomes.probabilities.copy(), outcomes.predicted.copy()
        for old, new in merged.items():
            probabilities[:, new] += probabilities[:, old]
            probabilities[:, old] = 0
            predicted[outcomes.predicted == old] = new
        if rule.threshold is None:  # A model with a threshold keeps its decisions.
            predicted = probabilities.argmax(axis=1)
        return replace(outcomes, predicted=predicted, probabilities=probabilities)

    def explained_class(self, prediction: str | float, probabilities: Mapping[str, float]) -> str:
        return str(prediction)

    def evidence(self, logits: Any, index: int) -> Any:
        """The logit less the mean logit, since what raises every logit decides nothing."""
        return logits[:, index] - logits.mean(1)

    def calibrate(
        self,
        targets: np.ndarray,
        logits: np.ndarray,
        operating_point: OperatingPoint | None = None,
        balance: bool = False,
    ) -> Calibration:
        scaled = fitting.fit_scale(self._with_positives(), targets, logits, np.array(self.prior), balance)
        if not np.isfinite(logits).all():
            return scaled
        usual = 0.0
        if scaled.intercepts and len(self.classes) == 2:  # Two classes are still cut where the network cuts them.
            usual = float(fitting.log_odds_of(scaled, np.zeros((1, 2)), self.classes)[0])
        return fitting.with_threshold(scaled, targets, logits, self.classes, operating_point, usual)

    def check_operating_point(self, point: OperatingPoint | None, was_chosen: bool) -> None:
        if point and not (was_chosen or self.class_order) and is_guess(self.classes, self.positive_class):
            first, second = (option("positive_class", name) for name in self.classes)
            raise UserError(f"Which class is the finding that {point} is to be set for? Give {first} or {second}.")
        if point and not self.positive_classes:
            raise UserError(
                f"With more than two classes, {option(point.metric)} needs {option('positive_class')}, to say what "
                "counts as a finding."
            )

    def check_threshold_cases(self, point: OperatingPoint, targets: np.ndarray) -> None:
        wanted = point.metric == "sensitivity"
        if wanted not in np.isin(self.classes, self.positive_classes)[targets]:
            side = "positive" if wanted else "negative"
            raise UserError(
                f"No threshold can be set for {point}, since no validation image is {side}. "
                f"With {option('folds', 5)}, the training images count too."
            )

    def fit_warnings(
        self, calibration: Calibration, targets: np.ndarray, operating_point: OperatingPoint | None
    ) -> Iterator[str]:
        return fitting.fit_warnings(calibration, targets, self.classes, operating_point)

    def _with_positives(self) -> Calibration:
        if len(self.positive_classes) > 1:
            return Calibration(positive_classes=self.positive_classes)
        return Calibration(positive_class=self.positive_class)

    def _local_fit(self, labels: np.ndarray, logits: np.ndarray, point: OperatingPoint | None) -> Calibration:
        scaled = fitting.with_slope_and_intercepts(self._with_positives(), labels, logits)
        return fitting.with_threshold(scaled, labels, logits, self.classes, point)

    def recalibrate(self, cases: Cases, old: Calibration) -> tuple[Calibration, dict[str, Interval]]:
        """A slope, an intercept for each class, and a threshold."""
        sides = np.isin(self.classes, self.positive_classes)
        is_positive = sides[cases.labels]
        positives, negatives = len(set(cases.patients[is_positive])), len(set(cases.patients[~is_positive]))
        if self.positive_classes and min(positives, negatives) < _FEWEST_CASES_A_SIDE:
            raise UserError(
                f"A calibration needs at least {_FEWEST_CASES_A_SIDE} cases with {self.positive_class} and as many "
                f"without, and has {positives} and {negatives}. One patient's images count as one case."
            )
        if not np.ptp(cases.labels):
            only = self.label(cases.labels[0])
            raise UserError(f"A calibration needs cases of two classes or more, and all are {only!r}.")
        absent = list(map(self.label, np.setdiff1d(range(len(self.classes)), cases.labels)))
        if absent:
            log.warning(f"No case is labelled {listed(absent)}, so the new model will hardly ever predict that.")

        fits, drawn = cases.fits(partial(self._local_fit, point=cases.operating_point), is_positive)
        patients = min(positives, negatives) or cases.resampling.patients
        # The new log odds are the slope times the old model's, plus the intercept.
        slopes = [old.temperature / one.temperature for one in fits]
        estimates = {"slope": parameter_interval(slopes, patients, slopes[0])}
        if len(self.classes) == 2:
            shifts = np.array([one.intercepts for one in fits]) - np.outer(slopes, old.intercepts or (0, 0))
            estimates["intercept"] = parameter_interval(shifts[:, sides][:, 0] - shifts[:, ~sides][:, 0], patients)
        if fits[0].threshold is not None:
            estimates["threshold"] = threshold_interval([one.threshold or 0.5 for one in fits], patients)
        if self.positive_classes:
            said = [sides[self.decide(cases.logits, one)[0]] for one in fits]
            estimates |= cases.expected_rates(is_positive, said, drawn)
        return fits[0], estimates

    def joined_rule(self, calibrations: Sequence[Calibration]) -> Calibration:
        """The first of the calibrations settles the positive class."""
        positive = calibrations[0].positive_class
        with_threshold = [one for one in calibrations if one.threshold is not None]
        if not with_threshold:
            return Calibration(positive_class=positive)
        if len(self.classes) > 2:
            log.warning(
                f"Among more than two classes, thresholds cannot be joined. `{command('calibrate')}` sets a new one."
            )
            return Calibration(positive_class=positive)
        positive = positive or with_threshold[0].positive_class
        cuts = []
        for one in calibrations:
            threshold = one.threshold or 0.5
            cuts.append(threshold if one.positive_class == positive else 1 - threshold)
        return Calibration(positive_class=positive, threshold=mean_threshold(cuts))

    def has_worst(self, was_chosen: bool) -> bool:
        is_known = was_chosen or not is_guess(self.classes, self.positive_class)
        return bool(self.class_order or (self.positive_classes and is_known))

    @cached_property
    def _severity(self) -> np.ndarray:
        """Of each class: its grade, or else whether it is positive."""
        if self.class_order and len(self.classes) > 2:
            return np.array(ranks_in(self.class_order, self.classes))
        return np.isin(self.classes, self.positive_classes).astype(int)

    def patient_target(self, targets: np.ndarray, has_worst: bool) -> int | None:
        if has_worst:
            targets = targets[self._severity[targets] == self._severity[targets].max()]
        return None if np.ptp(targets) else targets[0]

    def worst_logits(self, logits: np.ndarray) -> np.ndarray:
        """Those of the image with the highest expected severity."""
        return logits[(Calibration().probabilities(logits) @ self._severity).argmax()]

    def classes_among(self, targets: np.ndarray) -> set[str]:
        return set(map(self.label, np.unique(targets)))

    def calibrate_patients(self, targets: np.ndarray, logits: np.ndarray, point: OperatingPoint | None) -> Calibration:
        return self._local_fit(targets, logits, point)

    def decide(self, logits: np.ndarray, calibration: Calibration) -> tuple[np.ndarray, np.ndarray]:
        probabilities = calibration.probabilities(logits)
        return calibration.decide(probabilities, self.classes), probabilities

    def by_patient(self, outcomes: Outcomes, calibration: Calibration) -> Outcomes:
        patients = outcomes.by_patient()
        return replace(patients, predicted=calibration.decide(patients.probabilities, self.classes))

    def label(self, target: int) -> str:
        return self.classes[target]

    @property
    def words(self) -> Words:
        if self.has_two_sides:
            return Words(roc="The dot is where the predictions lie.")
        return Words(reliability_axes=("Largest probability", "Fraction right"))

    @property
    def headline_metrics(self) -> tuple[str, ...]:
        of_finding = ("auroc", "sensitivity", "specificity")
        if len(self.classes) == 2:
            return (*of_finding, "accuracy", "top1_accuracy", "balanced_accuracy")
        if self.has_two_sides:
            return (*of_finding, "kappa", "accuracy", "balanced_accuracy")
        return ("kappa", "accuracy", "top5_accuracy", "real_accuracy", "balanced_accuracy", *of_finding)

    def further_columns(self, outcomes: Outcomes) -> dict[str, np.ndarray | None]:
        if len(self.positive_classes) < 2:
            return {}
        two = outcomes.in_two_classes(np.isin(self.classes, self.positive_classes))
        return {
            "positive_probability": None if PROBABILITIES in two.lacks else two.probabilities[:, 1],
            "positive_prediction": None if DECISIONS in two.lacks else two.predicted,
        }

    def errors(self, outcomes: Outcomes) -> np.ndarray:
        """The probability of a wrong prediction."""
        confidence = outcomes.probabilities[np.arange(len(outcomes)), outcomes.predicted]
        return np.where(outcomes.labels == outcomes.predicted, 0, np.maximum(confidence, 1e-300))

    def contradictions(self, outcomes: Outcomes) -> np.ndarray:
        return 1 - outcomes.probabilities[np.arange(len(outcomes)), outcomes.labels]

    def mistakes(self, outcomes: Outcomes, most: int) -> dict[int, float | None]:
        rows = list(super().mistakes(outcomes, len(outcomes)))
        if len(self.classes) == 2:
            # Misses and false alarms share the places, so that the commoner kind does not hide the other.
            by_label = [compress(rows, outcomes.labels[rows] == label) for label in (0, 1)]
            in_turn = [row for row in chain(*zip_longest(*by_label)) if row is not None]
            rows = sorted(in_turn[:most], key=outcomes.labels.__getitem__)
        rows = rows[:most]
        if PROBABILITIES in outcomes.lacks:
            return dict.fromkeys(rows)
        return dict(zip(rows, self.errors(outcomes)[rows].tolist(), strict=True))
