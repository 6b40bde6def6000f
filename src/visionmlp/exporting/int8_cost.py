"""What quantising does to a model's answers."""

from collections.abc import Iterator

import numpy as np

from visionmlp.core.errors import counted
from visionmlp.core.terminal import log, progress
from visionmlp.exporting.int8_data import Int8Data
from visionmlp.inference import Classifier
from visionmlp.inference.logits import batch_logits, default_batch_size
from visionmlp.tasks.classification.metrics import score
from visionmlp.tasks.estimate import CONFIDENCE, differences
from visionmlp.tasks.outcomes import Outcomes, Task, number_patients
from visionmlp.tasks.resampling import Resampling

_RESAMPLES = 1000
_NOTABLE_LOSS = 0.005
_SHOWN = {"accuracy": "Accuracy", "sensitivity": "Sensitivity", "specificity": "Specificity", "auroc": "AUROC"}


def describe_cost(exact: Classifier, rounded: Classifier, data: Int8Data) -> Iterator[str]:
    """Lines with the figures of both, and the paired interval of each change."""
    before, after = _outcomes(exact, data, "Scoring float32"), _outcomes(rounded, data, "Scoring int8")
    positive = exact.calibration.positive_class
    task = Task(exact.classes, None if positive is None else exact.classes.index(positive))
    resampling = Resampling(before.patients, _RESAMPLES, seed=0)
    old, new = (score(outcomes, task, resampling).overall for outcomes in (before, after))
    changes = differences(new, old)
    yield (
        f"Calibrated on {counted(len(data.calibrating), data.calibrating_words)} of {data.name}, "
        f"and scored on {counted(len(data.scoring), data.scoring_words)}:"
    )
    for key, title in _SHOWN.items():
        if key in changes and changes[key].undefined is None:
            line = f"  {title}: {old[key].value:.2%} in float32, {new[key].value:.2%} in int8"
            line += f", {100 * changes[key].value:+.2f} points"
            if interval := changes[key].interval():
                line += f" ({CONFIDENCE:.0%} interval {100 * interval[0]:+.2f} to {100 * interval[1]:+.2f})"
            yield line
    changed = counted(int((before.predicted != after.predicted).sum()), "prediction")
    gap = np.abs(after.probabilities - before.probabilities).max()
    yield f"  {changed} changed. The largest change in a probability is {gap:.3f}."
    if (loss := -changes["accuracy"].value) > _NOTABLE_LOSS:
        log.warning(f"int8 costs this model {100 * loss:.2f} points of accuracy. Without --int8 it loses none.")


def _outcomes(classifier: Classifier, data: Int8Data, title: str) -> Outcomes:
    size, logits = default_batch_size(classifier.preprocessing), []
    with progress(title, len(data.scoring)) as report:
        for pixels in data.pixels(data.scoring, size):
            logits.append(batch_logits(classifier.backend, classifier.preprocessing, pixels, classifier.flips))
            report(len(logits) * size)
    patients = number_patients(data.part.samples[row].patient for row in data.scoring)
    return Outcomes(data.part.labels[data.scoring], *classifier.interpret(np.concatenate(logits)), patients)
