"""`visionmlp evaluate`: the files in --out, and the main figures on standard output."""

import argparse

import visionmlp
from visionmlp.cli.flags import add_options
from visionmlp.config.data import DataOptions
from visionmlp.config.evaluation import EvaluateOptions
from visionmlp.core.terminal import is_first_process, show


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "models",
        metavar="MODEL",
        nargs="*",
        help="run or model folders, .onnx files or hf-hub:OWNER/NAME; several are compared",
    )
    parser.add_argument(
        "--data",
        metavar="SRC",
        action="append",
        required=True,
        help="a built-in name, folder, .npz file, label sheet or YAML file; repeat the flag for more sets",
    )
    parser.add_argument(
        "--out", metavar="DIR", required=True, help="the folder for report.html and the files beside it"
    )
    add_options(parser, EvaluateOptions, "scoring")
    add_options(parser, DataOptions, "reading the data")


def run(arguments: argparse.Namespace) -> None:
    result = visionmlp.evaluate(**vars(arguments))
    if is_first_process():
        show(result.summary())
