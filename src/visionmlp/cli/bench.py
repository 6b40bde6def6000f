"""`visionmlp bench`: a Markdown table on standard output, and on request a JSON file."""

import argparse
from pathlib import Path

import visionmlp
from visionmlp.cli.flags import add_options
from visionmlp.config.benchmark import BenchOptions
from visionmlp.core.terminal import show


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("models", nargs="+", metavar="NAME", help="our models or timm's, with random weights")
    parser.add_argument("--out", metavar="FILE.json", type=Path, help="also write every timing to this new file")
    add_options(parser, BenchOptions, "measuring")


def run(arguments: argparse.Namespace) -> None:
    show(visionmlp.bench(**vars(arguments)).summary())
