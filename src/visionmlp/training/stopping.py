"""Ctrl-C and SIGTERM become requests to stop, which the loop meets between two steps."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn


@contextmanager
def stop_requests() -> Iterator[list[int]]:
    """Yield a list that collects the signals received. A second Ctrl-C interrupts at once."""
    received: list[int] = []

    def note(number: int, _frame: object) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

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
