"""`visionmlp explain`: a picture for each image, with a row for each model."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from visionmlp.config.evaluation import ExplainOptions
from visionmlp.core.errors import UserError
from visionmlp.core.files import write_bytes, write_csv
from visionmlp.core.terminal import log, progress
from visionmlp.data import Sample, find_images
from visionmlp.evaluation.maps import compute_maps
from visionmlp.evaluation.outputs import model_names, refuse_overwriting
from visionmlp.evaluation.report.explanation import Explanation, draw_explanations
from visionmlp.inference import Classifier, load
from visionmlp.inference.exported import is_export
from visionmlp.tasks.classification.class_names import find_class

_INDEX = "explanations.csv"
_SHOWN_SIDE = 256


def explain(models: Sequence[str], paths: Sequence[str], out: Path, options: ExplainOptions) -> None:
    for path in filter(is_export, models):
        raise UserError(f"{path} is an export, which has no gradients for a heat map. Give its run or model folder.")
    samples = find_images(paths)
    files = [_file_name(position, len(samples), sample) for position, sample in enumerate(samples, 1)]
    refuse_overwriting(out, [_INDEX, *files])
    names = model_names(models)
    classifiers = {name: load(path, options.device, options.img_size) for name, path in zip(names, models, strict=True)}
    # Each image is read once first, so that a bad one stops the command before it has written anything.
    for sample in samples:
        classifiers[names[0]].preprocessing.pixels(sample.image)
    index: list[list[object]] = [["id", "model", "prediction", "class", "probability", "file"]]
    with progress("Explaining", len(samples)) as report:
        for done, (sample, file) in enumerate(zip(samples, files, strict=True), 1):
            rows = [
                _explain(name, classifier, sample, options.target_class) for name, classifier in classifiers.items()
            ]
            write_bytes(out / file, draw_explanations(sample.id, rows))
            index += [
                [sample.id, row.model, row.prediction, row.target, round(row.probability, 6), file] for row in rows
            ]
            report(done)
    write_csv(out / _INDEX, index)
    log.info(f"Wrote a picture for each image to {out}. {_INDEX} lists them.")


def _file_name(position: int, count: int, sample: Sample) -> str:
    """Numbered, since images of two folders may share a name."""
    name = Path(sample.id).stem if isinstance(sample.image, str) else Path(sample.id).name
    safe = re.sub(r"[^\w-]+", "_", name).strip("_")[-50:]
    return f"{position:0{len(str(count))}}-{safe}.png"


def _explain(name: str, classifier: Classifier, sample: Sample, requested: str | None) -> Explanation:
    preprocessing = classifier.preprocessing
    pixels = preprocessing.pixels(sample.image)
    (answer,) = classifier.classify([(sample.id, pixels)])
    target = answer.prediction if requested is None else find_class(classifier.classes, requested, "--target-class")
    image = preprocessing.normalize(pixels[None])
    try:
        maps = compute_maps(classifier.model, image, classifier.classes.index(target), classifier.flips)
    except UserError as error:
        raise UserError(f"Cannot explain {name}: {error}.") from error
    height, width = preprocessing.size
    scale = max(1, _SHOWN_SIDE // max(height, width))
    shown = replace(preprocessing, size=(height * scale, width * scale)).pixels(sample.image)
    return Explanation(name, answer.prediction, target, answer.probabilities[target], shown, maps.heat, maps.stages)
