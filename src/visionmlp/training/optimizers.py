"""timm's optimisers, each in the form that is fast on the device."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

import torch
from timm.optim import Muon, create_optimizer_v2, list_optimizers
from timm.optim.muon import get_adamuon_lr_scale, get_lr_scale, resolve_ns_coefficients, zeropower_via_newtonschulz
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.adamw import adamw

from visionmlp.core.errors import UserError, did_you_mean
from visionmlp.speed import compat

# These need second derivatives or another package, or keep state that a checkpoint cannot hold.
_UNFIT_OPTIMIZERS = ["adahessian", "apex*", "bnb*", "fused*", "kron*", "*adafactorbv*"]
# On a CPU, a smaller product in bfloat16 takes longer to start than it saves.
_LEAST_SIDE_FOR_BF16 = 80
_FUSED_OPTIMIZERS = ("adam", "adamw")
_FUSING_DEVICES = ("cuda", "cpu")
_suits_muon, _PRESETS = compat.muon_rules()

Group = dict[str, Any]


def check_optimizer(name: str) -> None:
    known = cast(list[str], list_optimizers(exclude_filters=_UNFIT_OPTIMIZERS))
    if name not in known:
        raise UserError(
            f"The optimizer {name!r} is not supported.{did_you_mean(name, known)} Usual ones: adamw, muon, lamb, sgd."
        )


def create_optimizer(
    model: nn.Module | list[Group], name: str, lr: float, weight_decay: float, device: torch.device
) -> Optimizer:
    """For a module, or its parameter groups."""
    groups: list[Group] = [{"params": model.parameters()}] if isinstance(model, nn.Module) else model
    # A fused kernel takes values in the order of their memory, and a checkpoint's are contiguous.
    are_contiguous = all(weight.is_contiguous() for group in groups for weight in group["params"])
    options: dict[str, Any] = {}
    if name in _FUSED_OPTIMIZERS and device.type in _FUSING_DEVICES and are_contiguous:
        options["fused"] = True
    optimizer = create_optimizer_v2(model, name, lr, weight_decay, **options)
    if isinstance(optimizer, Muon) and all(compat.muon_rules()):
        return BatchedMuon(optimizer.param_groups, **optimizer.defaults)
    return optimizer


def is_capturable(optimizer: Optimizer) -> bool:
    """Whether its step keeps every number that changes on the device, as a CUDA graph needs."""
    return isinstance(optimizer, BatchedMuon) or bool(optimizer.defaults.get("fused"))


@contextmanager
def rates_on_device(optimizer: Optimizer, rates: Tensor) -> Iterator[None]:
    """A rate for each group of a capturable optimiser. The groups get their numbers back, which checkpoints store."""
    before = [{"lr": group["lr"], "capturable": group["capturable"]} for group in optimizer.param_groups]
    for group, rate in zip(optimizer.param_groups, rates, strict=True):
        group["lr"] = rate
        # PyTorch refuses a capture without this flag, and warns of the flag without a capture.
        group["capturable"] = rate.is_cuda and torch.cuda.is_current_stream_capturing()
    try:
        yield
    finally:
        for group, settings in zip(optimizer.param_groups, before, strict=True):
            group.update(settings)


class BatchedMuon(Muon):
    """timm's Muon with its own state, in a number of operations that does not grow with a network's depth.

    timm takes some forty for each weight, and a GPU waits for them. It also orthogonalises in bfloat16 everywhere,
    which many CPUs emulate at a fiftieth of their float32 speed.

    Matrices of one size go as one batch, whatever their groups. So the groups may differ only in their rate, which
    may be a tensor, and their weight decay.
    """

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for weight, own in self.state.items():
            if "step" in own:  # PyTorch loads the counts into the host's memory.
                own["step"] = own["step"].to(weight.device)

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]  # It takes no closure.
        # A matrix and its transpose have one size, but two shapes.
        by_size: dict[tuple[int, ...], dict[torch.Size, list[Tensor]]] = defaultdict(lambda: defaultdict(list))
        rates: dict[Tensor, Tensor] = {}
        for group in self.param_groups:
            matrices, others = self._sorted(group)
            if others:
                self._update_by_adamw(others, group)
            if not matrices:
                continue
            rate = group["lr"]
            torch._foreach_mul_(matrices, 1 - rate * group["weight_decay"])
            if not isinstance(rate, Tensor):
                rate = torch.full((), rate, device=matrices[0].device)
            for weight in matrices:
                rates[weight] = rate
                rows = len(weight)
                by_size[tuple(sorted([rows, weight.numel() // rows]))][weight.shape].append(weight)
        for by_shape in by_size.values():
            self._update_matrices(list(by_shape.values()), rates)

    def _sorted(self, group: Group) -> tuple[list[Tensor], list[Tensor]]:
        """Those of the group's weights that have a gradient: the matrices, and the others. Each has its state."""
        matrices: list[Tensor] = []
        others: list[Tensor] = []
        for weight in group["params"]:
            if weight.grad is None:
                continue
            state = self.state[weight]
            if not state:
                state.update(_first_state(weight, group))
            (matrices if state["use_muon"] else others).append(weight)
        return matrices, others

    def _update_matrices(self, shapes: list[list[Tensor]], rates: dict[Tensor, Tensor]) -> None:
        settings = self.param_groups[0]
        stacks = []
        for weights in shapes:
            momenta, gradients = self._states(weights, "momentum_buffer"), _gradients(weights)
            torch._foreach_lerp_(momenta, gradients, 1 - settings["momentum"])
            if settings["nesterov"]:
                momenta = list(torch._foreach_lerp(gradients, momenta, settings["momentum"]))
            stack = torch.stack(momenta).flatten(2)
            stacks.append(stack.mT if _is_tall(weights[0]) else stack)

        coefficients = resolve_ns_coefficients(settings["ns_coefficients"], _PRESETS)
        is_small = stack.is_cpu and min(stack.shape[1:]) < _LEAST_SIDE_FOR_BF16
        dtype = torch.bfloat16 if compat.has_fast_bf16(stack.device) and not is_small else torch.float32
        orthogonal = zeropower_via_newtonschulz(
            torch.cat(stacks), settings["ns_steps"], coefficients, settings["eps"], settings["safety_factor"], dtype
        )

        for weights, wide in zip(shapes, orthogonal.split(list(map(len, shapes))), strict=True):
            updates = wide.mT.contiguous() if _is_tall(weights[0]) else wide
            scale = get_lr_scale(wide.shape[1:])
            if settings["algo"] == "adamuon":
                updates, scale = self._adapted(weights, updates, settings), get_adamuon_lr_scale(wide.shape[1:])[0]
            updates = updates * torch.stack([rates[weight] for weight in weights]).view(-1, 1, 1)
            torch._foreach_add_(weights, updates.view(-1, *weights[0].shape).unbind(), alpha=-scale)

    def _adapted(self, weights: list[Tensor], updates: Tensor, settings: Group) -> Tensor:
        """AdaMuon divides each update by the root of its running square, and then gives it a norm of 1."""
        squares, updates = self._states(weights, "exp_avg_sq"), updates.to(weights[0].dtype)
        torch._foreach_add_(self._states(weights, "step"), 1)
        torch._foreach_lerp_(squares, updates.square().view(-1, *weights[0].shape).unbind(), 1 - settings["betas"][1])
        updates = updates / torch.stack(squares).flatten(2).sqrt_().add_(settings["eps"])
        return updates / updates.norm(dim=(1, 2), keepdim=True).add_(settings["eps"])

    def _update_by_adamw(self, weights: list[Tensor], group: Group) -> None:
        """Biases and norms, by PyTorch's fused kernel."""
        values = [weight.contiguous() for weight in weights]
        gradients = [gradient.contiguous() for gradient in _gradients(weights)]
        averages, (beta1, beta2) = self._states(weights, "exp_avg"), group["betas"]
        if group["nesterov"]:
            # NAdamW takes the gradient into the average a second time, and does not keep that. So the kernel does
            # it, to a copy.
            kept, averages = averages, list(torch._foreach_lerp(averages, gradients, 1 - beta1))
            torch._foreach_copy_(kept, averages)
        adamw(
            values,
            gradients,
            averages,
            self._states(weights, "exp_avg_sq"),
            [],
            self._states(weights, "step"),
            fused=True,
            amsgrad=False,
            maximize=False,
            beta1=beta1,
            beta2=beta2,
            lr=group["lr"] * group["fallback_lr_scale"],
            weight_decay=group["weight_decay"],
            eps=group["eps"],
        )
        for weight, value in zip(weights, values, strict=True):
            if value is not weight:
                weight.copy_(value)

    def _states(self, weights: list[Tensor], name: str) -> list[Tensor]:
        return [self.state[weight][name] for weight in weights]


def _first_state(weight: Tensor, group: Group) -> dict[str, Any]:
    use_muon = not group.get("use_fallback") and _suits_muon(weight)
    state = {"use_muon": use_muon, "momentum_buffer" if use_muon else "exp_avg": weight.new_zeros(weight.shape)}
    if not use_muon or group["algo"] == "adamuon":
        state.update(step=torch.zeros((), device=weight.device), exp_avg_sq=weight.new_zeros(weight.shape))
    return state


def _gradients(weights: list[Any]) -> list[Tensor]:
    return [weight.grad for weight in weights]


def _is_tall(weight: Tensor) -> bool:
    return len(weight) ** 2 > weight.numel()
