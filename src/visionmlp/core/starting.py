"""Starting and ending the `visionmlp` command quickly. A program that calls our functions is left as it is.

PyTorch and timm make a million objects that live to the end. The garbage collector would walk them again and again
as they are imported, and once more at exit. timm also imports PyTorch's compiler, which a prediction never uses.
"""

import atexit
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType
from typing import Any

_COMPILERS_TOOLS = "torch._dynamo.utils"
_owns_process = False


def own_the_process() -> None:
    """Python still ends as usual, with its threads, exit handlers and flushes, but collects nothing on the way."""
    global _owns_process
    _owns_process = True
    atexit.register(gc.freeze)


@contextmanager
def importing() -> Iterator[None]:
    """For a block that does nothing but import."""
    if not (_owns_process and gc.isenabled()):
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        # This counts every object as old without a look at it. Garbage among them is still found later.
        gc.freeze()
        gc.unfreeze()
        gc.enable()


def import_timm_without_compiler() -> None:
    """timm and torchvision each take one function from the compiler. They get forms that import it when called."""
    if not _owns_process:
        return
    import torch

    disable_later = getattr(torch, "_disable_dynamo", None)
    if disable_later is None or _COMPILERS_TOOLS in sys.modules:
        return
    disable, sys.modules[_COMPILERS_TOOLS] = torch.compiler.disable, _OnDemand(_COMPILERS_TOOLS)
    torch.compiler.disable = disable_later
    stand_in = vars(torch)["_dynamo"] = _OnDemand("torch._dynamo")
    try:
        import_module("timm")
    finally:
        torch.compiler.disable = disable
        _withdraw_stand_in()
        if vars(torch).get("_dynamo") is stand_in:
            del vars(torch)["_dynamo"]


class _OnDemand(ModuleType):
    """Stands in for the compiler, or for its module of tools."""

    def disallow_in_graph(self, operator: Any) -> Any:
        """timm imports PyTorch's packed attention, which calls this. The mark only matters if that is compiled."""
        return operator

    def is_compile_supported(self, *arguments: Any) -> bool:
        return self.__getattr__("is_compile_supported")(*arguments)

    def __getattr__(self, name: str) -> Any:
        """If another release wants more of the compiler, it gets the real module, and only the time is lost."""
        if name.startswith("__"):
            raise AttributeError(name)
        _withdraw_stand_in()
        return getattr(import_module(self.__name__), name)


def _withdraw_stand_in() -> None:
    if isinstance(sys.modules.get(_COMPILERS_TOOLS), _OnDemand):
        del sys.modules[_COMPILERS_TOOLS]
