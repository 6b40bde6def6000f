"""What `--compile` does to a step: blocks that share their compiled kernels, and the whole step as a CUDA graph.

A GPU finishes our small operations faster than Python can send them. A graph records a step's kernels with the
addresses of their tensors, and sends them all again in one call. So all that changes between steps must lie in fixed
buffers. Other devices run the step on the same buffers, and have no graph.
"""

import warnings
import weakref
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from timm.layers import DropPath
from torch import Tensor, nn

from visionmlp.models.pyramid import Stage
from visionmlp.speed import compat
from visionmlp.training.augment import to_device

# The first step compiles and makes the optimiser's state. The second is like all later ones, and is watched.
_ORDINARY_STEPS = 2
# All blocks are one function to PyTorch, which has a variant for each stage and shape of batch, and stops at eight.
_MOST_VARIANTS = 64
_WAITED = "called a synchronizing CUDA operation"

Step = Callable[[Tensor, Tensor, Tensor], Tensor]  # from the images, the targets and the learning rates to the loss


def compile_passes(replica: nn.Module) -> tuple[Callable[..., Tensor], Callable[[], AbstractContextManager[None]]]:
    """What to call in place of `replica`, and the context for that call and its backward pass.

    Our networks are compiled block by block, and any other whole. The blocks change only inside the context, so that
    validation and copies run them as they are written.
    """
    # PyTorch would count this process's earlier runs among a function's variants.
    torch.compiler.reset()
    blocks = []
    for stage in replica.modules():
        if isinstance(stage, Stage):
            blocks += [block for block in stage.blocks.children() if "forward" not in vars(block)]
    # Micro-batches have only a few shapes, and kernels for one shape are faster.
    if not blocks:
        return torch.compile(replica, dynamic=False), nullcontext
    drops = [layer for block in blocks for layer in block.children() if type(layer) is DropPath and layer.scale_by_keep]
    keeps: dict[nn.Module, Tensor] = {}
    if any(drop.drop_prob for drop in drops):
        device = next(replica.parameters()).device
        keeps = {drop: torch.full((), 1 - drop.drop_prob, device=device) for drop in drops}
    return replica, partial(_running_compiled, torch.compile(_forward, dynamic=False), blocks, keeps)


def _forward(block: nn.Module, x: Tensor) -> Tensor:
    return type(block).forward(block, x)


class _DropPathByTensor(DropPath):
    """Each block has its own rate of stochastic depth. As a number, that would be compiled into its kernels."""

    keep: Tensor

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return x
        is_kept = torch.rand(len(x), *[1] * (x.ndim - 1), device=x.device) < self.keep
        return x * (is_kept / self.keep).to(x.dtype)


@contextmanager
def _running_compiled(compiled: Any, blocks: list[nn.Module], keeps: dict[nn.Module, Tensor]) -> Iterator[None]:
    for block in blocks:
        vars(block)["forward"] = partial(compiled, block)
    for drop, keep in keeps.items():
        drop.__class__, drop.keep = _DropPathByTensor, keep
    try:
        with compat.compiling_up_to(_MOST_VARIANTS):
            yield
    finally:
        for block in blocks:
            del block.forward
        for drop in keeps:
            drop.__class__ = DropPath
            del drop.keep


class NotCaptured(Exception):
    """The step was not taken, since a capture runs nothing."""


@dataclass
class _Buffers:
    images: Tensor
    targets: Tensor
    rates: Tensor
    loss: Tensor
    steps: int = 0


class StepGraphs:
    """Takes steps on fixed buffers, with a graph for each shape of batch. Each call is exactly one step."""

    def __init__(self, device: torch.device) -> None:
        self.recorder = CudaRecorder(device) if device.type == "cuda" else Recorder()
        self.waits = False  # whether a step has made the host wait for the device, which a graph cannot do
        self._buffers: dict[Hashable, _Buffers] = {}
        self._replays: dict[Hashable, Callable[[], None]] = {}

    def run(self, step: Step, images: Tensor, targets: Tensor, rates: list[float], phase: Hashable) -> Tensor:
        """`step` must do the same operations whenever its images have the same shape in the same `phase`."""
        key, device = (images.shape, phase), images.device
        if key not in self._buffers:
            numbers = torch.empty(len(rates), device=device), torch.empty((), device=device)
            self._buffers[key] = _Buffers(torch.empty_like(images), torch.empty_like(targets), *numbers)
        buffers = self._buffers[key]
        buffers.images.copy_(images)
        buffers.targets.copy_(targets)
        buffers.rates.copy_(to_device(torch.tensor(rates), device))
        buffers.steps += 1

        def work() -> None:
            buffers.loss.copy_(step(buffers.images, buffers.targets, buffers.rates))

        if buffers.steps > _ORDINARY_STEPS:
            if key not in self._replays:
                try:
                    self._replays[key] = self.recorder.capture(work)
                except RuntimeError as error:
                    raise NotCaptured(str(error).partition("\n")[0]) from error
            self._replays[key]()
        else:
            # Graphs hold on to the memory of a step's activations, and there may be no room for them twice.
            self._replays.clear()
            if buffers.steps < _ORDINARY_STEPS:
                self.recorder.run(work)
            else:
                self.waits = self.recorder.waits_in(work)
        return buffers.loss.clone()


class Recorder:
    """For a device that has no graphs."""

    def run(self, work: Callable[[], None]) -> None:
        work()

    def waits_in(self, work: Callable[[], None]) -> bool:
        """Run `work`, and tell whether the host waited for the device."""
        work()
        return False

    def capture(self, work: Callable[[], None]) -> Callable[[], None]:
        """A function that does what `work` does. Nothing is done yet."""
        return work


class CudaRecorder(Recorder):
    def __init__(self, device: torch.device) -> None:
        self.device, self.stream = device, torch.cuda.Stream(device)
        self._graphs: weakref.WeakSet[Any] = weakref.WeakSet()

    def run(self, work: Callable[[], None]) -> None:
        """On the stream of the capture, so that libraries set themselves up for it beforehand."""
        usual = torch.cuda.current_stream(self.device)
        self.stream.wait_stream(usual)
        with torch.cuda.stream(self.stream):
            work()
        usual.wait_stream(self.stream)

    def waits_in(self, work: Callable[[], None]) -> bool:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            mode = torch.cuda.get_sync_debug_mode()
            torch.cuda.set_sync_debug_mode("warn")
            try:
                self.run(work)
            finally:
                torch.cuda.set_sync_debug_mode(mode)
        return any(_WAITED in str(warning.message) for warning in caught)

    def capture(self, work: Callable[[], None]) -> Callable[[], None]:
        # No tensor of a graph outlives its step, so the graphs can share their memory in any order.
        pool = next((graph.pool() for graph in self._graphs), None)
        graph = torch.cuda.CUDAGraph()
        # By default, the thread that pins the workers' batches would break the capture.
        with torch.cuda.device(self.device), torch.cuda.graph(graph, pool, self.stream, "thread_local"):
            work()
        self._graphs.add(graph)
        return graph.replay
