"""`visionmlp ensemble`"""

import argparse

import visionmlp
from visionmlp.core.terminal import show


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("models", metavar="MODEL", nargs="+", help="a run folder, a model folder or hf-hub:OWNER/NAME")
    parser.add_argument("--out", metavar="DIR", required=True, help="a new folder for the ensemble")


def run(arguments: argparse.Namespace) -> None:
    show(visionmlp.ensemble(**vars(arguments)).summary())
