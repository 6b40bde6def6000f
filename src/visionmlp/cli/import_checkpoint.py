"""`visionmlp import`"""

import argparse
from pathlib import Path
from typing import Literal

from pydantic import Field

from visionmlp.cli.flags import add_options
from visionmlp.config.options import Options


class _Choices(Options):
    weights: Literal["ema", "plain"] | None = Field(
        None, description="which weights to take (default: the moving average if the file has one, else the plain ones)"
    )
    classes: str | None = Field(
        None,
        title="FILE|wordnet",
        description="a file with one class name a line, or wordnet for ImageNet's ids such as n01440764 "
        "(default: ImageNet's words for 1,000 classes, else numbers)",
    )
    model_args: dict[str, str] = Field({}, description="shift, padding or combine, if not the paper's defaults")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint", type=Path, metavar="CHECKPOINT", help="a .pth.tar, .pth or .safetensors file")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="the model folder to make")
    add_options(parser, _Choices, "what the tensors do not say")


def run(arguments: argparse.Namespace) -> None:
    choices = _Choices.take(vars(arguments))

    from visionmlp.importing.run import import_checkpoint

    import_checkpoint(arguments.checkpoint, arguments.out, choices.weights, choices.classes, choices.model_args)
    print(arguments.out)
