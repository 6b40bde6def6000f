"""A linear probe: logistic regression on a frozen network's features, stored as that network's own last layer."""

import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from visionmlp.artifacts.model_folder import write_model_folder
from visionmlp.config.recipe import AugmentSettings, Recipe
from visionmlp.core.errors import UserError, counted
from visionmlp.core.naming import option
from visionmlp.core.processes import Processes
from visionmlp.core.terminal import log
from visionmlp.data import ImageSet
from visionmlp.speed import accelerate
from visionmlp.training.outputs import Outputs
from visionmlp.training.record import Best, Record
from visionmlp.training.request import Callback
from visionmlp.training.scoring import reported_scores, selection_scores
from visionmlp.training.setup import Setup

PROBE = "probe"  # as a result's `weights`
_WITHOUT_EFFECT = (
    *("epochs", "time", "optimizer", "lr", "weight_decay", "loss", "label_smoothing", "ema_decay", "train_sizes"),
    *AugmentSettings.model_fields,
)
_MOST_ITERATIONS = 2000


class Head(NamedTuple):
    weight: np.ndarray  # (classes, features)
    bias: np.ndarray

    def logits(self, features: np.ndarray) -> np.ndarray:
        return features @ self.weight.T + self.bias


class _Features(nn.Module):
    """Gives what a network's last layer is given."""

    def __init__(self, network: nn.Module, layer: nn.Module) -> None:
        super().__init__()
        self.network, self.layer = network, layer

    def forward(self, images: Tensor) -> Tensor:
        taken: list[Tensor] = []
        with self.layer.register_forward_pre_hook(lambda _, inputs: taken.append(inputs[0])):
            self.network(images)
        return taken[-1].flatten(1)


def fit_probe(outputs: Outputs, processes: Processes, begin: Callable[[], None], callback: Callback | None) -> Record:
    setup, began = outputs.setup, time.monotonic()
    task, train, val = setup.data.task, setup.data.train, setup.data.val
    train_features, val_features = features_of(setup, [train, val], processes, begin)
    head = fit_head(train_features, train.labels, setup.recipe)
    set_head(setup, head)
    logits = head.logits(val_features)
    scores = selection_scores(task, val.labels, logits, setup.recipe.select_by)
    best = Best(0, 1, PROBE, scores, task.calibrate(val.labels, logits))
    processes.on_first(lambda: write_model_folder(outputs.folder.model, setup.model, outputs.card(best)))
    if callback and processes.is_first:
        reported = reported_scores(task, val.labels, logits, scores, best.calibration)
        callback({"epoch": 1} | {f"val_{name}": value for name, value in reported.items() if value is not None})
    return Record(seconds=time.monotonic() - began, best=best)


def features_of(
    setup: Setup, sets: Sequence[ImageSet], processes: Processes, begin: Callable[[], None]
) -> list[np.ndarray]:
    """With `test_flips` they are the mean over each image and its mirror image, as the model's logits will be."""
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
    extractor = setup.classifier(_Features(accelerate(setup.model).to(processes.device), layer))
    features = [extractor.logits_of(images, processes, title="features") for images in sets]
    if any(one.shape[1] != layer.weight[0].numel() for one in features):
        raise _no_last_layer(setup)
    if not all(np.isfinite(one).all() for one in features):
        raise UserError(f"{recipe.model} gives features that are not numbers. Check its weights.")
    return features


def fit_head(features: np.ndarray, labels: np.ndarray, recipe: Recipe) -> Head:
    """Minimise the summed log loss plus `probe_penalty` / 2 times the squared weights, on standardised features."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.preprocessing import StandardScaler

    scaler = StandardScaler().fit(features)
    regression = LogisticRegression(
        C=1 / recipe.probe_penalty,
        class_weight="balanced" if recipe.balance else None,
        max_iter=_MOST_ITERATIONS,
    ).fit(scaler.transform(features.astype(np.float64)), labels)
    weight = regression.coef_ / scaler.scale_
    bias = regression.intercept_ - weight @ scaler.mean_
    if len(regression.classes_) == 2:  # scikit-learn gives the log odds of the second class alone.
        weight, bias = np.concatenate([-weight, weight]) / 2, np.concatenate([-bias, bias]) / 2
    return Head(weight.astype(np.float32), bias.astype(np.float32))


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
