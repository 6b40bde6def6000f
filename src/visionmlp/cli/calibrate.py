"""`visionmlp calibrate`"""

import argparse

import visionmlp
from visionmlp.cli.flags import add_options
from visionmlp.config.data import DataOptions
from visionmlp.config.evaluation import CalibrateOptions
from visionmlp.core.terminal import show


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a run folder, model folder, .onnx file or hf-hub:OWNER/NAME")
    parser.add_argument(
        "--data", metavar="SRC", required=True, help="the local cases: a folder, a label sheet or the like"
    )
    parser.add_argument("--out", metavar="MODEL2", required=True, help="a new folder for the calibrated model")
    add_options(parser, CalibrateOptions, "fitting")
    add_options(parser, DataOptions, "reading the data")


def run(arguments: argparse.Namespace) -> None:
    show(visionmlp.calibrate(**vars(arguments)).summary())
