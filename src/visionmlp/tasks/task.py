"""What every task supplies. Training, evaluation, prediction and studies know a task through this alone."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from visionmlp.tasks.estimate import Estimate
from visionmlp.tasks.outcomes import Outcomes
from visionmlp.tasks.resampling import Resampling


@dataclass(frozen=True)
class Metric:
    title: str
    meaning: str  # for the report's glossary
    compute: Callable[[Any], Estimate | None]  # from the task's scorer; None where the metric does not apply
    is_percentage: bool = False
    lower_is_better: bool = False
    follows_rule: bool = False  # whether a threshold changes it


class Task(ABC):
    classes: tuple[str, ...]  # a name for each of the network's outputs
    metrics: ClassVar[Mapping[str, Metric]]

    @property
    def positive_class(self) -> str | None:
        return None

    @property
    def class_order(self) -> tuple[str, ...]:
        """The classes from the lowest grade up, if they are grades."""
        return ()

    @abstractmethod
    def targets(self, labels: Sequence[str]) -> np.ndarray:
        """A source's labels as the numbers that the loss and the metrics take, with a row for each image."""

    @abstractmethod
    def strata(self, labels: Sequence[str]) -> Sequence[str]:
        """For each image, the group that every split should get its fraction of."""

    @abstractmethod
    def calibrate(self, targets: np.ndarray, logits: np.ndarray) -> Any:
        """The calibration and decision rule that suit these validation images."""

    @abstractmethod
    def decide(self, logits: np.ndarray, calibration: Any) -> tuple[np.ndarray, np.ndarray]:
        """The predictions, in the form of `targets`, and the probabilities."""

    @abstractmethod
    def label(self, target: Any) -> str:
        """One target or prediction as the user writes it."""

    @abstractmethod
    def scorer(self, outcomes: Outcomes, resampling: Resampling) -> Any:
        """What the metrics' functions are given. It holds the work that several of them share."""

    def by_class(self, scorer: Any) -> list[tuple[int, dict[str, Estimate]]]:
        """For each class, its number of images and its own metrics."""
        return []

    def curves(self, outcomes: Outcomes) -> dict[str, Any]:
        """The points behind the report's plots, by their keys in metrics.json."""
        return {}

    def score(
        self, outcomes: Outcomes, resampling: Resampling | None = None, names: Iterable[str] | None = None
    ) -> dict[str, Estimate]:
        """The metrics `names`, by default all that apply. Without a resampling they have no intervals."""
        return self.compute(self.scorer(outcomes, resampling or Resampling(outcomes.patients, 0, seed=0)), names)

    def compute(self, scorer: Any, names: Iterable[str] | None = None) -> dict[str, Estimate]:
        estimates = {name: self.metrics[name].compute(scorer) for name in names or self.metrics}
        return {name: estimate for name, estimate in estimates.items() if estimate is not None}

    def columns(self) -> list[str]:
        """What every table of predictions starts with."""
        return ["id", "prediction", *(f"p_{name}" for name in self.classes)]
