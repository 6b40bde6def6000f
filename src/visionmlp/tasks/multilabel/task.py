"""The task of saying for each label whether an image has it."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, compress

import numpy as np

from visionmlp.core.errors import UserError, counted, listed
from visionmlp.core.naming import option
from visionmlp.core.operating_point import OperatingPoint
from visionmlp.core.spelling import match_name
from visionmlp.core.task_names import MULTILABEL
from visionmlp.core.terminal import log
from visionmlp.tasks.answers import DECISION_COLUMNS, Answer, AnswerColumns
from visionmlp.tasks.calibration import Calibration, mean_threshold, sigmoid
from visionmlp.tasks.cases import Cases, Interval, parameter_interval, threshold_interval
from visionmlp.tasks.cells import SEPARATOR, number_in
from visionmlp.tasks.classification import fitting
from visionmlp.tasks.multilabel.label_lists import NO_FINDING
from visionmlp.tasks.multilabel.labels import NO_LABEL, LabelSet, LabelSets
from visionmlp.tasks.multilabel.metrics import METRICS, LabelScorer
from visionmlp.tasks.outcomes import PROBABILITIES, SCORES, Outcomes
from visionmlp.tasks.task import Head, Task, Words

_SIDES = ("absent", "present")


class _LabelColumns(AnswerColumns):
    """A column `p_LABEL` for each label, a column `prediction` with labels joined by a bar, or both."""

    def find(self) -> tuple[list[int], list[int]]:
        header, wanted = self.sheet.header, [f"p_{name}" for name in self.classes]
        titles = [match_name(name, header) for name in wanted]
        scores = list(map(header.index, filter(None, titles)))
        decision = [at for at in self.sheet.find(DECISION_COLUMNS) if at not in scores]  # `p_red` passes for `pred`.
        if len(scores) not in (0, len(wanted)) or len(decision) > 1 or not decision + scores:
            raise UserError(
                f"{self.sheet.path} needs one column `prediction` with labels joined by {SEPARATOR}, or all the "
                f"columns {listed(wanted)}. The header seems to be {listed(filter(None, header))}."
            )
        return decision, scores

    def answer_in(self, cells: Sequence[str]) -> Answer:
        scores = []
        for at in self.scores:
            score = number_in(cells[at])
            if score is None or not 0 <= score <= 1:
                raise UserError(f"the probability {cells[at]!r} is not a number from 0 to 1")
            scores.append(score)
        if not self.decision:
            return [score >= 0.5 for score in scores], scores
        present = [False] * len(self.classes)
        for text in map(str.strip, cells[self.decision[0]].split(SEPARATOR)):
            if text and not NO_FINDING.fullmatch(text):
                present[self._index_of(text)] = True
        return present, scores

    def completed(self, decisions: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray, tuple[str, ...]]:
        if self.scores:
            return decisions, scores, ()
        return decisions, decisions.astype(float), (SCORES, PROBABILITIES)

    def _index_of(self, text: str) -> int:
        old = match_name(text, self.label_map)
        name = match_name(text, self.classes) or (old and match_name(self.label_map[old].strip(), self.classes))
        if not name:
            remedy = f"join labels by {SEPARATOR}, or use {option('label_map')}"
            raise UserError(f"the label {text!r} is not one of {listed(self.classes)}; {remedy}")
        return self.classes.index(name)


@dataclass(frozen=True)
class MultiLabel(Task):
    """A target is a row of 1 and 0, with NaN for a label that is not known."""

    name = MULTILABEL
    problem_type = "multi_label_classification"
    labels = LabelSets()
    metrics = METRICS
    scorer = LabelScorer
    answer_columns = _LabelColumns
    main_metric = "auroc"
    selecting_metrics = ("auroc",)
    headline_metrics = ("auroc", "average_precision", "sensitivity", "specificity", "f1")
    words = Words(
        output="label",
        outputs="Labels",
        outputs_in_full="Labels, of which an image may have several",
        answer="an answer",
        opening="These are means over the labels. Of {outputs:,}, the set has images of {outputs_present:,}.",
        patient_label="A patient has each label that any of their images has.",
        roc="The mean over the labels.",
        longest_caption=80,
    )

    @property
    def description(self) -> str:
        return f"multi-label with {counted(len(self.classes), 'label')}"

    def targets(self, labels: Sequence[LabelSet]) -> np.ndarray:
        indices = {name: index for index, name in enumerate(self.classes)}
        targets = np.zeros((len(labels), len(self.classes)), np.float32)
        for row, label in zip(targets, labels, strict=True):
            # A label that no image of the source has is no class, and nothing is lost with a doubt about it.
            for name in indices.keys() & label.unknown:
                row[indices[name]] = np.nan
            for name in label.present:
                row[indices[name]] = 1
        return targets

    def strata(self, labels: Sequence[LabelSet]) -> Sequence[str]:
        """An image's rarest label, since a common one reaches every split anyway."""
        counts = Counter(chain.from_iterable(label.present for label in labels))
        return [min(sorted(label.present), key=counts.__getitem__, default=NO_LABEL) for label in labels]

    def trivial_logits(self, training_targets: np.ndarray) -> np.ndarray:
        present, absent = (training_targets == 1).sum(axis=0), (training_targets == 0).sum(axis=0)
        return np.log(present.clip(0.5) / absent.clip(0.5))

    def _linear_fit(self, features: np.ndarray, targets: np.ndarray, penalty: float, balance: bool) -> Head:
        weight, bias = np.zeros((len(self.classes), features.shape[1])), np.zeros(len(self.classes))
        for index, labels in enumerate(targets.T):
            positives, negatives = (labels == 1).sum(), (labels == 0).sum()
            if positives and negatives:
                known = ~np.isnan(labels)
                head = fitting.logistic_head(features[known], labels[known], penalty, balance)
                weight[index], bias[index] = head.weight[0], head.bias[0]
            else:
                bias[index] = np.log((positives + 0.5) / (negatives + 0.5))
        return Head(weight, bias)

    def reordered(self, outcomes: Outcomes, classes: Sequence[str]) -> Outcomes:
        order = list(map(classes.index, self.classes))
        labels, predicted = outcomes.labels[:, order], outcomes.predicted[:, order]
        return replace(outcomes, labels=labels, predicted=predicted, probabilities=outcomes.probabilities[:, order])

    def calibrate(
        self,
        targets: np.ndarray,
        logits: np.ndarray,
        operating_point: OperatingPoint | None = None,
        balance: bool = False,
    ) -> Calibration:
        calibration = self.uncalibrated()
        if not np.isfinite(logits).all():
            return calibration
        if len(targets) >= fitting.MIN_IMAGES_FOR_TEMPERATURE:  # One temperature serves all labels.
            prior = np.array(self.prior or [0.0] * len(self.classes))
            labels, pooled = _as_two_classes(targets, logits)
            priors = _as_two_classes(targets, np.broadcast_to(prior, logits.shape))[1]
            temperature, multiple = fitting.fit_temperature_and_multiple(labels, pooled, priors, 0.0)
            intercepts = tuple((multiple * prior).round(4).tolist())
            calibration = Calibration(
                temperature, intercepts=intercepts, validation_images=len(targets), task=self.name
            )
        return _with_thresholds(calibration, targets, logits, operating_point)

    def fit_warnings(
        self, calibration: Calibration, targets: np.ndarray, operating_point: OperatingPoint | None
    ) -> Iterator[str]:
        yield from fitting.fit_warnings(calibration, targets, self.classes, None)
        positives, negatives, point = (targets == 1).sum(axis=0), (targets == 0).sum(axis=0), operating_point
        if point:
            counts, side = (positives, "with") if point.metric == "sensitivity" else (negatives, "without")
            needed = point.images_needed
            warning = f"A threshold for {point} needs {needed:,} {calibration.unit}s {side} the label. Expect less"
        else:
            counts, needed = np.minimum(positives, negatives), fitting.MIN_IMAGES_A_CLASS_FOR_THRESHOLD
            warning = (
                f"A label's threshold is fitted on at least {needed} {calibration.unit}s with it and as many without. "
                "It stays at 0.5, which a rare label seldom reaches,"
            )
        if counts.min() < needed:
            yield f"{warning} for {listed(compress(self.classes, counts < needed))}."

    def recalibrate(self, cases: Cases, old: Calibration) -> tuple[Calibration, dict[str, Interval]]:
        """One slope, and an intercept and a threshold for each label. One that no case knows keeps its decisions."""
        has_positive, has_negative = (cases.labels == 1).any(axis=0), (cases.labels == 0).any(axis=0)
        if not (has_positive & has_negative).any():
            raise UserError("A calibration needs a label that some cases have and others do not.")
        absent = list(compress(self.classes, has_negative & ~has_positive))
        if absent:
            log.warning(f"No case is labelled {listed(absent)}, so the new model will hardly ever predict that.")

        fits, drawn = cases.fits(partial(_local_fit, point=cases.operating_point))
        slopes = [old.temperature / one.temperature for one in fits]
        decisions = [self.decide(cases.logits, one)[0] for one in fits]
        estimates = {"slope": parameter_interval(slopes, cases.resampling.patients, slopes[0])}
        for index in np.flatnonzero(has_positive & has_negative):
            name, truth, thresholds = (
                self.classes[index],
                cases.labels[:, index],
                [one.thresholds[index] for one in fits],
            )
            estimates[f"threshold of {name}"] = threshold_interval(thresholds, cases.patients_of_rarer_side(truth))
            for rate, interval in cases.expected_rates(truth, [said[:, index] for said in decisions], drawn).items():
                estimates[f"{rate} of {name}"] = interval
        return _keeping_decisions(fits[0], old, np.flatnonzero(~has_positive & ~has_negative)), estimates

    def joined_rule(self, calibrations: Sequence[Calibration]) -> Calibration:
        if not any(one.thresholds for one in calibrations):
            return self.uncalibrated()
        by_model = [one.thresholds or (0.5,) * len(self.classes) for one in calibrations]
        return Calibration(task=self.name, thresholds=tuple(map(mean_threshold, zip(*by_model, strict=True))))

    def has_worst(self, was_chosen: bool) -> bool:
        return True

    def patient_target(self, targets: np.ndarray, has_worst: bool) -> np.ndarray:
        """A label that no image has stays unknown if it is so for any of them."""
        return np.where((targets == 1).any(axis=0), 1, targets.max(axis=0))

    def classes_among(self, targets: np.ndarray) -> set[str]:
        return set(compress(self.classes, (targets == 1).any(axis=0)))

    def calibrate_patients(self, targets: np.ndarray, logits: np.ndarray, point: OperatingPoint | None) -> Calibration:
        return _local_fit(targets, logits, point)

    def decide(self, logits: np.ndarray, calibration: Calibration) -> tuple[np.ndarray, np.ndarray]:
        probabilities = np.exp(-np.logaddexp(0, -calibration.scaled(logits)))
        return self._decisions(probabilities, calibration), probabilities

    def by_patient(self, outcomes: Outcomes, calibration: Calibration) -> Outcomes:
        patients = outcomes.by_patient()
        return replace(patients, predicted=self._decisions(patients.probabilities, calibration))

    def _decisions(self, probabilities: np.ndarray, calibration: Calibration) -> np.ndarray:
        return probabilities >= np.array(calibration.thresholds or 0.5)

    def label(self, target: np.ndarray) -> str:
        return SEPARATOR.join(compress(self.classes, target == 1))

    def text(self, target: np.ndarray) -> str:
        return self.label(target).replace(SEPARATOR, ", ") or NO_LABEL

    def further_columns(self, outcomes: Outcomes) -> dict[str, np.ndarray | None]:
        unknown = list(map(self.label, np.isnan(outcomes.labels)))
        return {"unknown_labels": np.array(unknown, dtype=object)}

    def errors(self, outcomes: Outcomes) -> np.ndarray:
        is_wrong = (outcomes.predicted != outcomes.labels) & ~np.isnan(outcomes.labels)
        return np.where(is_wrong, np.abs(outcomes.probabilities - outcomes.labels), 0).max(axis=1)

    def contradictions(self, outcomes: Outcomes) -> np.ndarray:
        return np.nan_to_num(np.abs(outcomes.probabilities - outcomes.labels)).max(axis=1)


def _with_thresholds(
    calibration: Calibration, labels: np.ndarray, logits: np.ndarray, point: OperatingPoint | None
) -> Calibration:
    start, thresholds = Calibration(positive_class=_SIDES[1]), []
    for truth, log_odds in zip(labels.T, calibration.scaled(logits).T, strict=True):
        own = fitting.with_threshold(start, *_as_two_classes(truth, log_odds), _SIDES, point)
        thresholds.append(own.threshold or 0.5)
    return replace(calibration, thresholds=tuple(thresholds))


def _as_two_classes(labels: np.ndarray, log_odds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    known = ~np.isnan(labels)
    return labels[known].astype(int), np.stack([np.zeros(known.sum()), log_odds[known]], axis=1)


def _local_fit(labels: np.ndarray, logits: np.ndarray, point: OperatingPoint | None) -> Calibration:
    """Platt's scaling. A label that is known for no case keeps an intercept of 0."""
    from scipy.special import expit

    known, logits = ~np.isnan(labels), logits.astype(np.float64)
    positives, negatives = (labels == 1).sum(axis=0), (labels == 0).sum(axis=0)
    targets = np.where(labels == 1, (positives + 1) / (positives + 2), 1 / (negatives + 2))

    def loss_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
        log_odds, pull = values[0] * logits + values[1:], values[1:] / fitting.INTERCEPT_SPREAD**2
        errors = known * (expit(log_odds) - targets)
        loss = (known * (np.logaddexp(0, log_odds) - targets * log_odds)).sum() + values[1:] @ pull / 2
        return loss, np.append((errors * logits).sum(), errors.sum(axis=0) + pull)

    temperature, intercepts = fitting.best_temperature_and_intercepts(loss_and_gradient, labels.shape[1])
    rounded = tuple(intercepts.round(4).tolist())
    scaled = Calibration(temperature, intercepts=rounded, validation_images=len(labels), task=MULTILABEL)
    return _with_thresholds(scaled, labels, logits, point)


def _keeping_decisions(new: Calibration, old: Calibration, indices: Iterable[int]) -> Calibration:
    """These labels' old thresholds are carried over to the new scale."""
    thresholds = list(new.thresholds)
    for index in indices:
        threshold = old.thresholds[index] if old.thresholds else 0.5
        intercept = old.intercepts[index] if old.intercepts else 0
        logit = (np.log(threshold / (1 - threshold)) - intercept) * old.temperature
        thresholds[index] = sigmoid(np.clip(logit / new.temperature + new.intercepts[index], -25, 25))
    return replace(new, thresholds=tuple(thresholds))
