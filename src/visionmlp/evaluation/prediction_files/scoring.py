"""A file's predictions as sets that are scored like a model's."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from visionmlp.core.errors import UserError
from visionmlp.core.naming import option
from visionmlp.core.task_names import CLASSIFICATION, MULTILABEL
from visionmlp.core.terminal import log
from visionmlp.data import Source
from visionmlp.evaluation.prediction_files.answer import Answer
from visionmlp.evaluation.prediction_files.reading import read_answers
from visionmlp.evaluation.sets import PredictedSet
from visionmlp.tasks import Task
from visionmlp.tasks.outcomes import DECISIONS, PROBABILITIES, SCORES


@dataclass(frozen=True)
class PredictionFile:
    name: str
    path: Path
    task: Task
    answers: Mapping[tuple[str, str], Answer]  # by the source as it was written, and the image's id

    def sets_like(self, scored: Sequence[PredictedSet]) -> Iterator[PredictedSet]:
        """On those images of each set that the file has a prediction for."""
        is_used = False
        for one in scored:
            answers = [self.answers.get((one.source, sample.id)) for sample in one.samples]
            rows = np.flatnonzero([answer is not None for answer in answers])
            if not len(rows):
                log.warning(f"{self.name} has no prediction for any image of {one.name} ({one.data.chosen}).")
                continue
            is_used = True
            reason = f"{self.path.name} has no prediction for it"
            lacking = [(sample.id, reason) for sample, answer in zip(one.samples, answers, strict=True) if not answer]
            unseen = np.zeros(len(rows), bool)
            data = replace(
                one.data.subset(rows), excluded=one.data.excluded + lacking, seen_pictures=unseen, seen_patients=unseen
            )
            given = self._outcomes([answers[row] for row in rows])
            outcomes = replace(one.outcomes.take(rows), real_hits=None, unfamiliar=None, **given)
            yield replace(one, model=self.name, predictor=self.path, data=data, outcomes=outcomes)
        if not is_used:
            raise UserError(
                f"{self.path} has no prediction for the images that are scored. Try {option('split', 'all')}."
            )

    def _outcomes(self, answers: Sequence[Any]) -> dict[str, Any]:
        classes = self.task.classes
        scores = np.array([answer.scores for answer in answers])
        has_decisions, lacks = answers[0].decision is not None, []
        predicted = np.array([answer.decision or 0 for answer in answers])
        if self.task.name != CLASSIFICATION:
            if self.task.name == MULTILABEL and scores.shape[1] == 0:
                scores, lacks = predicted.astype(float), [SCORES, PROBABILITIES]
        elif scores.shape[1] == 0:
            scores, lacks = np.eye(len(classes))[predicted], [SCORES, PROBABILITIES]
        elif scores.shape[1] == 1:
            everywhere = np.array([answer.scores[0] for answer in self.answers.values()])
            if everywhere.min() < 0 or everywhere.max() > 1:  # Only their order means anything.
                scores = np.searchsorted(np.unique(everywhere), scores) / len(everywhere)
                lacks = [PROBABILITIES] if has_decisions else [PROBABILITIES, DECISIONS]
            positive = classes.index(self.task.positive_classes[0])
            scores = np.where(np.arange(2) == positive, scores, 1 - scores)
            if not has_decisions:
                predicted = np.where(scores[:, positive] >= 0.5, positive, 1 - positive)
        elif not has_decisions:
            predicted = scores.argmax(axis=1)
        return {"predicted": predicted, "probabilities": scores, "lacks": tuple(lacks), "has_own_rule": has_decisions}


def read_prediction_files(
    paths: Sequence[str], models: Sequence[str], task: Task, sources: Mapping[str, Source]
) -> list[PredictionFile]:
    """`sources` are by the names that the user wrote."""
    files = []
    stems = [Path(path).stem for path in paths]
    for given, stem in zip(paths, stems, strict=True):
        if paths.count(given) > 1:
            raise UserError(f"The file of predictions {given} is given twice.")
        path = Path(given).expanduser()
        name = given if stem in models or stems.count(stem) > 1 else stem
        files.append(PredictionFile(name, path, task, read_answers(path, task, sources)))
    return files
