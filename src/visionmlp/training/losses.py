"""The torch loss of each task. It stands here, since `tasks` must run without torch."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from visionmlp.config.recipe import OptimisationSettings
from visionmlp.tasks import Classification, MultiLabel, Regression, Task


@dataclass(frozen=True)
class TaskLoss(ABC):
    task: Task
    settings: OptimisationSettings

    def for_device(self, labels: np.ndarray) -> np.ndarray:
        """The task's targets in a type that every device has."""
        return labels

    @abstractmethod
    def targets(self, labels: Tensor) -> Tensor:
        """Those as a row of floats for each image, which mixup can blend."""

    @abstractmethod
    def answers(self, logits: Tensor) -> Tensor:
        """A teacher's outputs in the form of `targets`."""

    @abstractmethod
    def summed_loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        """A sum and not a mean, so that micro-batches of any length add up to the batch."""


class ClassificationLoss(TaskLoss):
    def targets(self, labels: Tensor) -> Tensor:
        count, smoothing = len(self.task.classes), self.settings.label_smoothing
        return functional.one_hot(labels, count).float() * (1 - smoothing) + smoothing / count

    def answers(self, logits: Tensor) -> Tensor:
        return logits.softmax(dim=1)

    def summed_loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        if self.settings.loss == "bce":
            if self.settings.bce_threshold:  # Both classes of a mixed image then count as present.
                targets = (targets > self.settings.bce_threshold).to(targets.dtype)
            return functional.binary_cross_entropy_with_logits(logits, targets, reduction="sum") / logits.shape[1]
        return functional.cross_entropy(logits, targets, reduction="sum")


class MultiLabelLoss(TaskLoss):
    """Binary cross-entropy over the labels that are known."""

    def targets(self, labels: Tensor) -> Tensor:
        """(B, 2·K): whether each label is present, and whether it is known."""
        return torch.cat([labels.nan_to_num(0), (~labels.isnan()).to(labels.dtype)], dim=1)

    def answers(self, logits: Tensor) -> Tensor:
        return self.targets(logits.sigmoid())

    def summed_loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        # This form is linear in both halves, so the loss of a blend of two images is the blend of their losses.
        present, known = targets.chunk(2, dim=1)
        return (known * functional.softplus(logits.float()) - present * logits).sum() / logits.shape[1]


class RegressionLoss(TaskLoss):
    """The squared error, in standard deviations of the training labels."""

    task: Regression

    def for_device(self, labels: np.ndarray) -> np.ndarray:
        return ((labels - self.task.mean) / self.task.deviation).astype(np.float32)

    def targets(self, labels: Tensor) -> Tensor:
        return labels[:, None]

    def answers(self, logits: Tensor) -> Tensor:
        """The teacher had the same training labels, and so the same scale."""
        return logits

    def summed_loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        return functional.mse_loss(logits.float(), targets, reduction="sum")


_LOSSES: dict[type[Task], type[TaskLoss]] = {
    Classification: ClassificationLoss,
    MultiLabel: MultiLabelLoss,
    Regression: RegressionLoss,
}


def loss_for(task: Task, settings: OptimisationSettings) -> TaskLoss:
    return _LOSSES[type(task)](task, settings)
