"""The `visionmlp` command: finds the sub-command, runs it, and turns a failure into one line and an exit status."""

import argparse
import errno
import io
import os
import sys
from collections.abc import Sequence
from contextlib import suppress

from visionmlp.cli.commands import COMMANDS
from visionmlp.cli.flags import Parser
from visionmlp.core.errors import UserError
from visionmlp.core.naming import naming_flags
from visionmlp.core.starting import own_the_process
from visionmlp.core.terminal import printable
from visionmlp.version import __version__


def parse_arguments(argv: Sequence[str]) -> argparse.Namespace:
    """The command's settings, and as `run` the function that takes them."""
    parser = Parser(prog="visionmlp", description="Train and externally validate vision-MLP image classifiers.")
    parser.add_argument("--version", action="version", version=f"visionmlp {__version__}")
    subparsers = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, command in COMMANDS.items():
        own = subparsers.add_parser(name, help=command.summary)
        if name in argv[:1]:
            sentence = command.summary[0].upper() + command.summary[1:]
            own.description = f"{sentence}.\n\nexample:\n  visionmlp {command.example}"
            # The example and any lists below the flags keep their lines.
            own.formatter_class = argparse.RawDescriptionHelpFormatter
            command.add_flags(own)
            own.set_defaults(run=command.run)
            return own.parse_args(argv[1:])
    return parser.parse_args(argv or ["--help"])


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None:
        own_the_process()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")  # as in our files, whatever the locale
    try:
        with naming_flags():
            settings = vars(parse_arguments(sys.argv[1:] if argv is None else argv))
            try:
                return settings.pop("run")(settings) or 0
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
