"""Likely wrong labels: the images whose out-of-fold answer most contradicts their label. Nothing is relabelled."""

from pathlib import Path

import numpy as np

from visionmlp.core.files import write_csv
from visionmlp.core.terminal import log
from visionmlp.data.audit.contact_sheet import TILE, write_captioned_sheet
from visionmlp.evaluation.sets import PredictedSet
from visionmlp.inference.classifier import DECIMALS
from visionmlp.tasks import Task

_NAME = "likely-wrong-labels"
_HEADER = ("rank", "id", "label", "prediction", "contradiction", "patient", "site")
_MOST_PICTURES = 60


def write_likely_wrong_labels(out: Path, one: PredictedSet, task: Task) -> None:
    outcomes, contradictions = one.outcomes, task.contradictions(one.outcomes)
    further = {name: cells for name, cells in task.further_columns(outcomes).items() if cells is not None}
    table: list[tuple[object, ...]] = [(*_HEADER, *further)]
    pictures, captions = [], []
    for rank, row in enumerate(np.argsort(-contradictions, kind="stable").tolist(), 1):
        sample, label, predicted = one.samples[row], outcomes.labels[row], outcomes.predicted[row]
        size = round(float(contradictions[row]), DECIMALS)
        start = rank, sample.id, task.label(label), task.label(predicted), size, sample.patient, sample.site
        table.append((*start, *(cells[row] for cells in further.values())))
        if rank <= _MOST_PICTURES:
            pictures.append(one.data.picture(row, TILE))
            captions.append(
                [f"{rank}. ({size:.3g})", sample.id, f"label: {task.text(label)}", f"model: {task.text(predicted)}"]
            )
    write_csv(out / f"{_NAME}.csv", table, private=True)
    write_captioned_sheet(out / f"{_NAME}.png", pictures, captions)
    log.info(f"{out / _NAME}.csv and .png rank the images by how much the answer contradicts their label.")
