"""A run in folds: a network for each, their ensemble, and its calibration from the out-of-fold predictions."""

import shutil
import statistics
import time
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from visionmlp.artifacts.card_file import read_card
from visionmlp.artifacts.ensemble_folder import write_ensemble_folder
from visionmlp.artifacts.familiarity import fit_familiarity
from visionmlp.artifacts.folds_file import FOLDS_FILE, read_folds, write_folds
from visionmlp.artifacts.locating import CONFIG
from visionmlp.artifacts.model_card import Member, ModelCard, ensemble_card
from visionmlp.artifacts.model_folder import write_model_folder
from visionmlp.artifacts.run_folder import ReportedScores, RunFolder, StoredFolds, StoredResult
from visionmlp.config.recipe import Recipe
from visionmlp.core.errors import UserError
from visionmlp.core.naming import option
from visionmlp.core.processes import Processes
from visionmlp.core.task_names import CLASSIFICATION
from visionmlp.core.terminal import log
from visionmlp.data.for_training import Folds
from visionmlp.evaluation.out_of_fold import report_out_of_fold
from visionmlp.inference.from_folder import load_folder
from visionmlp.models import create_model
from visionmlp.tasks import Task
from visionmlp.training.augment.draws import generator
from visionmlp.training.familiarity import add_familiarity
from visionmlp.training.fitting import fit, last_checkpoint
from visionmlp.training.heads import Head, fit_head
from visionmlp.training.outputs import Outputs
from visionmlp.training.probe import PROBE, features_of, set_head
from visionmlp.training.record import Best, Record, TrainResult
from visionmlp.training.request import Callback, Request
from visionmlp.training.scoring import reported_scores, selection_scores
from visionmlp.training.setup import Setup, fresh_network, starting_point
from visionmlp.training.state import seed_torch


class _Fitted(NamedTuple):
    """The members, before they are calibrated."""

    logits: np.ndarray  # out of fold
    epoch: float
    weights: str
    seconds: float
    write_model: Callable[[ModelCard], None]  # It is given the card that one member would have.


def train_folds(folder: RunFolder, request: Request, setup: Setup, processes: Processes) -> None:
    folds, task = setup.data.folds, setup.data.task
    assert folds is not None
    images, ids = folds.images, [sample.id for sample in folds.images.samples]
    # A run keeps the folds that it began with, whatever a draw would give today.
    if processes.on_first(lambda: (folder.path / FOLDS_FILE).exists() or folder.fold(1).path.exists()):
        folds = Folds(images, np.array(processes.on_first(partial(read_folds, folder.path, ids, folds.count))))
    if task.name == CLASSIFICATION:
        _check_classes(folds, task)

    @cache
    def begin() -> None:
        Outputs(folder, setup).begin(request)
        write_folds(folder.path, ids, folds.numbers.tolist())

    if setup.recipe.is_probe:
        fitted = _fit_probes(folder, setup, folds, processes, begin)
    else:
        fitted = _fit_networks(folder, setup, folds, processes, begin, request.callback)
    scores = selection_scores(task, images.labels, fitted.logits, setup.recipe.select_by)
    calibration = task.calibrate(images.labels, fitted.logits, setup.recipe.aim)
    card = Outputs(folder, setup).card(Best(0, fitted.epoch, fitted.weights, scores, calibration))
    counts = {"in_folds": len(images), "test": len(setup.data.test or ())}
    card = card.model_copy(update={"training": card.training | {"images": counts, "folds": folds.count}})
    processes.on_first(lambda: fitted.write_model(card))

    classifier = processes.on_each(lambda: load_folder(folder.path, processes.device))
    processes.on_first(lambda: report_out_of_fold(folder.path, classifier, request.source, images, fitted.logits))
    test = reported_test = None
    if held_out := setup.data.test:
        logits = classifier.logits_of(held_out, processes)
        test = selection_scores(task, held_out.labels, logits, setup.recipe.select_by)
        reported_test = reported_scores(task, held_out.labels, logits, test, calibration)
    out_of_fold = reported_scores(task, images.labels, fitted.logits, scores, calibration)
    seconds = round(fitted.seconds, 1)
    finished = {
        "result": StoredResult(
            epoch=fitted.epoch, weights=fitted.weights, validation=scores, test=test, seconds=seconds
        ),
        "folds": StoredFolds(count=folds.count, reported=ReportedScores(validation=out_of_fold, test=reported_test)),
    }
    processes.on_first(lambda: folder.write_info(folder.read_info().model_copy(update=finished)))


def result_of_folds(folder: RunFolder, processes: Processes) -> TrainResult:
    info = processes.on_first(folder.read_info)
    if not (info.result and info.folds and info.folds.reported):
        raise UserError(f"{folder.info} is damaged: it lacks the scores of its folds.")
    result, scores, count = info.result, info.folds.reported, info.folds.count
    return TrainResult(
        folder.path, result.epoch, result.weights, scores.validation, scores.test, result.seconds, folds=count
    )


def _check_classes(folds: Folds, task: Task) -> None:
    labels = folds.images.labels
    for _, train, val in folds:
        if len(missing := np.setdiff1d(labels[val], labels[train])):
            raise UserError(
                f"All training and validation images of {task.label(missing[0])!r} fall in one fold, so that fold's "
                f"network could not learn it. Add other patients of that class, or train without {option('folds')}."
            )


def _fit_networks(
    run: RunFolder,
    setup: Setup,
    folds: Folds,
    processes: Processes,
    begin: Callable[[], None],
    callback: Callback | None,
) -> _Fitted:
    logits = np.empty((len(folds.images), len(setup.data.task.classes)), np.float32)
    kept, seconds = [], 0.0
    if processes.on_first(lambda: not run.fold(folds.count).checkpoint.exists()):
        processes.on_each(
            lambda: starting_point(setup.recipe)
        )  # If those weights are gone, say so before any training.
    for number, train, val in folds:
        log.info(f"Fold {number} of {folds.count}.")
        # The members share the run's preprocessing, so that they are one module with one input.
        data = replace(setup.data, train=folds.images.subset(train), val=folds.images.subset(val))
        member = replace(setup, data=data, recipe=_member_recipe(setup.recipe, number, folds.count))
        record = _fit_network(run, member, number, processes, begin, callback)
        assert record.best is not None
        kept.append(record.best)
        seconds += record.seconds
        classifier = processes.on_each(partial(load_folder, run.fold(number).model, processes.device))
        logits[val] = classifier.logits_of(data.val, processes)

    def write_model(one: ModelCard) -> None:
        sources = [run.fold(number).model for number, _, _ in folds]
        card = ensemble_card(one, [Member.of(read_card(source / CONFIG), 1 / folds.count) for source in sources])
        card = card.model_copy(update={"calibration": one.calibration, "training": one.training})
        shutil.rmtree(run.model, ignore_errors=True)  # A run that was killed just after this step has left one.
        write_ensemble_folder(run.model, card, sources)

    epoch = round(statistics.fmean(best.epoch for best in kept), 3)
    return _Fitted(logits, epoch, statistics.mode(best.weights for best in kept), seconds, write_model)


def _member_recipe(recipe: Recipe, number: int, count: int) -> Recipe:
    # Members that start from other weights make other mistakes, which is what an ensemble gains by.
    seed = int(generator(recipe.seed, "fold", number).integers(2**32))
    return recipe.model_copy(update={"seed": seed, "time": recipe.time and recipe.time / count})


def _fit_network(
    run: RunFolder,
    setup: Setup,
    number: int,
    processes: Processes,
    begin: Callable[[], None],
    callback: Callback | None,
) -> Record:
    saved = processes.on_first(lambda: last_checkpoint(run.fold(number)))
    seed_torch(setup.recipe.seed, processes.device)
    if saved:  # The weights that it started from may be gone.
        model = create_model(setup.spec.name, **setup.spec.arguments)
    else:
        model = processes.on_each(lambda: fresh_network(setup.recipe, setup.data))

    def report(metrics: dict[str, float]) -> None:
        if callback:
            callback({"fold": number} | metrics)

    setup = replace(setup, model=model)
    record = fit(Outputs(run, setup, number), processes, saved, begin, report)
    add_familiarity(run.fold(number).model, setup, processes)
    return record


def _fit_probes(run: RunFolder, setup: Setup, folds: Folds, processes: Processes, begin: Callable[[], None]) -> _Fitted:
    """Linear heads on one backbone: their mean is one head, so the ensemble is one network."""
    began = time.monotonic()
    ((features, looks),) = features_of(setup, [folds.images], processes, begin)
    logits = np.empty((len(features), len(setup.data.task.classes)), np.float32)
    heads = []
    for _, train, val in folds:
        heads.append(fit_head(features[train], folds.images.labels[train], setup.data.task, setup.recipe))
        logits[val] = heads[-1].logits(features[val])
    weights, biases = zip(*heads, strict=True)
    set_head(setup, Head(np.mean(weights, axis=0), np.mean(biases, axis=0)))

    def write_model(card: ModelCard) -> None:
        familiarity = fit_familiarity(features[:0], features, looks)
        write_model_folder(run.model, setup.model, card.model_copy(update={"familiarity": familiarity}))

    return _Fitted(logits, 1, PROBE, time.monotonic() - began, write_model)
