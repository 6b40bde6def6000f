"""Decoding in threads. The codecs release the interpreter's lock, so threads use all cores and share their results."""

import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from pathlib import Path
from typing import TypeVar

Task = TypeVar("Task")
Result = TypeVar("Result")

_MOST_THREADS = 16
_CONTAINER_QUOTA = Path("/sys/fs/cgroup/cpu.max")


def own_cores() -> int:
    """This process's part of the cores, among those that torchrun started on this machine."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    # A container may see every core, and be allowed the time of a few. Without a limit, the quota is "max".
    with suppress(OSError, ValueError):
        quota, period = map(int, _CONTAINER_QUOTA.read_text().split())
        cores = min(cores, math.ceil(quota / period))
    return max(1, cores // int(os.environ.get("LOCAL_WORLD_SIZE", "1")))


def in_threads(work: Callable[[Task], Result], tasks: Iterable[Task]) -> Iterator[Result]:
    """Like `map`, but working ahead by one task a thread and no more, so that memory stays bounded."""
    count = min(own_cores(), _MOST_THREADS)
    pool = ThreadPoolExecutor(count)
    pending: deque[Future[Result]] = deque()
    try:
        for task in tasks:
            # A thread starts with an empty context, where messages would not know how to name a setting.
            pending.append(pool.submit(copy_context().run, work, task))
            if len(pending) > count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
