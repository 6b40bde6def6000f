"""One model's predictions on one set, with what is known of each image."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from visionmlp.artifacts.split_file import SavedSplit
from visionmlp.data import EvaluationData, Sample
from visionmlp.data.labels import folded
from visionmlp.inference import Classifier
from visionmlp.tasks.outcomes import Outcomes, number_patients


@dataclass(frozen=True)
class PredictedSet:
    """A set is all internal, all external, or of unknown kind: a source that has both is made into two."""

    model: str
    classifier: Classifier
    source: str
    name: str
    kind: str
    data: EvaluationData
    rows: np.ndarray  # of data.part
    outcomes: Outcomes  # in the evaluation's order of classes, which is the first model's

    @property
    def samples(self) -> list[Sample]:
        return [self.data.part.samples[row] for row in self.rows]

    @property
    def seen_pictures(self) -> np.ndarray:
        return np.asarray(self.data.seen_pictures)[self.rows]

    @property
    def seen_patients(self) -> np.ndarray:
        return np.asarray(self.data.seen_patients)[self.rows]


def outcomes_of(classifier: Classifier, data: EvaluationData, logits: np.ndarray, classes: tuple[str, ...]) -> Outcomes:
    predicted, probabilities = classifier.interpret(logits)
    labels = np.asarray(data.part.labels)
    if classifier.classes != classes:
        position = np.array([classes.index(name) for name in classifier.classes])
        labels, predicted, probabilities = position[labels], position[predicted], probabilities[:, position.argsort()]
    return Outcomes(labels, predicted, probabilities, number_patients(sample.patient for sample in data.part.samples))


def kinds_of(run: Path | None, source: str, data: EvaluationData) -> np.ndarray:
    """Internal: from a site that the model was trained or validated on; without sites, from that source."""
    if run is None:
        return np.full(len(data.part), "unknown")
    saved = SavedSplit.read(run)
    sites = {folded(row.site) for row in saved.rows if row.site and row.part in ("train", "val")}
    is_within = Path(saved.data).is_absolute() and Path(source).resolve().is_relative_to(Path(saved.data).resolve())
    is_own = data.trained_on_source or is_within or data.seen_pictures.mean() > 0.5
    is_internal = [folded(sample.site) in sites if sample.site and sites else is_own for sample in data.part.samples]
    return np.where(is_internal, "internal", "external")


def divide_by_kind(whole: PredictedSet, kinds: np.ndarray) -> list[PredictedSet]:
    present = [kind for kind in ("internal", "external", "unknown") if (kinds == kind).any()]
    sets = []
    for kind in present:
        rows = np.flatnonzero(kinds == kind)
        name = whole.name if len(present) == 1 else f"{whole.name} ({kind} sites)"
        sets.append(replace(whole, name=name, kind=kind, rows=rows, outcomes=whole.outcomes.take(rows)))
    return sets
