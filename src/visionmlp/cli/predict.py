"""`visionmlp predict`: CSV on standard output."""

import argparse
import sys
from collections.abc import Sequence

import visionmlp
from visionmlp.cli.flags import add_options
from visionmlp.config.evaluation import PredictOptions
from visionmlp.core.errors import UserError, counted
from visionmlp.core.files import print_csv
from visionmlp.core.terminal import log, printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a run folder, model folder, .onnx file or hf-hub:OWNER/NAME")
    parser.add_argument("paths", metavar="PATH", nargs="+", help="image files, folders, archives, Parquet or .npz")
    parser.add_argument("--skip-unreadable", action="store_true", help="name unreadable files, but exit with status 0")
    add_options(parser, PredictOptions, "running the model")


def run(arguments: argparse.Namespace) -> None:
    """Unlike `visionmlp.predict`, this prints each row as it comes, so that its memory stays bounded."""
    from visionmlp.data import find_images
    from visionmlp.inference.predictor import NOT_CHECKED

    options = PredictOptions.take(vars(arguments))
    samples = list(find_images(arguments.paths))
    classifier = visionmlp.load(arguments.model, options.device, options.img_size, backend=options.backend)
    if classifier.calibration.thresholds:
        log.info(f"The model predicts {classifier.calibration.rule()}.")
    elif classifier.calibration.threshold is not None:
        log.info(f"The prediction is {classifier.calibration.rule()}, the threshold stored with the model.")
    if not classifier.card.checks_familiarity:
        log.info(NOT_CHECKED)
    unfamiliar = 0
    unreadable: list[tuple[str, str]] = []
    _print_row(classifier.columns)
    for prediction in classifier.predict_each(samples, options.batch_size, unreadable.append):
        _print_row(prediction.cells())
        unfamiliar += bool(prediction.unfamiliar)
    if unfamiliar:
        log.warning(
            f"{unfamiliar:,} of {counted(len(samples), 'image')} {'is' if unfamiliar == 1 else 'are'} unlike those of "
            "training (the column `unfamiliar`). Do not rely on those predictions, however sure they look."
        )
    if unreadable and not arguments.skip_unreadable:
        raise UserError(
            f"{len(unreadable)} of {len(samples)} images, named above, could not be read and have no row. "
            "Fix or remove them, or accept that with --skip-unreadable."
        )


def _print_row(cells: Sequence[object]) -> None:
    if sys.stdout.isatty():  # A file gets names as they are, so that they still find their images.
        cells = [printable(cell) if isinstance(cell, str) else cell for cell in cells]
    print_csv(sys.stdout, [cells])
