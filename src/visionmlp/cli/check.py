"""`visionmlp check`"""

import argparse
from itertools import count
from pathlib import Path

import visionmlp
from visionmlp.artifacts.recipe_file import DEFAULT_RECIPE
from visionmlp.cli.flags import add_options
from visionmlp.config.data import DataOptions, SplitOptions
from visionmlp.config.recipe import DEFAULT_MODEL
from visionmlp.core.errors import UserError
from visionmlp.core.terminal import show


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data",
        metavar="SRC",
        action="append",
        required=True,
        help="a built-in name, folder, .npz, sheet or YAML; repeat the flag to join sources",
    )
    parser.add_argument(
        "--contact-sheet", metavar="FILE.png", type=Path, help="a new file for the pictures (default contact-sheet.png)"
    )
    group = parser.add_argument_group("as you will train", argument_default=argparse.SUPPRESS)
    group.add_argument("--recipe", metavar="NAME|FILE", help=f"flags override it (default {DEFAULT_RECIPE})")
    group.add_argument("--model", metavar="NAME", help=f"limits the input's size (default {DEFAULT_MODEL})")
    group.add_argument("--init", metavar="MODEL", help="take this model's preprocessing")
    group.add_argument("--pretrained", action="store_true", help="take the preprocessing of timm's weights")
    group.add_argument("--img-size", metavar="N|HxW", help="the input's size (default: from the data)")
    group.add_argument("--channels", metavar="N", help="default: from the data")
    group.add_argument("--bands", metavar="N,N,...", help="the bands that the model takes, counted from 1")
    group.add_argument("--show-bands", metavar="R,G,B", help="those that the contact sheet shows")
    group.add_argument("--resize", metavar="squash|pad|crop|trim", help="how an image is resized")
    group.add_argument("--standardize", metavar="dataset|image|histogram", help="how its values are scaled")
    group.add_argument("--crop-fraction", metavar="N", help="of the shorter side that resizing by crop keeps")
    group.add_argument("--intensity", metavar="RULE", help="how values of more than 8 bits become brightness")
    group.add_argument("--seed", metavar="N", help="decides the split")
    add_options(parser, DataOptions, "reading the data")
    add_options(parser, SplitOptions, "splitting the data")


def run(arguments: argparse.Namespace) -> None:
    if arguments.contact_sheet is None:
        names = (Path(f"contact-sheet-{number}.png" if number > 1 else "contact-sheet.png") for number in count(1))
        arguments.contact_sheet = next(name for name in names if not name.exists())
    result = visionmlp.check(**vars(arguments))
    show(result.summary())
    if causes := [finding.summary.rstrip(":.") for finding in result.errors]:
        raise UserError(f"`visionmlp train` would refuse this source. {'. '.join(causes)}.")
