"""Heat maps: a picture for each image, with a row for each model."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from visionmlp.artifacts.locating import is_export
from visionmlp.config.evaluation import ExplainOptions
from visionmlp.core.errors import UserError
from visionmlp.core.files import refuse_overwriting, write_bytes, write_csv
from visionmlp.core.terminal import log, progress
from visionmlp.data import Sample
from visionmlp.evaluation.maps import compute_maps
from visionmlp.evaluation.report.explanation import Explanation, draw_explanations
from visionmlp.inference import Classifier
from visionmlp.inference.loading import Model, as_classifier
from visionmlp.tasks.classification.class_names import find_class

_INDEX = "explanations.csv"
_HEADER = ("id", "model", "prediction", "class", "probability", "file")
_SHOWN_SIDE = 256


class Explained(NamedTuple):
    """A row of explanations.csv."""

    id: str
    model: str
    prediction: str
    target_class: str  # whose evidence the heat map shows
    probability: float  # of that class
    file: str  # the picture's name in the folder


def run_explanation(
    models: Mapping[str, Model], samples: Sequence[Sample], out: Path, options: ExplainOptions
) -> list[Explained]:
    for model in models.values():
        if not isinstance(model, Classifier) and is_export(model):
            raise UserError(
                f"{model} is an export, which has no gradients for a heat map. Give its run or model folder."
            )
    files = [_file_name(position, len(samples), sample) for position, sample in enumerate(samples, 1)]
    refuse_overwriting(*(out / name for name in [_INDEX, *files]))
    classifiers = {name: as_classifier(model, options.device, options.img_size) for name, model in models.items()}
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
                index.append(Explained(sample.id, name, row.prediction, row.target, round(row.probability, 6), file))
            write_bytes(out / file, draw_explanations(sample.id, rows))
            report(done)
    write_csv(out / _INDEX, [_HEADER, *index])
    log.info(f"Wrote a picture for each image to {out}. {_INDEX} lists them.")
    return index


def _file_name(position: int, count: int, sample: Sample) -> str:
    """Numbered, since images of two folders may share a name."""
    name = Path(sample.id).stem if isinstance(sample.image, str) else Path(sample.id).name
    safe = re.sub(r"[^\w-]+", "_", name).strip("_")[-50:]
    return f"{position:0{len(str(count))}}-{safe}.png"


def _explain(name: str, classifier: Classifier, sample: Sample, requested: str | None) -> Iterator[Explanation]:
    """A row for each part, since the members of an ensemble may be shown different crops of the image."""
    (answer,) = classifier.predict_each([sample])
    target = answer.prediction if requested is None else find_class(classifier.classes, requested, "target_class")
    for number, part in enumerate(classifier.parts, 1):
        preprocessing = part.preprocessing
        image = preprocessing.normalize(preprocessing.pixels(sample.image)[None])
        try:
            maps = compute_maps(part.model, image, part.classes.index(target), part.card.test_flips)
        except UserError as error:
            raise UserError(f"Cannot explain {name}: {error}.") from error
        height, width = preprocessing.size
        scale = max(1, _SHOWN_SIDE // max(height, width))
        shown = replace(preprocessing, size=(height * scale, width * scale)).pixels(sample.image)
        title = name if len(classifier.parts) == 1 else f"{name}, part {number}"
        yield Explanation(title, answer.prediction, target, answer.probabilities[target], shown, *maps)
