"""When a group of modules may be replaced by one function of their weights."""

from collections.abc import Container, Mapping

import torch
from torch import Tensor, nn
from torch.nn.modules import module as every_module

# On MPS, batch normalisation returns other statistics.
_DEVICES = ("cpu", "cuda", "meta")
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


def can_recompute(x: Tensor, parent: nn.Module, kinds: Mapping[str, type], unbiased: Container[str] = ()) -> bool:
    """Whether this is a plain training pass, and the modules that `kinds` names are as we built them.

    `unbiased` names the layers that we built without a bias.
    """
    if not _is_eager_training(x):
        return False
    found = dict(parent.named_modules())
    if type(parent) is nn.Sequential and list(found) != list(kinds):
        return False
    return all(
        type(module := found.get(name)) is kind
        and (getattr(module, "bias", ...) is None) == (name in unbiased)
        and _is_untouched(found[name], x)
        for name, kind in kinds.items()
    )


def is_transformed() -> bool:
    """Under `torch.func` or forward-mode differentiation."""
    return torch._C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0


def _is_eager_training(x: Tensor) -> bool:
    # A compiler chooses what to recompute by itself. Under FX, x is a proxy.
    if torch.compiler.is_compiling() or torch.jit.is_tracing() or type(x) is not Tensor:
        return False
    if not torch.is_grad_enabled() or is_transformed():
        return False
    has_global_hooks = any(getattr(every_module, f"_global{hooks}") for hooks in _HOOKS)
    return not has_global_hooks and x.device.type in _DEVICES and x.ndim == 4 and x.numel() > x.shape[-1]


def _is_untouched(module: nn.Module, x: Tensor) -> bool:
    if not module.training or "forward" in vars(module) or any(getattr(module, hooks) for hooks in _HOOKS):
        return False
    if isinstance(module, nn.BatchNorm2d) and (module.momentum is None or not module.track_running_stats):
        return False
    if isinstance(module, nn.GELU) and module.approximate != "none":
        return False
    # Autograd skips the products for a frozen weight, and keeps nothing for them.
    return all(
        type(weight) in (nn.Parameter, Tensor)
        and weight.requires_grad
        and weight.dtype in (torch.float32, torch.float64)
        and weight.device == x.device
        for weight in module.parameters(recurse=False)
    )
