"""The labelled cases that a calibration is fitted to."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from visionmlp.artifacts.scores import Score
from visionmlp.core.aim import Aim
from visionmlp.tasks import Calibration, Task


@dataclass(frozen=True)
class Cases(ABC):
    task: Task
    labels: np.ndarray
    logits: np.ndarray
    patients: np.ndarray
    aim: Aim | None

    @abstractmethod
    def check(self) -> None:
        """Refuse cases that cannot settle a calibration. This looks at the labels alone."""

    @abstractmethod
    def fit(self, rows: np.ndarray) -> Calibration: ...

    def final_fit(self, old: Calibration) -> Calibration:
        return self.fit(np.arange(len(self.labels)))

    @abstractmethod
    def estimates(self, calibration: Calibration, old: Calibration) -> dict[str, Score]:
        """What was fitted, relative to the `old` model, and what to expect on new cases."""

    def doubts(self, calibration: Calibration) -> Iterator[str]:
        return self.task.doubts_about(calibration, self.labels, self.aim)
