"""What a pretrained network needs in order to keep what it knows: a rate for each depth, and a head that goes first."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from timm.optim import param_groups_layer_decay, param_groups_weight_decay
from torch import nn

from visionmlp.config.recipe import Recipe
from visionmlp.core.distributed import Distributed
from visionmlp.speed.compat import has_fast_bf16

_BACKBONE_WARMUP = 0.2  # of the run
# A backward pass costs about twice the forward one.
PASSES_A_STEP = 3

Groups = list[dict[str, Any]]


def head_of(network: Any) -> nn.ModuleList:
    """A module of the user's own need not name its head, which is then its last linear layer."""
    if not hasattr(network, "get_classifier"):
        return nn.ModuleList([layer for layer in network.modules() if isinstance(layer, nn.Linear)][-1:])
    head = network.get_classifier()
    return nn.ModuleList(head if isinstance(head, tuple) else [head])


def groups_by_depth(network: Any, recipe: Recipe) -> Groups:
    """The optimiser's groups. Those of the backbone have a `depth_scale`, from which `set_phase` makes their rates."""
    head = head_of(network)
    in_head = set(head.parameters())
    without_decay = network.no_weight_decay() if hasattr(network, "no_weight_decay") else ()
    groups = []
    for group in param_groups_layer_decay(network, recipe.weight_decay, without_decay, layer_decay=recipe.layer_decay):
        group["params"] = [weight for weight in group["params"] if weight not in in_head]
        # timm counts the head as the top layer, and we count the last block.
        group["depth_scale"] = min(group["lr_scale"] / recipe.layer_decay, 1.0)
        if group["depth_scale"] < recipe.freeze_below:  # The backward pass then stops short of it.
            for weight in group["params"]:
                weight.requires_grad_(False)
        elif group["params"]:
            groups.append(group)
    if recipe.freeze_below:
        keep_frozen_statistics(network)
    for group in param_groups_weight_decay(head, recipe.weight_decay):
        groups.append(group | {"lr_scale": (recipe.head_lr or recipe.lr) / recipe.lr})
    return groups


def keep_frozen_statistics(network: Any) -> None:
    """A BatchNorm whose weights do not learn keeps its running statistics too."""
    for layer in network.modules():
        if getattr(layer, "track_running_stats", False) and layer.affine and not layer.weight.requires_grad:
            layer.eval()


def set_phase(groups: Groups, recipe: Recipe, done: float, distributed: Distributed) -> None:
    """The backbone waits for its head, whose first gradients would spoil its features, and then warms up."""
    warmed = min(max((done - recipe.frozen_fraction) / _BACKBONE_WARMUP, 0.0), 1.0)
    for group in groups:
        if "depth_scale" not in group:
            continue
        group["lr_scale"] = group["depth_scale"] * warmed
        # This saves the backward pass. Several processes exchange every gradient at every step, so they need it.
        if distributed.count == 1:
            for weight in group["params"]:
                weight.requires_grad_(done >= recipe.frozen_fraction)


def passes_until(recipe: Recipe, done: float, learning: float = 1.0) -> float:
    """The work up to that fraction of the run. A whole run of forward passes counts as 1.

    `learning` is the share of the network that the backward pass goes through.
    """
    return done + (PASSES_A_STEP - 1) * learning * max(done - recipe.frozen_fraction, 0)


def share_not_frozen(network: nn.Module, recipe: Recipe) -> float:
    """Of the weights. This freezes the others, so give it a copy."""
    if not (recipe.freeze_below and recipe.has_rates_by_depth):
        return 1.0
    learning = sum(weight.numel() for group in groups_by_depth(network, recipe) for weight in group["params"])
    return learning / sum(weight.numel() for weight in network.parameters())


def with_precision(recipe: Recipe, network: nn.Module, device: torch.device) -> Recipe:
    """For this machine alone, so it is never stored. bf16 would turn the compiled core off under our own models."""
    is_transformer = any("Attention" in type(layer).__name__ for layer in network.modules())
    if recipe.precision == "auto" and recipe.has_rates_by_depth and is_transformer and has_fast_bf16(device):
        return recipe.model_copy(update={"precision": "bf16"})
    return recipe


@contextmanager
def faster_attention(network: nn.Module, recipe: Recipe, device: torch.device) -> Iterator[None]:
    """On a CPU in bf16, the backward pass of PyTorch's fused attention is much slower than that of timm's plain one."""
    layers: list[Any] = []
    if device.type == "cpu" and recipe.precision == "bf16":
        layers = [layer for layer in network.modules() if getattr(layer, "fused_attn", False)]
    for layer in layers:
        layer.fused_attn = False
    try:
        yield
    finally:
        for layer in layers:
            layer.fused_attn = True
