"""`visionmlp bench`: a Markdown table on standard output, and on request a JSON file."""

import argparse
from pathlib import Path

from visionmlp.cli.flags import add_options
from visionmlp.config.benchmark import BenchOptions
from visionmlp.core.errors import UserError
from visionmlp.core.files import write_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("models", nargs="+", metavar="NAME", help="our models or timm's, with random weights")
    parser.add_argument("--out", metavar="FILE.json", type=Path, help="also write every timing to this new file")
    add_options(parser, BenchOptions, "measuring")


def run(arguments: argparse.Namespace) -> None:
    options = BenchOptions.take(vars(arguments))
    out = arguments.out and arguments.out.expanduser()
    _refuse_overwriting(out)

    from visionmlp.benchmark.run import measure
    from visionmlp.benchmark.table import as_markdown

    results = measure(arguments.models, options)
    print(as_markdown(results), flush=True)
    if out:
        _refuse_overwriting(out)  # again: another run may have ended meanwhile
        write_json(out, results.model_dump(mode="json"))


def _refuse_overwriting(out: Path | None) -> None:
    if out and out.exists():
        raise UserError(f"{out} exists already. Choose another --out, or remove it.")
