"""timm's optimisers, each in the form that is fast on the device."""

from collections import defaultdict
from itertools import chain
from typing import Any, cast

import torch
from timm.optim import Muon, create_optimizer_v2, list_optimizers
from timm.optim.muon import get_adamuon_lr_scale, get_lr_scale, resolve_ns_coefficients, zeropower_via_newtonschulz
from torch import Tensor, nn
from torch.optim.adamw import adamw

from visionmlp.core.errors import UserError, did_you_mean
from visionmlp.speed import compat

# These need second derivatives or another package, or keep state that a checkpoint cannot hold.
_UNFIT_OPTIMIZERS = ["adahessian", "apex*", "bnb*", "fused*", "kron*", "*adafactorbv*"]
_FUSED_OPTIMIZERS = ("adam", "adamw")
_FUSING_DEVICES = ("cuda",)
# With one of these, Muon is left to timm.
_OTHER_MUON_OPTIONS = {"adjust_lr_fn", "conv_mode", "scale_eps"}

State = dict[str, Any]


def check_optimizer(name: str) -> None:
    known = cast(list[str], list_optimizers(exclude_filters=_UNFIT_OPTIMIZERS))
    if name not in known:
        raise UserError(
            f"The optimizer {name!r} is not supported.{did_you_mean(name, known)} Usual ones: adamw, muon, lamb, sgd."
        )


def create_optimizer(
    model: nn.Module | list[dict[str, Any]],
    name: str,
    lr: float,
    weight_decay: float,
    device: torch.device,
    **options: Any,
) -> torch.optim.Optimizer:
    """For a module, or its parameter groups. `options` go to timm's `create_optimizer_v2`."""
    if name in _FUSED_OPTIMIZERS and device.type in _FUSING_DEVICES:
        options.setdefault("fused", True)
    optimizer = create_optimizer_v2(model, name, lr, weight_decay, **options)
    is_muon_on_cpu = isinstance(optimizer, Muon) and device.type == "cpu" and not options.keys() & _OTHER_MUON_OPTIONS
    if is_muon_on_cpu and compat.suits_muon and compat.muon_coefficients:
        optimizer.register_step_pre_hook(_step_on_cpu)
    return optimizer


@torch.no_grad()
def _step_on_cpu(optimizer: torch.optim.Optimizer, *_: Any) -> None:
    """Take Muon's step, and clear the gradients so that timm's step does not take it again.

    timm orthogonalises in bfloat16, which most CPUs emulate at a fiftieth of their float32 speed, and has no option.
    The state is timm's own, so a run may move between a CPU and a GPU.
    """
    for group in optimizer.param_groups:
        by_shape: dict[tuple[int, ...], list[Tensor]] = defaultdict(list)
        others = []
        for weight in group["params"]:
            if weight.grad is None:
                continue
            if not group.get("use_fallback") and group.get("use_muon", compat.suits_muon(weight)):
                by_shape[tuple(sorted(weight.flatten(1).shape))].append(weight)
            elif not group["nesterov"] and weight.is_contiguous() and not weight.grad.is_sparse:
                others.append(weight)
        for weights in by_shape.values():
            _update_matrices(weights, [optimizer.state[weight] for weight in weights], group)
        _update_by_adamw(others, [optimizer.state[weight] for weight in others], group)
        for weight in chain(others, *by_shape.values()):
            weight.grad = None


def _update_matrices(weights: list[Any], states: list[State], group: dict[str, Any]) -> None:
    """Matrices of one shape are orthogonalised as one batch. For a small one, a call takes longer than its product."""
    is_adaptive, eps = group["algo"] == "adamuon", group["eps"]
    matrices = []
    for weight, state in zip(weights, states, strict=True):
        if not state:
            state.update(use_muon=True, momentum_buffer=torch.zeros_like(weight))
            if is_adaptive:
                state.update(step=torch.zeros(()), exp_avg_sq=torch.zeros_like(weight))
        momentum = state["momentum_buffer"].lerp_(weight.grad, 1 - group["momentum"])
        update = weight.grad.lerp(momentum, group["momentum"]) if group["nesterov"] else momentum
        matrices.append(update.flatten(1).t() if _is_tall(weight) else update.flatten(1))
    coefficients = resolve_ns_coefficients(group["ns_coefficients"], compat.muon_coefficients)
    stack = torch.stack(matrices)
    dtype = torch.bfloat16 if compat.has_fast_bf16(stack.device) else torch.float32
    orthogonal = zeropower_via_newtonschulz(stack, group["ns_steps"], coefficients, eps, group["safety_factor"], dtype)
    for weight, state, wide in zip(weights, states, orthogonal, strict=True):
        matrix = wide.t() if _is_tall(weight) else wide
        update, scale = matrix.reshape(weight.shape), get_lr_scale(matrix.shape)
        if is_adaptive:
            beta2 = group["betas"][1]
            state["step"] += 1
            state["exp_avg_sq"].mul_(beta2).addcmul_(update, update, value=1 - beta2)
            update = update / state["exp_avg_sq"].sqrt().add_(eps)
            update, scale = update / update.norm().add_(eps), get_adamuon_lr_scale(matrix.shape)[0]
        weight.mul_(1 - group["lr"] * group["weight_decay"]).add_(update, alpha=-group["lr"] * scale)


def _is_tall(weight: Tensor) -> bool:
    return len(weight) ** 2 > weight.numel()


def _update_by_adamw(weights: list[Any], states: list[State], group: dict[str, Any]) -> None:
    """Biases and norms, in one call. timm takes some ten operations for each."""
    for weight, state in zip(weights, states, strict=True):
        if not state:
            zeros = {name: torch.zeros_like(weight) for name in ("exp_avg", "exp_avg_sq")}
            state.update(use_muon=False, step=torch.zeros(()), **zeros)
    adamw(
        weights,
        [weight.grad for weight in weights],
        [state["exp_avg"] for state in states],
        [state["exp_avg_sq"] for state in states],
        [],
        [state["step"] for state in states],
        fused=True,
        amsgrad=False,
        maximize=False,
        beta1=group["betas"][0],
        beta2=group["betas"][1],
        lr=group["lr"] * group["fallback_lr_scale"],
        weight_decay=group["weight_decay"],
        eps=group["eps"],
    )
