"""The two ways to fit one model to a task: training the network, and a linear probe on its frozen features."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from visionmlp.artifacts.card_file import read_card, replace_card
from visionmlp.artifacts.locating import CONFIG, WEIGHTS
from visionmlp.artifacts.model_folder import describe_to_timm, write_model_folder
from visionmlp.artifacts.out_of_distribution import ColourStatistics, OodStatistics, fit_ood_statistics
from visionmlp.artifacts.run_folder import RunFolder
from visionmlp.artifacts.weights import read_tensors
from visionmlp.config.recipe import AugmentSettings, Recipe
from visionmlp.core.distributed import Distributed
from visionmlp.core.errors import UserError, counted
from visionmlp.core.naming import option
from visionmlp.core.terminal import log
from visionmlp.data import ImageSet
from visionmlp.data.scanning import evenly_spaced
from visionmlp.inference import Classifier
from visionmlp.inference.classifier import map_batches
from visionmlp.speed import accelerate
from visionmlp.tasks import Head
from visionmlp.training.loader import Loader
from visionmlp.training.loop import Callback, Loop
from visionmlp.training.objective import Supervised
from visionmlp.training.outputs import Best, Checkpoint, Record, RunWriter, refuse_other_weights
from visionmlp.training.setup import Setup
from visionmlp.training.student import AnsweredViews, Taught

PROBE = "probe"  # as a result's `weights`
_NOT_FOR_PROBES = (
    *("epochs", "time", "min_steps", "steps", "optimizer", "lr", "weight_decay"),
    *("loss", "label_smoothing", "ema_decay", "train_sizes", *AugmentSettings.model_fields),
)
_MOST_IMAGES_FOR_STATISTICS = 1500  # of each split


def fit_network(
    run: RunFolder,
    setup: Setup,
    distributed: Distributed,
    checkpoint: Checkpoint | None,
    callback: Callback | None,
    fold: int | None = None,
) -> Record:
    """Train, and leave the weights that were kept in the model folder and in `setup.model`."""
    data, recipe, card = setup.data, setup.recipe, setup.card
    if setup.teacher:
        objective: Supervised = Taught(setup.model, card, data.task, recipe)
        loader: Loader = AnsweredViews(data.train, recipe, objective.loss, setup.teacher.reuse, setup.teacher)
    else:
        objective = Supervised(setup.model, card, data.task, recipe)
        loader = Loader(data.train, recipe, objective.loss)
    writer = RunWriter(run, card, recipe, fold)
    loop = Loop(objective, loader, data.val, writer, distributed)
    record = loop.run(checkpoint, callback)
    load_kept_weights(writer.folder, setup, distributed)

    train_features, colour_statistics = features_and_colours(setup.classifier, sample_of(data.train), distributed)
    if data.val:
        val_features, _ = features_and_colours(setup.classifier, sample_of(data.val), distributed)
    else:  # The training images alone then say what is familiar.
        train_features, val_features = train_features[:0], train_features
    familiarity = fit_ood_statistics(train_features, val_features, colour_statistics, data.train.shapes)
    distributed.on_rank_zero(_add_ood_statistics, writer.folder.model, familiarity)
    return record


def load_kept_weights(folder: RunFolder, setup: Setup, distributed: Distributed) -> None:
    weights = distributed.on_rank_zero(read_tensors, folder.model / WEIGHTS)
    refuse_other_weights(folder, weights, setup.model, setup.recipe)
    setup.model.to(distributed.device).eval().load_state_dict(weights)
    describe_to_timm(setup.model, setup.card)


def sample_of(images: ImageSet, most: int = _MOST_IMAGES_FOR_STATISTICS) -> ImageSet:
    return images.subset(np.array(evenly_spaced(len(images), most)))


def _add_ood_statistics(model: Path, familiarity: OodStatistics | None) -> None:
    replace_card(model, read_card(model / CONFIG).model_copy(update={"familiarity": familiarity}))


def features_and_colours(
    classifier: Classifier, images: ImageSet, distributed: Distributed, title: str | None = None
) -> tuple[np.ndarray, ColourStatistics]:
    """With `test_flips`, the features are the mean over each image and its mirror image, as the logits will be."""

    def compute(pixels: np.ndarray) -> tuple[np.ndarray, ColourStatistics]:
        return classifier.logits_and_features(pixels)[1], ColourStatistics.of(classifier.preprocessing.for_eye(pixels))

    features, colour_statistics = zip(
        *map_batches(compute, images, distributed, classifier.default_batch_size, title), strict=True
    )
    return np.concatenate(features), ColourStatistics(*map(np.concatenate, zip(*colour_statistics, strict=True)))


def fit_probe(run: RunFolder, setup: Setup, distributed: Distributed, callback: Callback | None) -> Record:
    """Fit a linear model to the frozen network's features, and store it as that network's own last layer."""
    began = time.monotonic()
    data, recipe = setup.data, setup.recipe
    (train_features, colour_statistics), (val_features, _) = probe_features(setup, [data.train, data.val], distributed)
    head = data.task.fit_head(train_features, data.train.labels, recipe.probe_penalty, recipe.balance)
    set_head(setup, head)
    objective = Supervised(setup.model, setup.card, data.task, recipe)
    best = Best(0, 1, PROBE, *objective.validate(head.logits(val_features), data.val.labels))
    familiarity = fit_ood_statistics(train_features, val_features, colour_statistics, data.train.shapes)
    card = best.on(setup.card).model_copy(update={"familiarity": familiarity})
    distributed.on_rank_zero(write_model_folder, run.model, setup.model, card)
    if callback and distributed.is_rank_zero:
        callback({"epoch": 1} | {f"val_{name}": value for name, value in best.scores.items() if value is not None})
    return Record(seconds=time.monotonic() - began, best=best)


def check_probe(setup: Setup) -> None:
    _last_layer(setup)
    idle = []
    for name in _NOT_FOR_PROBES:
        if getattr(setup.recipe, name) != Recipe.model_fields[name].default:
            idle.append(option(name))
    if idle:
        log.warning(f"A probe is fitted once, without augmentation, so it leaves out the settings {', '.join(idle)}.")


def probe_features(
    setup: Setup, sets: Sequence[ImageSet], distributed: Distributed
) -> list[tuple[np.ndarray, ColourStatistics]]:
    """Each set's features, and how its images look."""
    height, width = setup.data.preprocessing.size
    log.info(
        f"Probing {setup.recipe.model} ({setup.card.parameters:,} parameters) at {height}×{width} px on "
        f"{distributed.device}: {counted(sum(map(len, sets)), 'image')}."
    )
    accelerate(setup.model).to(distributed.device).eval()
    by_set = []
    for images in sets:
        features, colour_statistics = features_and_colours(setup.classifier, images, distributed, "features")
        if features.shape[1] != _last_layer(setup).weight[0].numel():
            raise _no_last_layer(setup)
        if not np.isfinite(features).all():
            raise UserError(f"{setup.recipe.model} gives features that are not numbers. Check its weights.")
        by_set.append((features, colour_statistics))
    return by_set


def set_head(setup: Setup, head: Head) -> None:
    layer = _last_layer(setup)
    with torch.no_grad():
        layer.weight.copy_(torch.from_numpy(head.weight).view_as(layer.weight))
        layer.bias.copy_(torch.from_numpy(head.bias))
    describe_to_timm(setup.model, setup.card)


def _last_layer(setup: Setup) -> Any:
    network: Any = setup.model
    layer = network.get_classifier() if hasattr(network, "get_classifier") else None
    if not isinstance(layer, nn.Linear | nn.Conv2d) or layer.bias is None:
        raise _no_last_layer(setup)
    return layer


def _no_last_layer(setup: Setup) -> UserError:
    return UserError(
        f"A probe needs a network that ends in one linear layer, which get_classifier() gives, and "
        f"{setup.recipe.model} does not. Choose another, or train its head with {option('fine_tune', 'head')}."
    )
