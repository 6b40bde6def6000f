"""A linear probe: a linear model on a frozen network's features, stored as that network's own last layer."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from visionmlp.artifacts.familiarity import Looks, fit_familiarity
from visionmlp.artifacts.model_folder import write_model_folder
from visionmlp.config.recipe import AugmentSettings, Recipe
from visionmlp.core.errors import UserError, counted
from visionmlp.core.naming import option
from visionmlp.core.processes import Processes
from visionmlp.core.terminal import log
from visionmlp.data import ImageSet
from visionmlp.speed import accelerate
from visionmlp.training.familiarity import features_and_looks
from visionmlp.training.heads import Head, fit_head
from visionmlp.training.outputs import Outputs
from visionmlp.training.record import Best, Record
from visionmlp.training.request import Callback
from visionmlp.training.scoring import reported_scores, selection_scores
from visionmlp.training.setup import Setup

PROBE = "probe"  # as a result's `weights`
_WITHOUT_EFFECT = (
    *(
        "epochs",
        "time",
        "min_steps",
        "optimizer",
        "lr",
        "weight_decay",
        "loss",
        "label_smoothing",
        "ema_decay",
        "train_sizes",
    ),
    *AugmentSettings.model_fields,
)


def fit_probe(outputs: Outputs, processes: Processes, begin: Callable[[], None], callback: Callback | None) -> Record:
    setup, began = outputs.setup, time.monotonic()
    task, train, val = setup.data.task, setup.data.train, setup.data.val
    (train_features, looks), (val_features, _) = features_of(setup, [train, val], processes, begin)
    head = fit_head(train_features, train.labels, task, setup.recipe)
    set_head(setup, head)
    logits = head.logits(val_features)
    scores = selection_scores(task, val.labels, logits, setup.recipe.select_by)
    best = Best(0, 1, PROBE, scores, task.calibrate(val.labels, logits, setup.recipe.aim))
    familiarity = processes.on_first(lambda: fit_familiarity(train_features, val_features, looks))
    card = outputs.card(best).model_copy(update={"familiarity": familiarity})
    processes.on_first(lambda: write_model_folder(outputs.folder.model, setup.model, card))
    if callback and processes.is_first:
        reported = reported_scores(task, val.labels, logits, scores, best.calibration)
        callback({"epoch": 1} | {f"val_{name}": value for name, value in reported.items() if value is not None})
    return Record(seconds=time.monotonic() - began, best=best)


def features_of(
    setup: Setup, sets: Sequence[ImageSet], processes: Processes, begin: Callable[[], None]
) -> list[tuple[np.ndarray, Looks]]:
    """Each set's features, and how its images look.

    With `test_flips` they are the mean over each image and its mirror image, as the model's logits will be.
    """
    recipe, layer = setup.recipe, _last_layer(setup)
    if idle := [name for name in _WITHOUT_EFFECT if getattr(recipe, name) != Recipe.model_fields[name].default]:
        names = ", ".join(map(option, idle))
        log.warning(f"A probe is fitted once, without augmentation, so it leaves out the settings {names}.")
    processes.on_first(begin)
    height, width = setup.data.preprocessing.size
    log.info(
        f"Probing {recipe.model} ({setup.card.parameters:,} parameters) at {height}×{width} px on {processes.device}: "
        f"{counted(sum(map(len, sets)), 'image')}."
    )
    extractor = setup.classifier(accelerate(setup.model).to(processes.device))
    features = [features_and_looks(extractor, images, processes, "features") for images in sets]
    if any(one.shape[1] != layer.weight[0].numel() for one, _ in features):
        raise _no_last_layer(setup)
    if not all(np.isfinite(one).all() for one, _ in features):
        raise UserError(f"{recipe.model} gives features that are not numbers. Check its weights.")
    return features


def set_head(setup: Setup, head: Head) -> None:
    layer = _last_layer(setup)
    with torch.no_grad():
        layer.weight.copy_(torch.from_numpy(head.weight).view_as(layer.weight))
        layer.bias.copy_(torch.from_numpy(head.bias))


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
