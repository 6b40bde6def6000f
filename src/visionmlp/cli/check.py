"""`visionmlp check`"""

import argparse
import sys
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

from visionmlp.cli.flags import add_options
from visionmlp.config.data import DataOptions, SplitOptions
from visionmlp.config.recipe import DEFAULT_MODEL, ModelSettings, OptimisationSettings
from visionmlp.core.errors import UserError

if TYPE_CHECKING:
    from visionmlp.data import PreprocessingRequest

# The default model's size_range, which would take seconds to look up, since that imports torch.
DEFAULT_SIZE_RANGE = (1, 64)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data", metavar="SRC", required=True, help="a built-in name, folder, .npz, sheet or YAML")
    parser.add_argument(
        "--contact-sheet", metavar="FILE.png", type=Path, help="a new file for the pictures (default contact-sheet.png)"
    )
    group = parser.add_argument_group("as you will train", argument_default=argparse.SUPPRESS)
    group.add_argument("--model", metavar="NAME", help=f"limits the input's size (default {DEFAULT_MODEL})")
    group.add_argument("--img-size", metavar="N|HxW", help="the input's size (default: from the data)")
    group.add_argument("--channels", metavar="1|3", help="default: from the data")
    group.add_argument("--resize", metavar="squash|pad|crop", help="how an image is fitted to the size")
    group.add_argument("--seed", metavar="N", help="decides the split")
    add_options(parser, DataOptions, "reading the data")
    add_options(parser, SplitOptions, "splitting the data")


def run(arguments: argparse.Namespace) -> None:
    from visionmlp.data.audit.contact_sheet import write_contact_sheet
    from visionmlp.data.audit.summary import summarize
    from visionmlp.data.for_training import survey
    from visionmlp.data.manifest import PARTS
    from visionmlp.data.sources import find_source

    values = vars(arguments)
    picture = _new_file(arguments.contact_sheet)
    request, seed = _request(ModelSettings.take(values)), OptimisationSettings.take(values).seed
    source = find_source(arguments.data, DataOptions.take(values))
    result = survey(source, source.read(), SplitOptions.take(values), request, seed)
    encoding = sys.stdout.encoding or "utf-8"  # A pipe on Windows cannot carry every file's name.
    print(summarize(result).encode(encoding, "backslashreplace").decode(encoding))
    if rows := [row for part in PARTS for row in result.rows_of(part)]:
        write_contact_sheet(picture, result.scan.part(sorted(rows), result.classes, result.geometry))
        print(f"\nContact sheet: {picture}")
    if errors := [finding.summary.rstrip(":.") for finding in result.findings if finding.fatal]:
        raise UserError(f"`visionmlp train` would refuse this source. {'. '.join(errors)}.")


def _request(settings: ModelSettings) -> "PreprocessingRequest":
    from visionmlp.data import PreprocessingRequest

    min_side, max_side = DEFAULT_SIZE_RANGE
    if settings.model is not None:
        from visionmlp.models import size_range

        min_side, max_side = size_range(settings.model)
    return PreprocessingRequest(max_side, min_side, settings.img_size, settings.channels, settings.resize)


def _new_file(wanted: Path | None) -> Path:
    if wanted is None:
        names = (Path(f"contact-sheet-{number}.png" if number > 1 else "contact-sheet.png") for number in count(1))
        return next(name for name in names if not name.exists())
    if wanted.suffix.lower() != ".png":
        raise UserError(f"--contact-sheet must name a .png file, not {wanted}.")
    if wanted.exists():
        raise UserError(f"{wanted} exists. Give --contact-sheet a new name.")
    return wanted
