"""predictions.csv: a row for each model and image."""

from collections.abc import Iterator, Sequence

from visionmlp.evaluation.sets import PredictedSet
from visionmlp.inference.table import prediction_header, prediction_row

_FURTHER_COLUMNS = ("label", "site", "patient", "set", "model", "seen_picture", "seen_patient")


def prediction_rows(sets: Sequence[PredictedSet], classes: Sequence[str]) -> Iterator[list[object]]:
    yield [*prediction_header(classes), *_FURTHER_COLUMNS]
    for one in sets:
        outcomes, pictures, patients = one.outcomes, one.seen_pictures, one.seen_patients
        for row, sample in enumerate(one.samples):
            seen = (None, None) if one.classifier.run is None else (int(pictures[row]), int(patients[row]))
            start = prediction_row(sample.id, classes[outcomes.predicted[row]], outcomes.probabilities[row])
            yield [*start, classes[outcomes.labels[row]], sample.site, sample.patient, one.name, one.model, *seen]
