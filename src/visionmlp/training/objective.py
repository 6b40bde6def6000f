"""The torch loss of each task. The loop and the loader know a task through this alone."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from torch import Tensor
from torch.nn import functional

from visionmlp.config.recipe import OptimisationSettings
from visionmlp.tasks import Classification, Task


@dataclass(frozen=True)
class Objective(ABC):
    task: Task
    settings: OptimisationSettings

    @abstractmethod
    def targets(self, labels: Tensor) -> Tensor:
        """The task's targets as floats (B, K), which mixup can blend."""

    @abstractmethod
    def summed_loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        """A sum and not a mean, so that micro-batches of any length add up to the batch."""


class ClassificationObjective(Objective):
    def targets(self, labels: Tensor) -> Tensor:
        count, smoothing = len(self.task.classes), self.settings.label_smoothing
        return functional.one_hot(labels, count).float() * (1 - smoothing) + smoothing / count

    def summed_loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        if self.settings.loss == "bce":
            if self.settings.bce_threshold:  # Both classes of a mixed image then count as present.
                targets = (targets > self.settings.bce_threshold).to(targets.dtype)
            return functional.binary_cross_entropy_with_logits(logits, targets, reduction="sum") / logits.shape[1]
        return functional.cross_entropy(logits, targets, reduction="sum")


_OBJECTIVES: dict[type[Task], type[Objective]] = {Classification: ClassificationObjective}


def objective_for(task: Task, settings: OptimisationSettings) -> Objective:
    return _OBJECTIVES[type(task)](task, settings)
