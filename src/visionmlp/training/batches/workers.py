"""Processes that make arrays ahead of the training thread, through PyTorch's DataLoader."""

import math
import multiprocessing
import os
import shutil
import signal
import sys
import traceback
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import cache
from types import ModuleType
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from visionmlp.core import limits
from visionmlp.core.errors import UserError
from visionmlp.core.terminal import log
from visionmlp.core.threads import own_cores

Task = TypeVar("Task")

WORKER_DIED = "DataLoader worker (pid"  # how PyTorch's error begins; it has no class of its own
_BATCHES_A_WORKER = 2
_BYTES_OF_AN_INTERPRETER = 4 * 10**8  # with PyTorch and timm imported, roughly


def start_method() -> str:
    """The program's choice, or else the platform's."""
    return multiprocessing.get_start_method(allow_none=True) or multiprocessing.get_all_start_methods()[0]


def default_workers(batch_bytes: int, batches: int) -> int:
    """One for each of this process's cores but the training thread's, as far as there is memory and work for them."""
    each = _BATCHES_A_WORKER * batch_bytes + (0 if start_method() == "fork" else _BYTES_OF_AN_INTERPRETER)
    return max(1, min(own_cores() - 1, batches, int(limits.cache_bytes(None) / max(each, 1))))


def shared_memory_bytes() -> float:
    """This process's part of what is free. Only Linux sets it apart from other memory."""
    if sys.platform != "linux":
        return math.inf
    try:
        return shutil.disk_usage("/dev/shm").free / int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    except OSError:
        return 0


def in_workers(
    work: Callable[[Task], dict[str, np.ndarray]],
    tasks: Iterable[Task],
    workers: int,
    batch_bytes: int,
    *,
    pinned: bool = False,
    needs_main: bool = True,
) -> Generator[tuple[Task, dict[str, Tensor]]]:
    """Each task with its arrays, in order. Close the generator to end the workers.

    `work` `needs_main` if it may hold objects that the user's script defines.
    """
    if not workers:
        for task in tasks:
            yield task, _as_tensors(work(task))
        return
    # The training thread holds two more: the one that it uses, and the one that it is taking.
    has_room = (_BATCHES_A_WORKER * workers + 2) * batch_bytes <= shared_memory_bytes()
    if not has_room:
        _warn_of_pipes()
    loader = DataLoader(
        _Job(work, has_room),
        batch_size=None,
        sampler=tasks,
        num_workers=workers,
        collate_fn=_unchanged,
        pin_memory=pinned,
        worker_init_fn=_ignore_signals,
        multiprocessing_context=start_method(),
        generator=torch.Generator(),  # It keeps DataLoader from drawing its workers' seed from the global generator.
        prefetch_factor=_BATCHES_A_WORKER,
    )
    try:
        with nullcontext() if needs_main or start_method() == "fork" else _main_hidden():
            results = iter(loader)
        for task, arrays in results:
            if isinstance(arrays, UserError):
                raise arrays
            yield task, _as_tensors(arrays)
    except BaseException as error:
        # DataLoader stops its workers once nothing refers to its iterator, as the traceback's frames still do.
        traceback.clear_frames(error.__traceback__)
        # These mean that a worker died while it was handing over its shared memory.
        if isinstance(error, ConnectionError | EOFError | FileNotFoundError):
            raise RuntimeError(f"{WORKER_DIED} unknown) is gone") from error
        raise
    finally:
        results = None  # type: ignore[assignment]


@dataclass(frozen=True)
class _Job(Dataset[Any]):
    work: Callable[[Any], dict[str, np.ndarray]]
    uses_shared_memory: bool

    def __getitem__(self, task: Any) -> tuple[Any, dict[str, Any] | UserError]:
        try:
            arrays = self.work(task)
        except UserError as error:  # If it were raised, DataLoader would put a traceback into its message.
            return task, error
        if self.uses_shared_memory:
            # Another program may have filled it. The queue would then drop the batch, and the run would wait for ever.
            with suppress(RuntimeError):
                return task, {name: tensor.share_memory_() for name, tensor in _as_tensors(arrays).items()}
        return task, arrays  # Arrays go through the queue's pipe.


def _as_tensors(arrays: dict[str, Any]) -> dict[str, Tensor]:
    return {name: torch.as_tensor(values, device="cpu") for name, values in arrays.items()}


def _unchanged(result: Any) -> Any:
    """DataLoader would otherwise turn arrays into tensors, which it sends through shared memory."""
    return result


@contextmanager
def _main_hidden() -> Iterator[None]:
    """A spawned process first runs the user's script, which would train again unless it checks its `__name__`."""
    main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main


def _ignore_signals(_worker: int) -> None:
    """Ctrl-C and schedulers signal every process, but the run needs its workers to finish the step before it saves."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)


@cache
def _warn_of_pipes() -> None:
    log.warning(
        "/dev/shm is too small for the workers' batches, so they go through a pipe, which is slower. "
        "Enlarge it, as with `docker run --shm-size 16g`."
    )
