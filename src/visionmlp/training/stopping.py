"""Ctrl-C and SIGTERM become requests to stop, which the loop meets between two steps."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

from visionmlp.core.terminal import is_first_process


@contextmanager
def stop_requests() -> Iterator[list[int]]:
    """Yield a list that collects the signals received. A second Ctrl-C interrupts at once."""
    received: list[int] = []

    def note(number: int, _frame: object) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)
        if number == signal.SIGINT and is_first_process():
            # A step can take minutes. `print` is not safe here, since it may be what was interrupted.
            with suppress(OSError):
                os.write(2, b"\nSaving after this step. A second Ctrl-C stops at once, without saving.\n")

    may_handle = threading.current_thread() is threading.main_thread()
    earlier = {number: signal.signal(number, note) for number in (signal.SIGINT, signal.SIGTERM) if may_handle}
    try:
        yield received
    finally:
        for number, handler in earlier.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


def stop(received: list[int]) -> NoReturn:
    """End as the signal would have, so that a script or scheduler does not take the run for finished."""
    if signal.SIGINT in received:
        raise KeyboardInterrupt
    raise SystemExit(128 + signal.SIGTERM)
