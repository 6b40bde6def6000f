"""`train --per patient`: the network learns from single images, and the rule for patients is fitted afterwards."""

from itertools import chain
from pathlib import Path

import numpy as np

from visionmlp.artifacts.card_file import read_card, replace_card
from visionmlp.artifacts.locating import CONFIG
from visionmlp.core.distributed import ALONE
from visionmlp.core.errors import UserError, counted, listed
from visionmlp.core.naming import option
from visionmlp.core.spelling import natural_order
from visionmlp.core.terminal import log
from visionmlp.data import ImageSet
from visionmlp.inference.patients import Patients, require_patients
from visionmlp.tasks.calibration import PatientRule
from visionmlp.training.objective import Scores
from visionmlp.training.setup import Setup

_FEW_PATIENTS = 20
_SCORES_SHOWN = 4


def check_patients(setup: Setup) -> None:
    """Refuse what would keep a rule from being fitted, before any time is spent on training."""
    data, task = setup.data, setup.data.task
    splits = [split for split in (data.train, data.val, data.test) if split]
    samples = list(chain.from_iterable(split.samples for split in splits))
    require_patients(samples)
    labels = np.concatenate([split.labels for split in splits])
    targets = Patients(samples).targets(task, labels, bool(setup.recipe.positive_class))
    if (targets == targets[0]).all():
        raise UserError(
            f"Every patient's label is {task.text(targets[0])!r}, so there is nothing to decide between. Add other "
            f"patients, or leave out {option('per', 'patient')}."
        )
    _, fitted_to = _patients_in(_held_out(setup), setup)
    if missing := natural_order(task.classes_among(targets) - task.classes_among(fitted_to)):
        raise UserError(
            f"No validation patient has the label {listed(missing)}, so a rule for patients would never give it. "
            f"Add such patients, or fit it on the training patients too, with {option('folds', 5)}."
        )


def add_patient_rule(model: Path, setup: Setup, out_of_fold: np.ndarray | None) -> PatientRule:
    """Fit it to the validation or out-of-fold logits, and store it in the model's folder."""
    task, folds, recipe, images = setup.data.task, setup.data.folds, setup.recipe, _held_out(setup)
    if folds and out_of_fold is not None:
        logits = out_of_fold[folds.scored]
    else:
        logits = setup.classifier.logits_of(images, ALONE)
    patients, targets = _patients_in(images, setup)
    rule = patients.fit_rule(task, targets, logits, recipe.operating_point, bool(recipe.positive_class))
    replace_card(model, read_card(model / CONFIG).model_copy(update={"patient_rule": rule}))
    log.info(f"For a patient it predicts {rule.rule()}.")
    if 0 < rule.validation_images < _FEW_PATIENTS:
        log.warning(f"That rule rests on only {counted(len(patients), 'patient')}. {option('folds')} uses more.")
    for warning in task.fit_warnings(rule, targets, recipe.operating_point):
        log.warning(warning)
    return rule


def score_patients(setup: Setup, images: ImageSet, logits: np.ndarray, rule: PatientRule) -> Scores:
    task = setup.data.task
    patients, targets = _patients_in(images, setup)
    estimates = task.score(patients.outcomes(task, targets, logits, rule), names=task.headline_metrics[:_SCORES_SHOWN])
    return {name: None if estimate.undefined else estimate.value for name, estimate in estimates.items()}


def _held_out(setup: Setup) -> ImageSet:
    folds = setup.data.folds
    if folds:
        return folds.images.subset(np.arange(len(folds.images))[folds.scored])
    return setup.data.val


def _patients_in(images: ImageSet, setup: Setup) -> tuple[Patients, np.ndarray]:
    patients = Patients(images.samples)
    return patients, patients.targets(setup.data.task, images.labels, bool(setup.recipe.positive_class))
