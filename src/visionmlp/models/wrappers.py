"""Modules around whole networks: an ensemble of them, and one that gives their features beside their logits."""

import threading
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn


class Ensemble(nn.Module):
    """The weighted sum of the members' logits.

    Args:
        orders: for each member, which of its outputs is the ensemble's first class, which its second, and so on.
    """

    def __init__(self, members: Sequence[nn.Module], weights: Sequence[float], orders: Sequence[Sequence[int]]) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)
        self.weights, self.orders = list(weights), [list(order) for order in orders]

    def forward(self, x: Tensor) -> Tensor:
        terms = []
        for member, weight, order in zip(self.members, self.weights, self.orders, strict=True):
            terms.append(weight * member(x)[:, order])
        return torch.stack(terms).sum(dim=0)


def _last_layer(network: nn.Module) -> nn.Module | None:
    modules: list[Any] = list(network.modules())
    # The network may lie inside a wrapper, as after `fuse`.
    owners = [module for module in modules if hasattr(module, "get_classifier")]
    if owners and isinstance(owners[0].get_classifier(), nn.Linear | nn.Conv2d):
        return owners[0].get_classifier()
    for module in reversed(modules):
        if isinstance(module, nn.Linear):
            return module
    return None


class WithFeatures(nn.Module):
    """Gives the network's logits, and its features (B, D). Those of an ensemble's members lie side by side."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network
        ensembles = [module for module in network.modules() if isinstance(module, Ensemble)]
        self.last_layers = list(map(_last_layer, ensembles[0].members if ensembles else [network]))

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        layers, thread = self.last_layers, threading.get_ident()
        taken: dict[nn.Module | None, Tensor] = {}

        def take(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
            if inputs and threading.get_ident() == thread:  # Another thread may be running the same network.
                taken[layer] = inputs[0]

        with ExitStack() as hooks:
            for layer in filter(None, layers):
                hooks.enter_context(layer.register_forward_pre_hook(take))
            logits = self.network(images)
        # A module of the user's own may never call its last layer, or call it on something other than images.
        if not all(layer in taken and taken[layer].shape[0] == logits.shape[0] for layer in layers):
            return logits, logits[:, :0]
        return logits, torch.cat([taken[layer].flatten(1) for layer in layers], dim=1)
