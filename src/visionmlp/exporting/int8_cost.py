"""What quantising does to a model's answers."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from visionmlp.artifacts.scores import Score
from visionmlp.core.errors import counted
from visionmlp.core.naming import option
from visionmlp.core.processes import Processes
from visionmlp.core.task_names import REGRESSION
from visionmlp.core.terminal import log
from visionmlp.exporting.int8_data import Int8Data
from visionmlp.inference import Predictor
from visionmlp.tasks import METRICS, MODEL_METRICS
from visionmlp.tasks.estimate import CONFIDENCE, differences
from visionmlp.tasks.outcomes import Outcomes, number_patients
from visionmlp.tasks.resampling import Resampling

_RESAMPLES = 1000
_NOTABLE_LOSS = 0.005
_SHOWN = ("accuracy", "sensitivity", "specificity", "auroc", "mae", "rmse")


@dataclass(frozen=True)
class Int8Cost:
    data: str  # in words
    float32: dict[str, float]  # by metric
    changes: dict[str, Score]  # int8 minus float32, with the paired interval
    changed_predictions: int
    largest_change: float  # in a probability, or in a predicted number

    def lines(self) -> Iterator[str]:
        yield f"{self.data}:"
        if "mae" in self.float32:
            for name, before in self.float32.items():
                after = before + (self.changes[name].value or 0.0)
                yield f"  {METRICS[name].title}: {before:.4g} in float32, {after:.4g} in int8"
            yield f"  The largest change in a prediction is {self.largest_change:.3g}."
            return
        for name, before in self.float32.items():
            change = self.changes[name]
            gain = change.value or 0.0
            line = f"  {METRICS[name].title}: {before:.2%} in float32, {before + gain:.2%} in int8"
            line += f", {100 * gain:+.2f} points"
            if change.low is not None and change.high is not None:
                line += f" ({CONFIDENCE:.0%} interval {100 * change.low:+.2f} to {100 * change.high:+.2f})"
            yield line
        changed = counted(self.changed_predictions, "prediction")
        yield f"  {changed} changed. The largest change in a probability is {self.largest_change:.3f}."


def measure_cost(exact: Predictor, rounded: Predictor, data: Int8Data) -> Int8Cost:
    images, task = data.scoring, exact.task
    patients = number_patients(sample.patient for sample in images.samples)

    def outcomes(predictor: Predictor, title: str) -> Outcomes:
        return Outcomes(
            images.labels, *predictor.decide(predictor.logits_of(images, Processes(), title=title)), patients
        )

    before, after = outcomes(exact, "Scoring float32"), outcomes(rounded, "Scoring int8")
    resampling = Resampling(patients, _RESAMPLES, seed=0)
    old = task.score(before, resampling)
    changes = differences(task.score(after, resampling), old, MODEL_METRICS)
    main = "r2" if task.name == REGRESSION else task.main_metric
    if (loss := -changes[main].value) > _NOTABLE_LOSS:
        title = "accuracy" if main == "accuracy" else METRICS[main].title
        log.warning(
            f"int8 costs this model {100 * loss:.2f} points of {title}. Without {option('int8')} it loses none."
        )
    moved = (
        after.predicted - before.predicted if task.name == REGRESSION else after.probabilities - before.probabilities
    )
    shown = [name for name in _SHOWN if name in changes and changes[name].undefined is None]
    return Int8Cost(
        data.description,
        {name: old[name].value for name in shown},
        {name: Score.of(changes[name]) for name in shown},
        int((before.predicted != after.predicted).reshape(len(before), -1).any(axis=1).sum()),
        float(np.abs(moved).max()),
    )
