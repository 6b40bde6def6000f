"""The memory that a call takes for tensors, by PyTorch's allocator. Weights and inputs do not count."""

import os
import warnings
from itertools import accumulate
from typing import Any, NamedTuple

import torch
from torch.profiler import ProfilerActivity, profile

from visionmlp.benchmark.timing import Call


class Allocated(NamedTuple):
    peak: int
    kept: int  # while the call's result is alive: for a loss, what its backward pass needs


def allocated_by(call: Call, device: torch.device) -> Allocated | None:
    """In bytes, or None on a device whose allocator keeps no peak."""
    if device.type == "cuda":
        return _on_cuda(call, device)
    return _on_cpu(call) if device.type == "cpu" else None


def _on_cuda(call: Call, device: torch.device) -> Allocated:
    torch.cuda.reset_peak_memory_stats(device)
    before = torch.cuda.memory_allocated(device)
    _result = call()
    return Allocated(torch.cuda.max_memory_allocated(device) - before, torch.cuda.memory_allocated(device) - before)


def _on_cpu(call: Call) -> Allocated:
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # Or the profiler announces every start and stop.
    recording: Any = profile(activities=[ProfilerActivity.CPU], profile_memory=True)
    with warnings.catch_warnings(action="ignore"), recording:
        _result = call()
    events = [event for event in recording.profiler.kineto_results.events() if event.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    in_use = list(accumulate((event.nbytes() for event in events), initial=0))
    return Allocated(max(in_use), in_use[-1])
