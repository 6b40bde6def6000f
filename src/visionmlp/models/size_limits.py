"""Limits on the network that arguments describe, so that a slip or a stranger's config.json cannot fill the memory."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from visionmlp.core.errors import UserError

MAX_BLOCKS = 1000
MAX_VALUES = 2_000_000_000
_MAX_TENSORS = 50_000
_MAX_NUMBER = 1_000_000

# How we and timm name the arguments that count blocks.
_COUNTS_BLOCKS = re.compile(r"depth|layers|blocks|repeats|levels|stages")
# With these alone, a model is as large as its name says.
_USUAL_ARGUMENTS = {"img_size", "in_chans", "num_classes", "drop_rate", "drop_path_rate", "small_images"}
_ALLOCATORS = (torch.empty, torch.zeros, torch.ones, torch.full, torch.rand, torch.randn)
# What first weights are drawn with. On the meta device they change nothing, but take most of a second to import.
_FILLERS = {"normal_", "trunc_normal_", "kaiming_normal_", "erfinv_", "mul_", "div_", "add_", "clamp_"}


class _TooLargeError(Exception):
    """No ValueError, which the code that builds a model would take for a bad argument."""


class _Budget(TorchFunctionMode):
    """Counts each new tensor before it is allocated."""

    def __init__(self, values: int, tensors: int) -> None:
        super().__init__()
        self.values_left, self.tensors_left = values, tensors

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in _ALLOCATORS:
            shape = args[0] if args and isinstance(args[0], list | tuple) else kwargs.get("size", args)
            self.values_left -= math.prod(map(int, shape))
            self.tensors_left -= 1
            if self.values_left < 0 or self.tensors_left < 0:
                raise _TooLargeError
        if getattr(func, "__name__", None) in _FILLERS:
            tensor = args[0] if args else kwargs["tensor"]
            if tensor.is_meta:
                return tensor
        return func(*args, **kwargs)


@contextmanager
def allocating_at_most(values: int, tensors: int, refusal: str) -> Iterator[None]:
    budget = _Budget(values, tensors)
    try:
        with budget:
            yield
    except _TooLargeError:
        if budget.values_left >= 0 and budget.tensors_left >= 0:  # It is an outer block's budget that is spent.
            raise
        raise UserError(refusal) from None


def check_numbers(arguments: Mapping[str, Any]) -> None:
    """Constructors loop over these numbers before they ask for a tensor, where no budget would stop them."""
    for name, value in arguments.items():
        if _COUNTS_BLOCKS.search(name) and _total(value) > MAX_BLOCKS:
            raise UserError(f"{name} asks for {_total(value):,} blocks, and the limit is {MAX_BLOCKS:,}.")
        if name != "num_classes" and _total(value) > _MAX_NUMBER:
            raise UserError(f"{name} comes to {_total(value):,}, and the limit is {_MAX_NUMBER:,}. Give a smaller one.")


def check_size(name: str, arguments: Mapping[str, Any], build: Callable[[], object]) -> None:
    """Build the model without memory first, if the arguments change its architecture."""
    if arguments.keys() <= _USUAL_ARGUMENTS or torch.empty(0).is_meta:
        return
    refusal = (
        f"{name} does not fit in memory with these arguments: the limit is {MAX_VALUES:,} parameters in "
        f"{_MAX_TENSORS:,} tensors. Make it or its images smaller."
    )
    # Other faults are left to the real build: a user's mixer, or one of timm's models, may need memory to be built.
    with allocating_at_most(MAX_VALUES, _MAX_TENSORS, refusal), suppress(UserError, RuntimeError), torch.device("meta"):
        build()


def _total(value: Any) -> int:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return sum(map(_total, value))
    is_number = isinstance(value, int) or (isinstance(value, float) and math.isfinite(value))
    return abs(int(value)) if is_number else 0
