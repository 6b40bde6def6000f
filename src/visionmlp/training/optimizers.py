"""timm's optimisers, each in the form that is fast on the device."""

from typing import Any

import torch
from timm.optim import Muon, create_optimizer_v2
from timm.optim.muon import get_adamuon_lr_scale, get_lr_scale, resolve_ns_coefficients, zeropower_via_newtonschulz
from torch import Tensor, nn

from visionmlp.speed import compat

_FUSED_OPTIMIZERS = ("adam", "adamw")
_FUSING_DEVICES = ("cuda",)
# With one of these, Muon is left to timm.
_OTHER_MUON_OPTIONS = {"adjust_lr_fn", "conv_mode", "scale_eps"}


def create_optimizer(
    model: nn.Module, name: str, lr: float, weight_decay: float, device: torch.device, **options: Any
) -> torch.optim.Optimizer:
    """`options` go to timm's `create_optimizer_v2`."""
    if name in _FUSED_OPTIMIZERS and device.type in _FUSING_DEVICES:
        options.setdefault("fused", True)
    optimizer = create_optimizer_v2(model, name, lr, weight_decay, **options)
    is_muon_on_cpu = isinstance(optimizer, Muon) and device.type == "cpu" and not options.keys() & _OTHER_MUON_OPTIONS
    if is_muon_on_cpu and compat.suits_muon and compat.muon_coefficients:
        optimizer.register_step_pre_hook(_update_matrices)
    return optimizer


@torch.no_grad()
def _update_matrices(optimizer: torch.optim.Optimizer, *_: Any) -> None:
    """Take Muon's step in float32, and clear those gradients so that timm's step sees only the other weights.

    timm orthogonalises in bfloat16, which most CPUs emulate at a fiftieth of their float32 speed, and has no option.
    """
    for group in optimizer.param_groups:
        for weight in group["params"]:
            uses_muon = not group.get("use_fallback") and group.get("use_muon", compat.suits_muon(weight))
            if uses_muon and weight.grad is not None:
                _update_matrix(weight, weight.grad, optimizer.state[weight], group)
                weight.grad = None


def _update_matrix(weight: Tensor, grad: Tensor, state: dict[str, Any], group: dict[str, Any]) -> None:
    """The state is timm's own, so a run may move between a CPU and a GPU."""
    is_adaptive, eps = group["algo"] == "adamuon", group["eps"]
    if not state:
        state.update(use_muon=True, momentum_buffer=torch.zeros_like(weight))
        if is_adaptive:
            state.update(step=torch.zeros(()), exp_avg_sq=torch.zeros_like(weight))
    momentum = state["momentum_buffer"].lerp_(grad, 1 - group["momentum"])
    update = grad.lerp(momentum, group["momentum"]) if group["nesterov"] else momentum
    coefficients = resolve_ns_coefficients(group["ns_coefficients"], compat.muon_coefficients)
    matrix = zeropower_via_newtonschulz(
        update.flatten(1), group["ns_steps"], coefficients, eps, group["safety_factor"], torch.float32
    )
    update, scale = matrix.reshape(weight.shape), get_lr_scale(matrix.shape)
    if is_adaptive:
        beta2 = group["betas"][1]
        state["step"] += 1
        state["exp_avg_sq"].mul_(beta2).addcmul_(update, update, value=1 - beta2)
        update = update / state["exp_avg_sq"].sqrt().add_(eps)
        update, scale = update / update.norm().add_(eps), get_adamuon_lr_scale(matrix.shape)[0]
    weight.mul_(1 - group["lr"] * group["weight_decay"]).add_(update, alpha=-group["lr"] * scale)
