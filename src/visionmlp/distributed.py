"""The device, and the processes that `torchrun` started. The only file that knows Accelerate."""

import atexit
import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import nn

from visionmlp.errors import UserError

T = TypeVar("T")


def pick_device(name: str = "auto") -> torch.device:
    """CUDA, else MPS, else the CPU; or the device named, if this machine has it."""
    counts = {"cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available()), "cpu": 1}
    if name == "auto":
        return torch.device(next(kind for kind, count in counts.items() if count))
    kind, _, index = name.partition(":")
    if kind not in counts or not (index or "0").isdecimal():
        raise UserError(f"Unknown device {name!r}. Use auto, cpu, mps, cuda or cuda:N.")
    if int(index or 0) >= counts[kind]:
        raise UserError(f"PyTorch finds no device {name} on this machine. Use --device auto or --device cpu.")
    return torch.device(name)


@dataclass(frozen=True)
class Processes:
    """This process among those that work together. Every process must make the same calls in the same order."""

    device: torch.device
    rank: int = 0
    count: int = 1
    _accelerator: Any = None

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    def gather(self, item: T) -> list[T]:
        """Every process's item, in order of rank."""
        if self.count == 1:
            return [item]
        from accelerate.utils import gather_object

        return gather_object([item])

    def on_first(self, action: Callable[[], T]) -> T:
        """Run `action` in the first process alone. All get its result, or its UserError, so that none waits in vain."""
        if self.count == 1:
            return action()
        from accelerate.utils import broadcast_object_list

        try:
            outcome: Any = action() if self.is_first else None
        except UserError as error:
            outcome = error
        (outcome,) = broadcast_object_list([outcome])
        if isinstance(outcome, UserError):
            raise outcome
        return outcome

    def add_up(self, values: Sequence[float]) -> list[float]:
        if self.count == 1:
            return list(values)
        return self._accelerator.reduce(torch.tensor(values, dtype=torch.float64, device=self.device), "sum").tolist()

    def replicate(self, model: nn.Module) -> nn.Module:
        """Wrap `model` so that its gradients are averaged over the processes."""
        return model if self.count == 1 else self._accelerator.prepare_model(model)

    def keeping_gradients_local(self, replica: nn.Module) -> AbstractContextManager[None]:
        return nullcontext() if self.count == 1 else self._accelerator.no_sync(replica)

    def share_buffers(self, model: nn.Module) -> None:
        """Give all the first process's BatchNorm statistics: each has just updated them from its own images."""
        if self.count > 1:
            for buffer in model.buffers():
                dist.broadcast(buffer, src=0)


def start_processes(device: str = "auto") -> Processes:
    chosen = pick_device(device)
    expected = int(os.environ.get("WORLD_SIZE", "1"))
    if expected == 1:
        return Processes(chosen)
    if chosen.index is not None:
        raise UserError(f"Each process takes its own GPU, so --device {device} cannot hold. Use CUDA_VISIBLE_DEVICES.")
    if chosen.type == "cuda" and int(os.environ.get("LOCAL_WORLD_SIZE", "1")) > torch.cuda.device_count():
        raise UserError(f"This machine has {torch.cuda.device_count()} GPUs: lower --nproc-per-node to that.")
    accelerator = _accelerator(cpu=chosen.type != "cuda")
    if accelerator.num_processes != expected:
        raise UserError(
            f"WORLD_SIZE is {expected}, but this process runs alone. Start it with torchrun, or unset that."
        )
    return Processes(accelerator.device, accelerator.process_index, expected, accelerator)


@cache
def _accelerator(cpu: bool) -> Any:
    from accelerate import Accelerator

    accelerator = Accelerator(cpu=cpu, mixed_precision="no")
    atexit.register(accelerator.state.destroy_process_group)
    return accelerator
