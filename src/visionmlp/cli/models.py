"""`visionmlp models`"""

import argparse

import visionmlp
from visionmlp.cli.flags import add_options
from visionmlp.config.models import ListingOptions
from visionmlp.core.tables import text_table
from visionmlp.core.terminal import log, show

_HEADER = ("Model", "Input", "Widths", "Depths", "Parameters", "G multiply-adds")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("words", nargs="*", metavar="WORD", help="list only the models with one of these in the name")
    add_options(parser, ListingOptions, "what the counts are for")


def run(arguments: argparse.Namespace) -> None:
    options = ListingOptions.take(vars(arguments))
    rows = []
    for model in visionmlp.describe_models(*arguments.words, **options.model_dump()):
        size = "x".join(map(str, model.size))
        widths, depths = ",".join(map(str, model.widths)), ",".join(map(str, model.depths))
        rows.append([model.name, size, widths, depths, f"{model.parameters:,}", f"{model.multiply_adds / 1e9:.3f}"])
    show(text_table(_HEADER, rows, text_columns=4))
    log.info(f"For {options.channels} channels and {options.classes} classes. Any timm model works as --model too.")
