"""The report on a run's out-of-fold predictions, in which each image is predicted by a member that never saw it."""

import shutil
from pathlib import Path

import numpy as np

from visionmlp.artifacts.scores import OUT_OF_FOLD
from visionmlp.config.evaluation import EvaluateOptions
from visionmlp.core.terminal import log
from visionmlp.data import EvaluationData, ImageSet, Seen, Source
from visionmlp.evaluation.run import evaluation_files, finish_evaluation
from visionmlp.evaluation.sets import PredictedSet, outcomes_of
from visionmlp.inference import Predictor
from visionmlp.inference.predictor import Outputs


def report_out_of_fold(run: Path, predictor: Predictor, source: Source, images: ImageSet, logits: np.ndarray) -> None:
    """`images` are the run's training and validation images, in the order of its split."""
    seen = predictor.seen
    assert seen is not None
    pictures = patients = np.zeros(len(images), bool)
    if seen.earlier:  # Every member has started from weights that may know some of these images.
        pictures, patients, _ = Seen(seen.earlier[0], seen.earlier[1:]).overlap_with_splits(seen.own, "train", "val")
    if count := (pictures | patients).sum():
        log.warning(
            f"The first weights were trained or validated on the picture or patient of {count:,} of the folds' images, "
            "so the out-of-fold scores flatter, and the calibration is too confident."
        )
    data = EvaluationData(images, OUT_OF_FOLD, seen.own, [], pictures, patients, np.full(len(images), "internal"))
    outcomes = outcomes_of(predictor, data, Outputs.unchecked(logits), predictor.task)
    predicted = PredictedSet(run.resolve().name, predictor, source.origin, source.name, data, outcomes)
    folder = run / "out-of-fold"
    shutil.rmtree(folder, ignore_errors=True)  # A run that was killed just after this step has left one.
    finish_evaluation([predicted], predictor.task, EvaluateOptions.parse({}), evaluation_files(folder))
