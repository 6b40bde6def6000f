"""What a network learns. The loop knows nothing else of a task or a teacher."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any

import numpy as np
from timm.optim import param_groups_weight_decay
from torch import Tensor, nn

from visionmlp.artifacts.model_card import ModelCard
from visionmlp.config.recipe import Recipe
from visionmlp.inference import Classifier
from visionmlp.inference.torch_backend import TorchBackend
from visionmlp.tasks import Calibration, Task
from visionmlp.tasks.estimate import Resampling
from visionmlp.tasks.outcomes import Outcomes
from visionmlp.training.finetuning import groups_by_depth
from visionmlp.training.losses import loss_for

Scores = dict[str, float | None]  # None is undefined.
_RESAMPLES = 1000


class Objective(nn.Module, ABC):
    """A network and any heads that only training needs. It turns a batch into a loss, and validates."""

    def __init__(self, network: nn.Module, card: ModelCard, select_by: str) -> None:
        super().__init__()
        self.network, self.card, self.select_by = network, card, select_by
        self.heads = nn.ModuleDict()

    def parameter_groups(self, weight_decay: float) -> list[dict[str, Any]]:
        """For the optimiser. As in timm, a group's `lr_scale` multiplies the schedule's learning rate."""
        network: Any = self.network
        without_decay = network.no_weight_decay() if hasattr(network, "no_weight_decay") else ()
        groups = param_groups_weight_decay(network, weight_decay, no_weight_decay_list=without_decay)
        return groups + param_groups_weight_decay(self.heads, weight_decay)

    @abstractmethod
    def forward(self, images: Tensor, targets: Tensor) -> Tensor:
        """The loss. It is a sum and not a mean, so that micro-batches of any length add up to the batch."""

    @abstractmethod
    def outputs(self, pixels: np.ndarray) -> np.ndarray:
        """A row for each image of a batch of validation images."""

    @abstractmethod
    def validate(self, outputs: np.ndarray, labels: np.ndarray) -> tuple[Scores, Calibration]:
        """The scores of the whole validation split, and the calibration that a model with these weights gets."""

    @abstractmethod
    def rank(self, scores: Scores) -> tuple[float, ...]:
        """The weights with the highest are kept."""


class Supervised(Objective):
    """Learning a task from its labels."""

    def __init__(self, network: nn.Module, card: ModelCard, task: Task, recipe: Recipe) -> None:
        super().__init__(network, card, recipe.select_by)
        self.task, self.operating_point, self.loss = task, recipe.operating_point, loss_for(task, recipe)
        self.balance, self.recipe = recipe.balance, recipe

    def parameter_groups(self, weight_decay: float) -> list[dict[str, Any]]:
        if self.recipe.has_rates_by_depth:
            return groups_by_depth(self.network, self.recipe)
        return super().parameter_groups(weight_decay)

    def forward(self, images: Tensor, targets: Tensor) -> Tensor:
        return self.loss.summed_loss(self.network(images).float(), targets)

    def outputs(self, pixels: np.ndarray) -> np.ndarray:
        return Classifier(card=self.card, backends=[TorchBackend(self.network)]).logits(pixels)

    def validate(self, outputs: np.ndarray, labels: np.ndarray) -> tuple[Scores, Calibration]:
        calibration = self.task.calibrate(labels, outputs, self.operating_point, self.balance)
        return score(self.task, labels, outputs, calibration, self.select_by), calibration

    def rank(self, scores: Scores) -> tuple[float, ...]:
        """A threshold and intercepts were fitted to these very images, so the choice goes by the score without them.

        The loss breaks ties, which small sets often give, and decides where the score is undefined.
        """
        value = scores.get(f"top1_{self.select_by}", scores[self.select_by])
        value = scores.get(f"raw_{self.select_by}", value) or 0.0
        if self.task.metrics[_metric(self.task, self.select_by)].lower_is_better:
            value = -value
        return value, -(scores["loss"] or 0.0)


def score(task: Task, labels: np.ndarray, logits: np.ndarray, calibration: Calibration, select_by: str) -> Scores:
    """What a run prints and stores: by the model's own rule, as in `evaluate`. The loss is before any calibration.

    A score that a threshold changes also stands as `top1_...`, by the largest probability. If intercepts change the
    one that picks the epoch, it also stands as `raw_...`, by the network's largest output.
    """
    scores = _by_rule(task, labels, logits, task.uncalibrated(), [select_by, task.main_metric, "loss"])
    changed = [name for name in scores if task.metrics[_metric(task, name)].follows_rule]
    if not changed or (calibration.threshold is None and not calibration.intercepts):
        return scores
    raw = {}
    if calibration.intercepts and select_by in changed:
        raw[f"raw_{select_by}"] = scores[select_by]
    if calibration.threshold is not None:
        top1 = _by_rule(task, labels, logits, replace(calibration, threshold=None), changed)
        scores |= {f"top1_{name}": value for name, value in top1.items()}
    return scores | _by_rule(task, labels, logits, calibration, changed) | raw


def intervals(
    task: Task, labels: np.ndarray, logits: np.ndarray, calibration: Calibration, patients: np.ndarray, names: list[str]
) -> dict[str, tuple[float, float]]:
    """From resampled patients, as in `evaluate`. A score that rests on too few has none."""
    outcomes = Outcomes(labels, *task.decide(logits, calibration), patients=patients)
    found = {}
    for name, estimate in task.score(outcomes, Resampling(patients, _RESAMPLES, seed=0), names).items():
        if not estimate.undefined and (interval := estimate.interval()):
            found[name] = interval
    return found


def describe(scores: Scores) -> str:
    words = []
    for name, value in scores.items():
        title = name.replace("top1", "top-1").replace("_", " ")
        if value is None:
            words.append(f"{title} undefined")
        else:
            words.append(f"{title} {value:.4f}")
    return ", ".join(words)


def _by_rule(task: Task, labels: np.ndarray, logits: np.ndarray, calibration: Calibration, names: list[str]) -> Scores:
    scores: Scores = dict.fromkeys(names)
    if not np.isfinite(logits).all():
        return scores
    outcomes = Outcomes(labels, *task.decide(logits, calibration), patients=np.arange(len(labels)))
    estimates = task.score(outcomes, names=[_metric(task, name) for name in names])
    for name in names:
        estimate = estimates[_metric(task, name)]
        if not estimate.undefined:
            scores[name] = estimate.value
    return scores


def _metric(task: Task, name: str) -> str:
    return task.loss_metric if name == "loss" else name
