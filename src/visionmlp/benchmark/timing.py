"""Timing calls in turns, so that a change in the machine's speed meets all of them alike."""

import math
import time
from collections.abc import Callable, Sequence

import torch
from torch.nn import functional

from visionmlp.core.terminal import progress

Call = Callable[[], object]

TURN_SECONDS = 0.25
MATRIX_SIDES = {"cpu": 1024, "mps": 2048, "cuda": 8192}


def seconds_a_call(call: Call, repeats: int, device: torch.device) -> float:
    _wait_for(device)
    began = time.perf_counter()
    for _ in range(repeats):
        call()
    _wait_for(device)
    return (time.perf_counter() - began) / repeats


def time_in_turns(calls: Sequence[Call], rounds: int, device: torch.device) -> list[list[float]]:
    """For each call, its seconds in each round. Every call must have run once already."""
    repeats = [math.ceil(TURN_SECONDS / seconds_a_call(call, 1, device)) for call in calls]
    seconds: list[list[float]] = [[] for _ in calls]
    with progress("Timing", rounds * len(calls)) as report:
        for turn in range(rounds * len(calls)):
            # Each round starts one call later, so that none is always first.
            index = (turn + turn // len(calls)) % len(calls)
            if repeats[index] > 1:
                calls[index]()  # The last turn has filled the caches, and may have left threads spinning.
            seconds[index].append(seconds_a_call(calls[index], repeats[index], device))
            report(turn + 1)
    return seconds


def matrix_products(device: torch.device, dtype: torch.dtype) -> tuple[list[Call], int]:
    """Ways to take a product large enough to run at the machine's best rate, and its multiply-adds."""
    side = MATRIX_SIDES[device.type]
    left, right = torch.randn(2, side, side, device=device, dtype=dtype)
    calls: list[Call] = [lambda: left @ right]
    if device.type == "cpu":
        # That calls MKL. A convolution calls oneDNN, which has twice the rate on AMD processors with AVX-512.
        image, kernel = left[None, None].permute(0, 3, 1, 2), right[:, :, None, None]
        calls.append(lambda: functional.conv2d(image, kernel))
    for call in calls:
        call()
    return calls, side**3


def _wait_for(device: torch.device) -> None:
    """A GPU's calls return before their work is done."""
    if device.type != "cpu":
        torch.accelerator.synchronize(device)
