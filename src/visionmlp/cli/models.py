"""`visionmlp models`"""

import argparse

from pydantic import Field, PositiveInt

from visionmlp.cli.flags import add_options
from visionmlp.config.options import ImageSize, Options

_HEADER = ("Model", "Input", "Widths", "Depths", "Parameters", "G multiply-adds")
_TEXT_COLUMNS = 4


class _Counting(Options):
    img_size: ImageSize | None = Field(None, title="N|HxW", description="image size (default: each model's own)")
    channels: PositiveInt = Field(3, description="input channels (default: 3)")
    classes: PositiveInt = Field(1000, description="number of classes (default: 1000)")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("words", nargs="*", metavar="WORD", help="list only the models with one of these in the name")
    add_options(parser, _Counting, "what the counts are for")


def run(arguments: argparse.Namespace) -> None:
    from visionmlp.core.errors import UserError
    from visionmlp.core.terminal import log
    from visionmlp.models import list_models

    counting = _Counting.take(vars(arguments))
    names = [name for name in list_models() if any(word.lower() in name for word in arguments.words or [""])]
    if not names:
        raise UserError(f"No model has {' or '.join(arguments.words)} in its name. `visionmlp models` lists them all.")
    print(_markdown([_HEADER, *(_row(name, counting) for name in names)]))
    log.info(f"For {counting.channels} channels and {counting.classes} classes. Any timm model works as --model too.")


def _row(name: str, counting: _Counting) -> tuple[str, ...]:
    from visionmlp.models.listing import quick_cost
    from visionmlp.models.registry import VARIANTS

    cost = quick_cost(name, img_size=counting.img_size, in_chans=counting.channels, num_classes=counting.classes)
    architecture = VARIANTS[name].architecture({})
    widths, depths = (",".join(map(str, values)) for values in (architecture.widths, architecture.depths))
    size = "x".join(map(str, cost.size))
    return name, size, widths, depths, f"{cost.parameters:,}", f"{cost.multiply_adds / 1e9:.3f}"


def _markdown(rows: list[tuple[str, ...]]) -> str:
    """A table that reads well in a terminal and can be pasted into a page."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rule = tuple("-" * width if i < _TEXT_COLUMNS else "-" * (width - 1) + ":" for i, width in enumerate(widths))
    lines = (
        " | ".join(cell.ljust(widths[i]) if i < _TEXT_COLUMNS else cell.rjust(widths[i]) for i, cell in enumerate(row))
        for row in (rows[0], rule, *rows[1:])
    )
    return "\n".join(f"| {line} |" for line in lines)
