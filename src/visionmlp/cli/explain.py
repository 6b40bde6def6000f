"""`visionmlp explain`: heat maps and feature maps."""

import argparse
from itertools import takewhile
from pathlib import Path

from visionmlp.cli.flags import add_options
from visionmlp.config.evaluation import ExplainOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a run or model folder; each further one adds a row")
    parser.add_argument("paths", metavar="PATH", nargs="+", help="image files, folders or .npz files")
    parser.add_argument("--out", metavar="DIR", type=Path, required=True, help="the folder for the pictures")
    add_options(parser, ExplainOptions, "explaining")


def run(arguments: argparse.Namespace) -> None:
    from visionmlp.evaluation.explain import explain

    options = ExplainOptions.take(vars(arguments))
    further = list(takewhile(_holds_a_model, arguments.paths[:-1]))
    explain([arguments.model, *further], arguments.paths[len(further) :], arguments.out, options)


def _holds_a_model(path: str) -> bool:
    from visionmlp.inference.exported import is_export

    return is_export(path) or any((Path(path) / name).is_file() for name in ("run.json", "model.safetensors"))
