"""Heat maps: a picture for each image, with a row for each model."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from visionmlp.artifacts.locating import is_export
from visionmlp.config.evaluation import ExplainOptions
from visionmlp.core.errors import UserError
from visionmlp.core.files import refuse_overwriting, write_bytes, write_csv
from visionmlp.core.task_names import CLASSIFICATION
from visionmlp.core.terminal import log, progress
from visionmlp.data import Sample, find_images
from visionmlp.data.stamps import is_stored
from visionmlp.evaluation.maps import compute_maps
from visionmlp.evaluation.report.explanation import Explanation, draw_explanations, draw_stages
from visionmlp.inference import Classifier
from visionmlp.inference.loading import Model, as_classifier
from visionmlp.tasks.classification.class_names import find_class

_INDEX = "explanations.csv"
_STAGES = "stages"
_HEADER = ("id", "model", "prediction", "class", "probability", "file")
_SHOWN_SIDE = 512


class Explained(NamedTuple):
    """A row of explanations.csv."""

    id: str
    model: str
    prediction: str | float
    target_class: str  # whose evidence the heat map shows
    probability: float | None  # of that class; None for a number
    file: str  # the picture's name in the folder


def run_explanation(models: Mapping[str, Model], images: Any, out: Path, options: ExplainOptions) -> list[Explained]:
    for model in models.values():
        if not isinstance(model, Classifier) and is_export(model):
            raise UserError(
                f"{model} is an export, which has no gradients for a heat map. Give its run or model folder."
            )
    classifiers = {name: as_classifier(model, options.device, options.img_size) for name, model in models.items()}
    samples = list(find_images(images, next(iter(classifiers.values())).preprocessing.source_bands))
    files = [_file_name(position, len(samples), sample) for position, sample in enumerate(samples, 1)]
    refuse_overwriting(*(out / name for name in [_INDEX, *files]), *(out / _STAGES / name for name in files))
    # Each image is read once first, so that a bad one stops the command before it has written anything.
    for sample in samples:
        next(iter(classifiers.values())).preprocessing.pixels(sample.image)
    index = []
    with progress("Explaining", len(samples)) as report:
        for done, (sample, file) in enumerate(zip(samples, files, strict=True), 1):
            rows: list[Explanation] = []
            for name, classifier in classifiers.items():
                rows += _explain(name, classifier, sample, options.target_class)
                row = rows[-1]
                probability = None if row.probability is None else round(row.probability, 6)
                index.append(Explained(sample.id, name, row.prediction, row.target, probability, file))
            write_bytes(out / file, draw_explanations(sample.id, rows))
            write_bytes(out / _STAGES / file, draw_stages(sample.id, rows))
            report(done)
    write_csv(out / _INDEX, [_HEADER, *index])
    log.info(f"Wrote a picture for each image to {out}. {_INDEX} lists them, and {_STAGES}/ has the feature maps.")
    return index


def _file_name(position: int, count: int, sample: Sample) -> str:
    """Numbered, since images of two folders may share a name."""
    name = Path(sample.id).stem if is_stored(sample.image) else Path(sample.id).name
    safe = re.sub(r"[^\w-]+", "_", name).strip("_")[-50:]
    return f"{position:0{len(str(count))}}-{safe}.png"


def _explain(name: str, classifier: Classifier, sample: Sample, requested: str | None) -> Iterator[Explanation]:
    """A row for each part, since the members of an ensemble may be shown different crops of the image."""
    (answer,) = classifier.predict_each([sample])
    has_rivals = classifier.task.name == CLASSIFICATION
    if requested is not None:
        target = find_class(classifier.classes, requested, "target_class")
    elif has_rivals:
        target = str(answer.prediction)
    else:
        target = max(classifier.classes, key=lambda name: answer.probabilities.get(name, 0))
    for number, part in enumerate(classifier.parts, 1):
        preprocessing = part.preprocessing
        image = preprocessing.normalize(preprocessing.pixels(sample.image)[None])
        try:
            maps = compute_maps(part.model, image, part.classes.index(target), part.card.test_flips, has_rivals)
        except UserError as error:
            raise UserError(f"Cannot explain {name}: {error}.") from error
        height, width = preprocessing.size
        scale = max(1, _SHOWN_SIDE // max(height, width))
        shown = preprocessing.for_eye(replace(preprocessing, size=(height * scale, width * scale)).pixels(sample.image))
        title = name if len(classifier.parts) == 1 else f"{name}, part {number}"
        yield Explanation(
            title, answer.prediction, target, answer.probabilities.get(target), shown, *maps, answer.unfamiliar
        )
