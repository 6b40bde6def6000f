"""Loading the compiled core, and calling it."""

import ctypes
import os
from contextlib import suppress
from ctypes import c_bool, c_float, c_long, c_void_p
from functools import cache
from pathlib import Path

import torch
from torch import Tensor

from visionmlp.speed import compat
from visionmlp.speed.kernels.building import INSTRUCTION_SETS, file_name

SWITCH = "VISIONMLP_CORE"
KERNELS = ("channel_mlp", "spc", "sparse_mlp", "axes", "patches")
_MOST_WEIGHTS = 14
_WIDEST_VECTOR = 16
_HUGE_PAGE = 2**21


class Call(ctypes.Structure):
    """`c/call.h` explains the fields."""

    _fields_ = (
        *((name, c_long) for name in ("images", "height", "width", "channels")),
        *((name, c_long) for name in ("out_height", "out_width", "outputs", "hidden")),
        *((name, c_long) for name in ("patch_side", "stride", "margin", "pool", "segment", "directions")),
        ("offsets", c_long * 2 * 9),
        ("eps", c_float * 3),
        ("is_packed", c_bool),
        ("uses_batch_statistics", c_bool),
        ("in_bf16", c_bool),
        ("threads", c_long),
        *((name, c_void_p) for name in ("openmp", "x", "base", "keep", "mean", "variance", "out")),
        ("saved", c_void_p * 2),
        ("saved_floats", c_long * 2),
        ("weights", c_void_p * _MOST_WEIGHTS),
        ("grad", c_void_p),
        ("grad_x", c_void_p),
        ("grad_weights", c_void_p * _MOST_WEIGHTS),
    )


class Library:
    def __init__(self, path: Path) -> None:
        self._functions = ctypes.CDLL(str(path))
        self._functions.pack_weight.argtypes = c_void_p, c_void_p, c_long, c_long
        self._functions.pack_weight.restype = None
        self._functions.prefer_huge_pages.argtypes = c_void_p, c_long
        self._functions.prefer_huge_pages.restype = None
        for kernel in KERNELS:
            for direction in ("forward", "backward"):
                getattr(self._functions, f"{kernel}_{direction}").restype = c_bool
        self._functions.has_bf16_products.restype = c_bool
        self.has_bf16_products: bool = self._functions.has_bf16_products()
        self._openmp = compat.openmp_parallel()

    def run(self, *calls: tuple[str, Call]) -> None:
        """Each is the name of a function, and what it is given."""
        threads = torch.get_num_threads()
        # A forked process inherits OpenMP's list of threads but not the threads, and would wait for them for ever.
        openmp = self._openmp if os.getpid() == _FIRST_PROCESS else None
        for name, call in calls:
            call.threads, call.openmp = threads, openmp
            if not getattr(self._functions, name)(ctypes.byref(call)):
                raise MemoryError("The compiled core could not allocate its buffers.")

    def empty(self, *shape: int) -> Tensor:
        """Memory for a kernel to write a map into."""
        tensor = torch.empty(shape, dtype=torch.float32, device="cpu")
        if tensor.nbytes >= _HUGE_PAGE:
            self._functions.prefer_huge_pages(tensor.data_ptr(), tensor.nbytes)
        return tensor

    def packed(self, weight: Tensor) -> Tensor:
        """A linear layer's weight in the order in which this library's products read it."""
        outputs, inputs = weight.shape
        weight = weight.contiguous()
        packed = weight.new_empty(inputs, outputs + -outputs % _WIDEST_VECTOR)
        self._functions.pack_weight(packed.data_ptr(), weight.data_ptr(), outputs, inputs)
        return packed


_FIRST_PROCESS = os.getpid()


def core() -> Library | None:
    """None if it was not built, or is turned off."""
    return None if is_turned_off() else _installed()


def is_turned_off() -> bool:
    return os.environ.get(SWITCH) == "0"


def instruction_set() -> str:
    """The widest vectors that PyTorch itself uses on this processor."""
    capability = torch.backends.cpu.get_cpu_capability().lower()
    return capability if capability in INSTRUCTION_SETS else "default"


@cache
def _installed() -> Library | None:
    """The widest that was built, of those that this processor runs."""
    names = list(INSTRUCTION_SETS)
    for name in reversed(names[: names.index(instruction_set()) + 1]):
        with suppress(OSError):
            return Library(Path(__file__).parent / file_name(name))
    return None
