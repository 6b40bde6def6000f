"""The images that set int8's ranges, and the others on which its cost is measured."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from visionmlp.config.data import DataOptions
from visionmlp.core.errors import UserError, counted
from visionmlp.core.naming import option
from visionmlp.data import ImageSet, find_source, prepare_evaluation
from visionmlp.data.image_set import in_batches
from visionmlp.data.manifest import Sample
from visionmlp.data.sources.source import is_in_memory
from visionmlp.data.splits.record import SplitRow
from visionmlp.inference import Predictor
from visionmlp.tasks.outcomes import number_patients

# The calibrator keeps every layer's output for a whole batch.
_CALIBRATION_BATCH_DIVISOR = 8


@dataclass(frozen=True, eq=False)
class Int8Data:
    calibrating: ImageSet
    scoring: ImageSet
    description: str

    def calibration_batches(self, model: Predictor) -> Iterator[np.ndarray]:
        size = max(1, model.default_batch_size // _CALIBRATION_BATCH_DIVISOR)
        images = self.calibrating.prepared_by(model.preprocessing)
        batches = images.batches(in_batches(range(len(images)), size))
        return map(model.preprocessing.normalize, batches)


def read_int8_data(model: Predictor, given: Any, reading: DataOptions, most: int) -> Int8Data:
    """Training images calibrate, and the split that `evaluate` would take is scored. An unsplit source is divided."""
    if given is None:
        if model.seen is None or is_in_memory(model.seen.own.location):
            cause = "was trained on data in memory" if model.seen else "is not in a run folder that says where they are"
            raise UserError(f"{option('int8')} needs labelled images, and {model.path} {cause}. Give {option('data')}.")
        given = model.seen.own.location
    source = find_source(given, reading)
    data = prepare_evaluation(source, model.task, model.preprocessing, model.seen, split="all")
    samples = data.images.samples
    rows: Sequence[Sample | SplitRow] = samples
    if data.own_split:
        rows = data.own_split.named_as([sample.id for sample in samples]).rows
    split_of = {row.id: row.split or "" for row in rows}
    splits = np.array([split_of.get(sample.id, "") for sample in samples])
    held_out = next((split for split in ("test", "val") if split in splits), None)
    random = np.random.default_rng(0)
    if held_out and "train" in splits:
        calibrating = random.permutation(np.flatnonzero(splits == "train"))[:most]
        scoring = np.flatnonzero(splits == held_out)
        nouns = "training image", "test image" if held_out == "test" else "validation image"
    else:
        patients = number_patients(sample.patient for sample in samples)
        if not patients.any():
            raise UserError(
                f"{source.name} has one image or patient. int8 needs some to calibrate, and others to score."
            )
        calibrating, scoring = divide_by_patient(patients, most, random)
        nouns = "image", "other image"
    description = (
        f"Calibrated on {counted(len(calibrating), nouns[0])} of {source.name}, "
        f"and scored on {counted(len(scoring), nouns[1])}"
    )
    return Int8Data(data.images.subset(calibrating), data.images.subset(scoring), description)


def divide_by_patient(patients: np.ndarray, most: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """At most `most` rows, from at most half of the patients, and all the rows of the other patients."""
    count = patients.max() + 1
    places = random.permutation(count)[patients]
    first = np.argsort(places, kind="stable")[:most]
    first = first[places[first] < count // 2]
    return first, np.flatnonzero(places > places[first].max())
