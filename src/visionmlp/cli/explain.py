"""`visionmlp explain`: heat maps and feature maps."""

import argparse
from itertools import takewhile
from pathlib import Path

import visionmlp
from visionmlp.artifacts.locating import is_model
from visionmlp.cli.flags import add_options
from visionmlp.config.evaluation import ExplainOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", metavar="MODEL", help="a run or model folder, or hf-hub:OWNER/NAME; each further one adds a row"
    )
    parser.add_argument("paths", metavar="PATH", nargs="+", help="image files, folders, archives, Parquet or .npz")
    parser.add_argument("--out", metavar="DIR", type=Path, required=True, help="the folder for the pictures")
    add_options(parser, ExplainOptions, "explaining")


def run(arguments: argparse.Namespace) -> None:
    values = vars(arguments)
    first, paths = values.pop("model"), values.pop("paths")
    further = list(takewhile(is_model, paths[:-1]))
    visionmlp.explain([first, *further], paths[len(further) :], **values)
