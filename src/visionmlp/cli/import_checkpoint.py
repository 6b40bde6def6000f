"""`visionmlp import`"""

import argparse
from pathlib import Path

import visionmlp
from visionmlp.cli.flags import add_options
from visionmlp.config.models import ImportOptions
from visionmlp.core.terminal import show


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "checkpoint",
        type=Path,
        metavar="CHECKPOINT",
        help="a .pth.tar, .pth or .safetensors file in the authors' layout of Caterpillar, ResNet-SPC, sMLPNet, ViP, "
        "DynaMixer, CycleMLP, Hire-MLP, Wave-MLP, Strip-MLP or CCT",
    )
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="the model folder to make")
    add_options(parser, ImportOptions, "what the tensors do not say")


def run(arguments: argparse.Namespace) -> None:
    show(visionmlp.import_checkpoint(**vars(arguments)))
