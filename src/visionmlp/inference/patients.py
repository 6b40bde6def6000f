"""One answer for each patient: their images' logits are pooled, and a rule that was fitted to patients decides."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from visionmlp.config.data import InputOptions
from visionmlp.core.errors import UserError, counted, indented, listed
from visionmlp.core.naming import command, option
from visionmlp.core.terminal import log
from visionmlp.data import Sample, find_images
from visionmlp.inference.classifier import Classifier, ModelOutputs, Prediction, Predictions, Skipped
from visionmlp.tasks import OperatingPoint, Task
from visionmlp.tasks.calibration import PatientRule, Pooling
from visionmlp.tasks.cells import is_missing
from visionmlp.tasks.outcomes import Outcomes

IMAGES = "images"  # the column that counts a patient's
# In log likelihood, over all patients. The mean dilutes a finding in one eye, so chance alone must not choose it.
_CLEARLY_BETTER = 2.0
_CASES_SHOWN = 10


def _patient_of(sample: Sample) -> str | None:
    """Images with `NA` or `unknown` for an id are of different people, and must not be pooled."""
    own = (sample.patient or "").removeprefix(f"{sample.site or ''}/")
    if is_missing(own) or own.casefold() in ("unknown", "none"):
        return None
    return sample.patient


def are_named(samples: Sequence[Sample]) -> bool:
    """A guess at the patients is good enough to split by, but not to decide on them."""
    return any(map(_patient_of, samples)) and not any(sample.is_suspected for sample in samples)


def require_patients(samples: Sequence[Sample], otherwise: str = "") -> None:
    if are_named(samples):
        return
    found = "no patient column, and no DICOM headers that tell several patients apart"
    if any(sample.is_suspected for sample in samples):
        found = "only suspected ones"
    raise UserError(
        f"A decision for each patient needs their ids, and the data has {found}. Give a sheet that has them, in "
        f"the column that {option('patient_column')} names, or find them in the file names with "
        f"{option('patient_pattern')}.{otherwise}"
    )


class Patients:
    """In the order of their first images. An image without a patient id is a patient of its own."""

    def __init__(self, samples: Sequence[Sample]) -> None:
        rows: dict[str | int, list[int]] = defaultdict(list)
        for row, sample in enumerate(samples):
            rows[_patient_of(sample) or row].append(row)
        self.rows = list(rows.values())
        self.ids = [_patient_of(samples[own[0]]) or samples[own[0]].id for own in self.rows]

    def __len__(self) -> int:
        return len(self.rows)

    def targets(self, task: Task, of_images: np.ndarray, was_chosen: bool) -> np.ndarray:
        """Each patient's label. `was_chosen` is about the positive class."""
        targets, disputes, has_worst = [], [], task.has_worst(was_chosen)
        for name, own in zip(self.ids, self.rows, strict=True):
            targets.append(task.patient_target(of_images[own], has_worst))
            if targets[-1] is None:
                disputes.append(f"patient {name}: {listed(dict.fromkeys(map(task.text, of_images[own])))}")
        if disputes:
            raise UserError(
                f"The images of {counted(len(disputes), 'patient')} differ in their labels, and nothing says which is "
                f"the worst. Give {option('class_order')}, or for one finding {option('positive_class')}, or correct "
                f"the labels:{indented(disputes, _CASES_SHOWN)}"
            )
        return np.array(targets)

    def pooled(self, task: Task, logits: np.ndarray, pooling: Pooling) -> np.ndarray:
        if pooling == "max":
            return np.array([task.worst_logits(logits[own]) for own in self.rows])
        return np.array([logits[own].mean(axis=0) for own in self.rows])

    def decide(self, task: Task, logits: np.ndarray, rule: PatientRule) -> tuple[np.ndarray, np.ndarray]:
        """The patients' predictions and probabilities, from the `logits` of their images."""
        return task.decide(self.pooled(task, logits, rule.pooling), rule)

    def outcomes(self, task: Task, targets: np.ndarray, logits: np.ndarray, rule: PatientRule) -> Outcomes:
        return Outcomes(targets, *self.decide(task, logits, rule), np.arange(len(self)))

    def fit_rule(
        self, task: Task, targets: np.ndarray, logits: np.ndarray, point: OperatingPoint | None, was_chosen: bool
    ) -> PatientRule:
        """The worst image decides, as it does the label, unless there is no worst or the mean is clearly better."""

        def fit(pooling: Pooling) -> tuple[PatientRule, float]:
            fitted = task.calibrate_patients(targets, self.pooled(task, logits, pooling), point)
            rule = PatientRule(**vars(fitted), pooling=pooling)
            scores = task.score(self.outcomes(task, targets, logits, rule), names=[task.loss_metric])
            return rule, len(self) * scores[task.loss_metric].value

        by_mean, loss_by_mean = fit("mean")
        if not task.has_worst(was_chosen):
            return by_mean
        by_worst, loss_by_worst = fit("max")
        return by_mean if loss_by_mean < loss_by_worst - _CLEARLY_BETTER else by_worst


def predict_patients(
    classifier: Classifier, given: Any, reading: InputOptions, batch_size: int | None, skip_unreadable: bool
) -> Predictions:
    """A sheet's cell comes back where all the patient's images have the same."""
    from visionmlp.data.sources.inputs import with_patients  # The readers are slow to import.

    rule = classifier.card.patient_rule
    samples = with_patients(list(find_images(given, classifier.preprocessing.source_bands, reading)), reading)
    require_patients(samples)
    if rule is None:
        raise UserError(
            f"{classifier.path} has no rule for patients, and that of its single images would not hold for them. "
            f"Fit one with `{command('calibrate', per='patient')}`, or train with {option('per', 'patient')}."
        )
    log.info(f"For a patient the model predicts {rule.rule()}.")
    if lacking := [sample.id for sample in samples if not _patient_of(sample)]:
        log.warning(f"Each image without a patient id is a patient of its own: {listed(lacking, 3)}.")
    return classifier.gathered(partial(_each_patient, classifier, rule, samples, batch_size), skip_unreadable)


def _each_patient(
    classifier: Classifier, rule: PatientRule, samples: Sequence[Sample], batch_size: int | None, skipped: Skipped
) -> Iterator[Prediction]:
    task = classifier.task
    read: list[Sample] = []
    batches = []
    for batch, inputs in classifier.input_batches(samples, batch_size, skipped):
        read += batch
        batches.append(classifier.outputs_for(inputs))
    if not read:
        raise UserError("None of the images could be read.")
    if incomplete := {sample.patient for sample in set(samples) - set(read) if sample.patient}:
        log.warning(f"These patients lack an image that might have changed their answer: {listed(sorted(incomplete))}.")

    patients, outputs = Patients(read), ModelOutputs.of_batches(batches)
    classifier.decide(outputs.logits)  # It refuses outputs that are not numbers.
    answers, unfamiliar = patients.decide(task, outputs.logits, rule), outputs.unfamiliar
    for name, own, predicted, probabilities in zip(patients.ids, patients.rows, *answers, strict=True):
        cells, *others = (classifier.further_cells(read[row], [IMAGES]) for row in own)
        for column, cell in cells.items():
            if any(other.get(column) != cell for other in others):
                cells[column] = None
        by_class = dict(zip(task.probability_classes, probabilities.tolist(), strict=True))
        is_unfamiliar = None if unfamiliar is None else bool(unfamiliar[own].any())
        yield Prediction(name, task.label(predicted), by_class, is_unfamiliar, {IMAGES: len(own)} | cells)
