"""Every private name of PyTorch and timm that this package uses.

A new version may drop any of them. Each then has a slower way round, with the same results but for rounding.
"""

import ctypes
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from pkgutil import resolve_name
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

Function = TypeVar("Function")


def _find(name: str) -> Any:
    """The object `module:attribute`, or None."""
    try:
        return resolve_name(name)
    except (ImportError, AttributeError):
        return None


_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
COMPILED_CALL = ("_compiled_call_impl",)  # what `module.compile()` leaves on a module
_global_hooks = [_find(f"torch.nn.modules.module:_global{name}") for name in _HOOKS]
_are_transforms_active = _find("torch:_C._are_functorch_transforms_active")
_is_legacy_batched = _find("torch:_C._functorch.is_legacy_batchedtensor")
_dispatch_modes = _find("torch:_C._len_torch_dispatch_stack")
_torch_library = _find("torch:_C.__file__")

# Earlier versions of `torch.compile` cannot list a module's attributes, so they cannot tell that it is unchanged.
COMPILER_LISTS_ATTRIBUTES = torch.__version__ >= "2.12"


def muon_rules() -> tuple[Any, Any]:
    """Which weights Muon orthogonalises, and its presets. Without them, timm's own step is taken, weight by weight."""
    return _find("timm.optim.muon:_is_suitable_for_muon"), _find("timm.optim.muon:_COEFFICIENTS")


def assume_constant_result(function: Function) -> Function:
    """As in `torch.compiler`, whose own form takes most of a second to import the compiler."""
    vars(function)["_dynamo_marked_constant"] = True
    return function


def has_hooks(module: nn.Module) -> bool:
    """Whether a hook sees the calls of `module`. True if that cannot be known."""
    for name, global_hooks in zip(_HOOKS, _global_hooks, strict=True):
        if global_hooks is None or global_hooks or getattr(module, name, True):
            return True
    return False


def own_parts(module: nn.Module) -> tuple[dict[str, Any], ...]:
    """Its parameters, buffers and children. This is asked at every forward pass, and the public way is much slower."""
    if hasattr(module, "_parameters") and hasattr(module, "_buffers") and hasattr(module, "_modules"):
        return module._parameters, module._buffers, module._modules
    parts = module.named_parameters(recurse=False), module.named_buffers(recurse=False), module.named_children()
    return tuple(map(dict, parts))


def is_transformed() -> bool:
    """Whether `torch.func` or forward-mode differentiation is at work. True if that cannot be known."""
    if _are_transforms_active is None or _are_transforms_active():
        return True
    return getattr(forward_ad, "_current_level", 0) >= 0


def is_intercepted() -> bool:
    """Whether a dispatch mode, such as a FLOP counter, watches the operations. True if that cannot be known."""
    return _dispatch_modes is None or _dispatch_modes() > 0


def openmp_parallel() -> int | None:
    """The address of the function that runs work on PyTorch's OpenMP threads, or None."""
    if not _torch_library:
        return None
    function = getattr(ctypes.CDLL(_torch_library), "GOMP_parallel", None)
    if function is None:
        return None
    return ctypes.cast(function, ctypes.c_void_p).value


def is_batched(gradient: Tensor) -> bool:
    """Whether this is a batch of gradients, as from `is_grads_batched=True`. True if that cannot be known."""
    return is_transformed() or _is_legacy_batched is None or _is_legacy_batched(gradient)


def efficientnet_block(name: str) -> type[nn.Module] | None:
    return _find(f"timm.models._efficientnet_blocks:{name}")


def is_compile_error(error: BaseException) -> bool:
    """Whether `torch.compile` raised `error`. False if that cannot be known, so that the error is shown as it is."""
    compile_error = _find("torch._dynamo.exc:TorchDynamoException")
    return compile_error is not None and isinstance(error, compile_error)


def compiling_up_to(variants: int) -> AbstractContextManager[None]:
    """Raise the number of times that `torch.compile` compiles one function, before it runs that uncompiled."""
    settings = _find("torch._dynamo:config")
    if not hasattr(settings, "recompile_limit"):
        return nullcontext()
    return settings.patch(recompile_limit=max(variants, settings.recompile_limit))


@cache
def faster_linear() -> Any:
    """oneDNN's linear layer, on an AMD processor with AVX-512. MKL, which PyTorch calls, has half its rate there."""
    features: dict[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()
    if features.get("avx512_f") and features.get("cpu_name", "").startswith("AMD"):
        return _find("torch:ops.mkldnn._linear_pointwise")
    return None


def has_fast_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    # Other processors emulate it slowly. Earlier releases of PyTorch do not tell which this is.
    features: dict[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()
    return device.type == "cpu" and bool(features.get("avx512_bf16") or features.get("amx_bf16"))
