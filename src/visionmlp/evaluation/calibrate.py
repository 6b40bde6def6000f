"""`calibrate`: from a model and labelled local cases to a new model with the same weights."""

import os
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from visionmlp.artifacts.card_file import replace_card
from visionmlp.artifacts.describing import calibration_section, readme_for
from visionmlp.artifacts.locating import (
    CALIBRATED_EXPORT,
    CONFIG,
    MEMBERS,
    README,
    WEIGHTS,
    find_model_folder,
    is_export,
)
from visionmlp.artifacts.model_card import CUSTOM, ModelCard
from visionmlp.artifacts.onnx_file import with_card
from visionmlp.artifacts.run_folder import RunFolder, digests_in
from visionmlp.artifacts.scores import Score
from visionmlp.config.commands import CalibrateOptions
from visionmlp.core.distributed import ALONE
from visionmlp.core.errors import UserError, counted
from visionmlp.core.files import contents_of, new_folder, refuse_overwriting, write_bytes
from visionmlp.core.naming import option
from visionmlp.core.terminal import log
from visionmlp.data import EvaluationData, ImageSet, Source, prepare_evaluation
from visionmlp.inference import Classifier
from visionmlp.inference.loading import Model, as_classifier, load
from visionmlp.inference.patients import Patients, require_patients
from visionmlp.tasks import METRICS, OperatingPoint, Task, positive_class_warning, task_for
from visionmlp.tasks.calibration import PatientRule
from visionmlp.tasks.cases import Cases, Interval
from visionmlp.tasks.classification.fitting import MIN_IMAGES_FOR_TEMPERATURE
from visionmlp.tasks.estimate import CONFIDENCE

_IMAGES_TO_COMPARE = 8
_MOST_SEEN = 0.1  # of the cases


@dataclass(frozen=True)
class CalibrationResult:
    """What `calibrate` returns. It can be passed wherever a model's path goes."""

    path: Path
    images: int
    rule: str  # how the new model predicts, in words
    # With their intervals: slope, intercept and threshold, and the sensitivity and specificity to expect on new cases.
    # Each of several labels has its own, as in `threshold of cyst`. For a number there is the `mae` to expect.
    estimates: dict[str, Score]
    patients: int | None = None  # With a rule for patients, `rule` and `estimates` are of that.

    def __fspath__(self) -> str:
        return str(self.path)

    def summary(self) -> str:
        """What the command prints."""
        cases, subject = counted(self.images, "image"), "It"
        if self.patients:
            cases, subject = f"{counted(self.patients, 'patient')} with {cases}", "For a patient it"
        lines = [f"Wrote {self.path}, calibrated on {cases}. {subject} predicts {self.rule}."]
        for name, score in self.estimates.items():
            title, form = name[0].upper() + name[1:], ".3g"
            if name.startswith(("sensitivity", "specificity")):
                title, form = f"Expected {name}", ".0%"
            elif name in METRICS:
                title = f"Expected {METRICS[name].title}"
            interval = "too few cases for an interval"
            if score.low is not None:
                interval = f"{score.low:{form}} to {score.high:{form}}"
            lines.append(f"  {title:<21} {score.value:{form}} ({interval})")
        lines.append(f"In brackets: {CONFIDENCE:.0%} intervals, for new cases like these. More cases narrow them.")
        lines.append("These cases can no longer test the model. Evaluate it on others.")
        return "\n".join(lines)


def run_calibration(given: Model, source: Source, out: Path, options: CalibrateOptions) -> CalibrationResult:
    operating_point = OperatingPoint.of(options.sensitivity, options.specificity)
    if contents_of(out) or not out.is_dir():
        refuse_overwriting(out)
    model = as_classifier(given, options.device, None)
    if model.path is None or (model.card.resizing and not is_export(model.path)):
        raise UserError("A calibrated model keeps the stored weights, so load the model at its own size.")
    if is_export(out) and not is_export(model.path):
        raise UserError(
            f"{option('out')} names a folder for this model. Calibrate it first, and then export the result."
        )
    old = model.calibration
    task = task_for(model.classes, options.positive_class or old.positives, None, model.card.class_order, old.task)
    was_chosen = bool(options.positive_class) or model.card.positive_class_was_chosen
    task.check_operating_point(operating_point, was_chosen)
    warning = positive_class_warning(task.classes, task.positive_class)
    if warning and not was_chosen:
        log.warning(warning)

    # A test split is kept for testing.
    data = prepare_evaluation(
        source,
        task,
        model.preprocessing,
        model.seen,
        options.split,
        preferred=("val", "train"),
        digests=digests_in(model.card),
        relabelled=options.relabelled,
    )
    log.info(f"{source.name}: {data.chosen}, {counted(len(data.images), 'image')}.")
    if options.split is None and all(sample.split == "test" for sample in data.samples):
        raise UserError(
            f"All of {source.name} is a test split. To spend it on a calibration, give {option('split', 'test')}."
        )
    if len(data.labels) < MIN_IMAGES_FOR_TEMPERATURE:
        raise UserError(
            f"A calibration needs at least {MIN_IMAGES_FOR_TEMPERATURE} labelled images, and has {len(data.labels)} "
            f"({data.chosen}). A few dozen or more are better."
        )
    _check_unseen(model, data, options.split)
    is_per_patient = options.per == "patient" or (options.per is None and model.card.patient_rule is not None)
    if is_per_patient:
        require_patients(data.samples, f" {option('per', 'image')} calibrates single images alone.")
    elif model.card.patient_rule:
        log.warning("The new model has no rule for patients, since the old one was fitted to other cases.")

    outputs = model.outputs_of(data.images, ALONE, title="Scoring the cases")
    model.decide(outputs.logits)  # It refuses outputs that are not numbers.
    if outputs.unfamiliar is not None and outputs.unfamiliar.mean() > 0.5:
        log.warning(f"{outputs.unfamiliar.sum():,} of these images are unlike those that the model was trained on.")

    cases = Cases(data.labels, outputs.logits, data.patients, operating_point)
    calibration, intervals = task.recalibrate(cases, old)
    for warning in task.fit_warnings(calibration, data.labels, operating_point):
        log.warning(warning)
    record = {
        "images": len(data.images),
        "sensitivity": options.sensitivity,
        "specificity": options.specificity,
        "positive_class_was_chosen": was_chosen,
        "estimates": {name: interval._asdict() for name, interval in intervals.items()},
    }
    rule = None
    if is_per_patient:
        rule, intervals = _fit_patients(model.card, task, Patients(data.samples), cases, was_chosen)
        record["patient_estimates"] = {name: interval._asdict() for name, interval in intervals.items()}
    card = model.card.model_copy(update={"calibration": calibration, "patient_rule": rule, "calibrated": record})
    _write(model, card, data, out, was_loaded=model is given)
    estimates = {name: Score(**interval._asdict()) for name, interval in intervals.items()}
    patients = rule.validation_images if rule else None
    return CalibrationResult(out, len(data.images), (rule or calibration).rule(), estimates, patients)


def _fit_patients(
    card: ModelCard, task: Task, patients: Patients, images: Cases, was_chosen: bool
) -> tuple[PatientRule, dict[str, Interval]]:
    """A model that has a rule for patients keeps its pooling."""
    targets, point = patients.targets(task, images.labels, was_chosen), images.operating_point
    pooling = (card.patient_rule or patients.fit_rule(task, targets, images.logits, point, was_chosen)).pooling
    cases = Cases(targets, patients.pooled(task, images.logits, pooling), np.arange(len(patients)), point)
    fitted, intervals = task.recalibrate(cases, card.patient_rule or card.calibration)
    rule = PatientRule(**vars(fitted), pooling=pooling)
    for warning in task.fit_warnings(rule, targets, point):
        log.warning(warning)
    return rule, intervals


def _check_unseen(model: Classifier, data: EvaluationData, split: str | None) -> None:
    """A run's validation split is meant for this, and so are the cases of an earlier calibration."""
    count = int((data.seen_pictures | data.seen_patients).sum())
    if not count:
        return
    problem = (
        f"The model has seen the picture or patient of {count:,} of these {counted(len(data.labels), 'image')}. "
        "If it was trained on them, the calibration will be too confident."
    )
    is_meant = split or data.own_split or (model.seen and model.seen.calibrations)
    if not is_meant and count > _MOST_SEEN * len(data.labels):
        raise UserError(f"{problem} Give other cases, or insist by naming their {option('split')}, such as all.")
    log.warning(problem)


def _write(model: Classifier, card: ModelCard, data: EvaluationData, out: Path, was_loaded: bool) -> None:
    """The owner of a model that `was_loaded` may have changed it, or its files."""
    assert model.path is not None
    if is_export(out):
        refuse_overwriting(out)
        write_bytes(out, with_card(model.path.read_bytes(), card, model.path))
        log.warning(f"A file alone cannot remember these cases as seen. For that, give a folder as {option('out')}.")
        return
    with new_folder(out) as staged:
        folder = RunFolder(staged)
        if is_export(model.path):
            write_bytes(staged / CALIBRATED_EXPORT, with_card(model.path.read_bytes(), card, model.path))
        elif was_loaded:
            _save_networks(model, card, folder.model, data.images)
        else:
            _copy_model(find_model_folder(os.fspath(model.path)), folder.model)
            replace_card(folder.model, card)
        with suppress(UserError, FileNotFoundError):  # Its owner may have added a licence and the data's origin.
            old = (find_model_folder(os.fspath(model.path)) / README).read_bytes()
            if folder.model.exists() and old != readme_for(model.card).encode():
                write_bytes(folder.model / README, old + calibration_section(card).encode())
        folder.write_seen_by_members([model.seen], data.record)


def _save_networks(model: Classifier, card: ModelCard, path: Path, images: ImageSet) -> None:
    """With the weights that they have now. What is saved must answer as they do."""
    from visionmlp.artifacts.model_folder import member_folders, write_model_folder  # These import torch.
    from visionmlp.artifacts.weights import serialize

    if card.members:
        _copy_model(find_model_folder(os.fspath(model.path or "")), path)
        replace_card(path, card)
        places = list(zip(model.card.members, member_folders(path, card), strict=True))
        for part in model.parts:
            own = [place for member, place in places if member in part.card.members]
            for place, network in zip(own, part.model.members, strict=True):
                write_bytes(place / WEIGHTS, serialize(network))
    else:
        write_model_folder(path, model.model, card)
    saved = load(path, "cpu", model=model.model if card.architecture.startswith(CUSTOM) else None)
    some = images.subset(np.arange(_IMAGES_TO_COMPARE))
    if not np.allclose(saved.logits_of(some, ALONE), model.logits_of(some, ALONE), rtol=0.02, atol=0.02):
        raise UserError(
            f"The `model` of {model.path} was changed in more than its weights, as by a hook or another layer, which "
            "a model folder cannot hold. Undo that, or give the module to `train` as your own."
        )


def _copy_model(source: Path, copy: Path) -> None:
    """Its own files alone, and not whatever else its owner keeps there."""
    for place in (source, *sorted(source.glob(f"{MEMBERS}/*/"))):
        (copy / place.relative_to(source)).mkdir(parents=True)
        for file in (place / CONFIG, place / WEIGHTS, place / README):
            if file.is_file():
                shutil.copyfile(file, copy / file.relative_to(source))
