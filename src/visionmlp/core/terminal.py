"""Progress and warnings. They go to standard error, so that standard output holds results alone."""

import logging
import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

_SECONDS_BETWEEN_LINES = 30.0
# Control characters but tab and newline, those that reverse the text's direction, and a file name's undecodable bytes.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")

log = logging.getLogger("visionmlp")


class _StandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if is_first_process():
            prefix = "warning: " if record.levelno >= logging.WARNING else ""
            print(prefix + printable(record.getMessage()), file=sys.stderr, flush=True)


log.addHandler(_StandardError())
log.propagate = False
if log.level == logging.NOTSET:
    log.setLevel(logging.INFO)


def is_first_process() -> bool:
    return os.environ.get("RANK", "0") == "0"


def printable(text: str) -> str:
    """`text` with what a terminal would obey, such as an escape character in a label, written out as Python does."""
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def show(result: object) -> None:
    """Print a command's result."""
    print(printable(str(result).rstrip("\n")))


def clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


@contextmanager
def progress(title: str, total: float, start: float = 0) -> Iterator[Callable[[float], None]]:
    """Yield a function that takes how much is done. A terminal gets a bar with the time left; a file, a few lines."""
    if sys.stderr.isatty() and is_first_process() and log.isEnabledFor(logging.INFO):
        from rich.console import Console
        from rich.progress import Progress, TextColumn

        # Lines printed above the bar are left for the terminal to wrap, so that a command in one can be copied.
        console = Console(stderr=True, soft_wrap=True)
        name = TextColumn("{task.description}", markup=False)
        with Progress(name, *Progress.get_default_columns()[1:], "left", console=console, transient=True) as bar:
            task = bar.add_task(printable(title), total=total, completed=start)  # type: ignore[arg-type]  # rich takes floats too
            yield lambda done: bar.update(task, completed=done)
        return

    began = last_line = time.monotonic()

    def report(done: float) -> None:
        nonlocal last_line
        now = time.monotonic()
        if now - last_line >= _SECONDS_BETWEEN_LINES and done > start:
            last_line = now
            log.info(f"{title}: {done / total:.0%}, {clock((now - began) * (total - done) / (done - start))} left")

    yield report
