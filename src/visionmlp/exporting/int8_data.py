"""The images that set int8's ranges, and the others on which its cost is measured."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from visionmlp.artifacts.split_file import SavedSplit
from visionmlp.config.data import DataOptions
from visionmlp.config.export import ExportOptions
from visionmlp.core.errors import UserError
from visionmlp.data import Part, prepare_evaluation
from visionmlp.inference import Classifier
from visionmlp.inference.logits import default_batch_size
from visionmlp.tasks.outcomes import number_patients

# The calibrator keeps every layer's output for a whole batch.
_CALIBRATION_BATCH_DIVISOR = 8


@dataclass(frozen=True, eq=False)
class Int8Data:
    name: str
    part: Part  # the whole source
    calibrating: np.ndarray  # rows of the part
    scoring: np.ndarray
    calibrating_words: str
    scoring_words: str

    def calibration_batches(self) -> Iterator[np.ndarray]:
        size = max(1, default_batch_size(self.part.preprocessing) // _CALIBRATION_BATCH_DIVISOR)
        return map(self.part.preprocessing.normalize, self.pixels(self.calibrating, size))

    def pixels(self, rows: np.ndarray, batch_size: int) -> Iterator[np.ndarray]:
        return self.part.batches(rows[start : start + batch_size].tolist() for start in range(0, len(rows), batch_size))


def read_int8_data(model: Classifier, options: ExportOptions, reading: DataOptions) -> Int8Data:
    """Training images calibrate and the part that `evaluate` would take is scored. An unsplit source is divided."""
    saved = SavedSplit.read(model.run) if model.run else None
    source = options.data or (saved and saved.data)
    if not source:
        raise UserError(f"--int8 needs labelled images, and {model.path} is not in a run folder. Give --data SRC.")
    data = prepare_evaluation(source, reading, model.classes, model.preprocessing, run=model.run, split="all")
    samples = data.part.samples
    is_own = saved is not None and data.trained_on_source
    in_run = {row.id: row.part for row in saved.rows} if saved else {}
    parts = np.array([(in_run.get(sample.id) if is_own else sample.split) or "" for sample in samples])
    held_out = next((part for part in ("test", "val") if part in parts), None)
    random = np.random.default_rng(0)
    if held_out and "train" in parts:
        calibrating = random.permutation(np.flatnonzero(parts == "train"))[: options.calibration_images]
        words = "training image", "test image" if held_out == "test" else "validation image"
        return Int8Data(data.name, data.part, calibrating, np.flatnonzero(parts == held_out), *words)
    patients = number_patients(sample.patient for sample in samples)
    if not patients.any():
        raise UserError(f"{data.name} has one image or patient. --int8 needs some to calibrate, and others to score.")
    calibrating, scoring = divide_by_patient(patients, options.calibration_images, random)
    return Int8Data(data.name, data.part, calibrating, scoring, "image", "other image")


def divide_by_patient(patients: np.ndarray, most: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """At most `most` rows, from at most half of the patients, and all the rows of the other patients."""
    count = patients.max() + 1
    places = random.permutation(count)[patients]
    first = np.argsort(places, kind="stable")[:most]
    first = first[places[first] < count // 2]
    return first, np.flatnonzero(places > places[first].max())
