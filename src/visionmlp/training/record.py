"""What a run knows of its own course."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from visionmlp.artifacts.run_folder import Scores
from visionmlp.tasks import Calibration


@dataclass(frozen=True)
class Best:
    """The best weights so far."""

    step: int
    epoch: float
    weights: str  # "plain" or "ema"
    scores: Scores
    calibration: Calibration


@dataclass
class Record:
    """Saved with every checkpoint."""

    step: int = 0
    seconds: float = 0.0
    loss_sum: float = 0.0  # over the steps since the last validation
    history: list[dict[str, Any]] = field(default_factory=list)
    best: Best | None = None

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "Record":
        record = cls(**values)
        if best := values["best"]:
            record.best = Best(**best | {"calibration": Calibration(**best["calibration"])})
        return record

    @property
    def last_validated_step(self) -> int:
        return self.history[-1]["step"] if self.history else 0


@dataclass(frozen=True)
class TrainResult:
    """What `train` returns. The scores are those of the model that was kept; `test` is None without a test split."""

    run: Path
    epoch: float
    weights: str
    validation: Scores
    test: Scores | None
    seconds: float
    module: Any = field(default=None, compare=False, repr=False)  # the user's own, so that `load` can open the run
    folds: int | None = None  # With them, `validation` is out of fold, and `epoch` the mean over the folds.

    def __fspath__(self) -> str:
        """So that the result can be passed wherever a model's path goes."""
        return str(self.run)
