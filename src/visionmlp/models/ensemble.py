"""Networks that take the same input, as one network."""

from collections.abc import Sequence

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
