"""The `visionmlp` command. Each sub-command is one file here, and imports heavy libraries only when it runs."""

import argparse
import errno
import io
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module

from visionmlp.cli.flags import Parser
from visionmlp.core.errors import UserError
from visionmlp.core.naming import naming_flags
from visionmlp.core.terminal import printable
from visionmlp.version import __version__

COMMANDS = {
    "train": ("train", "train a classifier, and leave a run folder"),
    "evaluate": ("evaluate", "score models on labelled data"),
    "predict": ("predict", "classify images, as CSV on standard output"),
    "calibrate": ("calibrate", "fit a model's probabilities and threshold to local cases"),
    "serve": ("serve", "serve a page on which images are dropped and classified"),
    "check": ("check", "audit a data set before training"),
    "explain": ("explain", "draw class heat maps and feature maps"),
    "ensemble": ("ensemble", "join models with the same classes into one"),
    "export": ("export", "write a model as one ONNX file, which runs without PyTorch"),
    "import": ("import_checkpoint", "turn a published checkpoint into a model folder"),
    "models": ("models", "list the models"),
    "bench": ("bench", "measure the speed and memory of models"),
    "study": ("study", "train a plan's arms and seeds, and write their table"),
}
EXAMPLES = {
    "train": "--data labels.csv --recipe robust --out runs/eyes",
    "evaluate": "runs/eyes --data labels.csv --data other-clinic/ --out scores",
    "predict": "runs/eyes photos/ > predictions.csv",
    "calibrate": "runs/eyes --data local.csv --sensitivity 0.9 --out runs/here",
    "serve": "runs/eyes",
    "check": "--data labels.csv",
    "explain": "runs/eyes photo.jpg --out maps",
    "ensemble": "runs/robust runs/probe --out runs/both",
    "export": "runs/eyes --out eyes.onnx",
    "import": "checkpoint.pth --out imported",
    "models": "--img-size 32 --classes 10",
    "bench": "caterpillar_mi resnet18 --batch-size 1,16",
    "study": "choose --data labels.csv --out runs/choose",
}


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = Parser(prog="visionmlp", description="Train and externally validate vision-MLP image classifiers.")
    parser.add_argument("--version", action="version", version=f"visionmlp {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, (module_name, summary) in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        if name in argv[:1]:
            # The example and any lists below the flags keep their lines.
            command.formatter_class = argparse.RawDescriptionHelpFormatter
            command.description = f"{command.description}\n\nexample:\n  visionmlp {name} {EXAMPLES[name]}"
            module = import_module(f"visionmlp.cli.{module_name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
            return command.parse_args(argv[1:])
    return parser.parse_args(argv or ["--help"])


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")  # as in our files, whatever the locale
    try:
        with naming_flags():
            arguments = _parse(sys.argv[1:] if argv is None else argv)
            try:
                return vars(arguments).pop("run")(arguments) or 0
            finally:
                sys.stdout.flush()  # At exit, a failure could no longer be reported.
    except UserError as error:
        return _fail(str(error))
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
    except BrokenPipeError:  # The reader, such as `head`, has had enough.
        _discard_output()
        return 141
    except OSError as error:
        if error.filename is not None:  # Even asking whether a path exists fails, in a folder that is locked.
            return _fail(f"Cannot use {error.filename}: {error.strerror}.")
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        _discard_output()
        return _fail(f"Cannot write the output, which is incomplete: {error.strerror}.")


def _fail(message: str) -> int:
    print(f"error: {printable(message)}", file=sys.stderr)
    return 2


def _discard_output() -> None:
    """Python would otherwise complain again when it flushes at exit."""
    with suppress(io.UnsupportedOperation):
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
