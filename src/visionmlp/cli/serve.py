"""`visionmlp serve`"""

import argparse

import visionmlp
from visionmlp.cli.flags import add_options
from visionmlp.config.evaluation import ServeOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a run folder, model folder, .onnx file or hf-hub:OWNER/NAME")
    add_options(parser, ServeOptions, "serving")


def run(arguments: argparse.Namespace) -> None:
    visionmlp.serve(**vars(arguments))
