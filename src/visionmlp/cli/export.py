"""`visionmlp export`: one ONNX file, and on standard output what it is."""

import argparse
from pathlib import Path

import visionmlp
from visionmlp.cli.flags import add_options
from visionmlp.config.data import DataOptions
from visionmlp.config.export import ExportOptions
from visionmlp.core.terminal import show


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a run folder, a model folder or hf-hub:OWNER/NAME")
    parser.add_argument("--out", metavar="FILE.onnx", type=Path, required=True, help="the file to write")
    parser.add_argument(
        "--data", metavar="SRC", help="labelled images to calibrate and score --int8 on (default: the run's source)"
    )
    add_options(parser, ExportOptions, "exporting")
    add_options(parser, DataOptions, "reading the data, for --int8")


def run(arguments: argparse.Namespace) -> None:
    show(visionmlp.export(**vars(arguments)).summary())
