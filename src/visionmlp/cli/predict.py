"""`visionmlp predict`: CSV on standard output."""

import argparse
import sys
from collections.abc import Iterator
from typing import Any

from visionmlp.cli.flags import add_options
from visionmlp.config.evaluation import PredictOptions
from visionmlp.core.errors import UserError
from visionmlp.core.files import print_csv
from visionmlp.core.terminal import log


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a run folder, model folder or .onnx file")
    parser.add_argument("paths", metavar="PATH", nargs="+", help="image files, folders or .npz files")
    parser.add_argument("--skip-unreadable", action="store_true", help="name unreadable files, but exit with status 0")
    add_options(parser, PredictOptions, "running the model")


def run(arguments: argparse.Namespace) -> None:
    from visionmlp.data import find_images
    from visionmlp.inference import load
    from visionmlp.inference.table import prediction_header, prediction_row

    options = PredictOptions.take(vars(arguments))
    samples = find_images(arguments.paths)
    classifier = load(arguments.model, options.device, options.img_size)
    if classifier.calibration.threshold is not None:
        log.info(f"The prediction is {classifier.calibration.rule()}, the threshold stored with the model.")
    unreadable = []

    def decoded() -> Iterator[tuple[str, Any]]:
        for sample in samples:
            try:
                yield sample.id, classifier.preprocessing.pixels(sample.image)
            except UserError as error:
                unreadable.append(sample.id)
                log.warning(str(error))

    print_csv(sys.stdout, [prediction_header(classifier.classes)])
    for name, prediction, probabilities in classifier.classify(decoded(), options.batch_size):
        print_csv(sys.stdout, [prediction_row(name, prediction, list(probabilities.values()))])
    if unreadable and not arguments.skip_unreadable:
        raise UserError(
            f"{len(unreadable)} of {len(samples)} images, named above, could not be read and have no row. "
            "Mend or remove them, or accept that with --skip-unreadable."
        )
