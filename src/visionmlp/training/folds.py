"""A run in folds: a model for each, their ensemble, and its calibration from the out-of-fold predictions."""

import shutil
import statistics
import time
from dataclasses import replace

import numpy as np

from visionmlp.artifacts.card_file import read_card
from visionmlp.artifacts.locating import CONFIG
from visionmlp.artifacts.model_card import Member, ModelCard, ensemble_card
from visionmlp.artifacts.model_folder import write_ensemble_folder, write_model_folder
from visionmlp.artifacts.out_of_distribution import fit_ood_statistics
from visionmlp.artifacts.run_folder import RunFolder
from visionmlp.core.distributed import Distributed
from visionmlp.core.terminal import log
from visionmlp.data.for_training import Folds
from visionmlp.models import create_model
from visionmlp.tasks import Head
from visionmlp.training.augment import generator
from visionmlp.training.fitting import PROBE, fit_network, probe_features, set_head
from visionmlp.training.loop import Callback
from visionmlp.training.objective import Supervised
from visionmlp.training.outputs import Best, Record, last_checkpoint
from visionmlp.training.setup import Setup, first_weights, starting_point
from visionmlp.training.state import seed_torch, set_what_learns


def fit_networks_in_folds(
    run: RunFolder, setup: Setup, folds: Folds, distributed: Distributed, callback: Callback | None
) -> tuple[Record, np.ndarray]:
    """Write the ensemble of a network for each fold. Gives its record, and the out-of-fold logits."""
    task = setup.data.task
    logits = np.empty((len(folds.images), len(task.classes)), np.float32)
    kept, seconds = [], 0.0
    if not distributed.on_rank_zero(run.fold(folds.count).checkpoint.exists):
        with distributed.failing_together():
            starting_point(setup.recipe)  # If those weights are gone, say so before any training.

    for number, train, val in folds:
        log.info(f"Fold {number} of {folds.count}.")
        # The members share the run's preprocessing, so that they are one module with one input.
        data = replace(setup.data, train=folds.images.subset(train), val=folds.images.subset(val))
        # Members that start from other weights make other mistakes, which is what an ensemble gains by.
        seed = int(generator(setup.recipe.seed, "fold", number).integers(2**32))
        own_time = setup.recipe.time and setup.recipe.time / folds.count
        recipe = setup.recipe.model_copy(update={"seed": seed, "time": own_time})

        checkpoint = distributed.on_rank_zero(last_checkpoint, run.fold(number))
        seed_torch(seed, distributed.device)
        with distributed.failing_together():
            if checkpoint:  # The weights that it started from may be gone.
                network = create_model(setup.spec.name, **setup.spec.arguments)
            else:
                name, init, _ = starting_point(recipe)
                network = first_weights(name, init, recipe, data.preprocessing, task)
        set_what_learns(network, recipe)
        member = Setup(data, network, setup.spec, recipe)
        record = fit_network(run, member, distributed, checkpoint, callback, number)
        assert record.best is not None
        kept.append(record.best)
        seconds += record.seconds
        logits[val] = member.classifier.logits_of(data.val, distributed)

    epoch = round(statistics.fmean(best.epoch for best in kept), 3)
    weights = statistics.mode(best.weights for best in kept)
    best, card = _out_of_fold(setup, folds, logits, epoch, weights)
    distributed.on_rank_zero(_write_ensemble, run, card, folds.count)
    return Record(seconds=seconds, best=best), logits


def fit_probes_in_folds(
    run: RunFolder, setup: Setup, folds: Folds, distributed: Distributed
) -> tuple[Record, np.ndarray]:
    """Linear heads on one backbone: their mean is one head, so the ensemble is one network."""
    began = time.monotonic()
    task, recipe, labels = setup.data.task, setup.recipe, folds.images.labels
    ((features, colour_statistics),) = probe_features(setup, [folds.images], distributed)
    logits = np.empty((len(features), len(task.classes)), np.float32)
    heads = []
    for _, train, val in folds:
        heads.append(task.fit_head(features[train], labels[train], recipe.probe_penalty, recipe.balance))
        logits[val] = heads[-1].logits(features[val])
    weights, biases = zip(*heads, strict=True)
    set_head(setup, Head(np.mean(weights, axis=0), np.mean(biases, axis=0)))

    best, card = _out_of_fold(setup, folds, logits, 1, PROBE)
    familiarity = fit_ood_statistics(features[:0], features, colour_statistics, folds.images.shapes)
    card = card.model_copy(update={"familiarity": familiarity})
    distributed.on_rank_zero(write_model_folder, run.model, setup.model, card)
    return Record(seconds=time.monotonic() - began, best=best), logits


def _out_of_fold(setup: Setup, folds: Folds, logits: np.ndarray, epoch: float, weights: str) -> tuple[Best, ModelCard]:
    """The scores and calibration of the out-of-fold logits, and the card that one network with them would have."""
    objective = Supervised(setup.model, setup.card, setup.data.task, setup.recipe)
    best = Best(0, epoch, weights, *objective.validate(logits[folds.scored], folds.images.labels[folds.scored]))
    card = best.on(setup.card)
    images = {"in_folds": len(folds.images), "test": len(setup.data.test or ())}
    return best, card.model_copy(update={"training": card.training | {"images": images, "folds": folds.count}})


def _write_ensemble(run: RunFolder, one: ModelCard, count: int) -> None:
    sources = [run.fold(number).model for number in range(1, count + 1)]
    members = [Member.of(read_card(source / CONFIG), 1 / count) for source in sources]
    card = ensemble_card(one, members).model_copy(update={"calibration": one.calibration, "training": one.training})
    shutil.rmtree(run.model, ignore_errors=True)  # A run that was killed just after this step has left one.
    write_ensemble_folder(run.model, card, sources)
