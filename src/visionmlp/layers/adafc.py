"""AdaFC, MedMLP's fully connected layer for lines of any length (Zhou et al., MICCAI 2024).

That the weights are generated from a basis, group by group, is the paper's. The blending rule, the scale and the
biases are reconstructed: docs/models.md says from what.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from visionmlp.core.errors import UserError


class AdaFC(nn.Module):
    """A linear layer between a line of L positions, `segment` values each, and `hidden` values, for any L.

    The basis holds G = `groups` matrices of `segment` × `hidden`. Position i lies among them at

        u = clamp((i + ½)·G/L − ½, 0, G − 1)

    and its weights blend them in proportion to max(0, 1 − |u − g|/r), with r = (bases/2)·max(1, G/L).
    With one basis it takes the nearest group, the lower on a tie.

    By default the layer maps (..., L·segment), position-major, to (..., hidden), and scales the weights by G/L so that
    the result does not grow with L. With `decode=True` it maps (..., hidden) to (..., length·segment), where
    `length` is given with the input, and its bias is blended like its weights.
    """

    def __init__(self, groups: int, segment: int, hidden: int, *, bases: int = 2, decode: bool = False) -> None:
        super().__init__()
        if min(groups, segment, hidden, bases) < 1:
            raise UserError("AdaFC's groups, segment, hidden and bases must each be 1 or more.")
        self.groups, self.segment, self.hidden, self.bases, self.decode = groups, segment, hidden, bases, decode
        # The groups are stacked into one matrix and one vector, so that optimisers treat them as a linear layer's.
        self.basis = nn.Parameter(torch.empty(groups * segment, hidden))
        self.bias = nn.Parameter(torch.empty(groups * segment if decode else hidden))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.normal_(self.basis, std=0.02 if self.decode else (self.groups * self.segment) ** -0.5)
        nn.init.zeros_(self.bias)

    def generate(self, length: int) -> tuple[Tensor, Tensor]:
        """The weight and bias for lines of `length` positions, as `torch.nn.functional.linear` takes them."""
        weight = blend_groups(self.basis, self.groups, length, self.bases)
        if self.decode:
            return weight, blend_groups(self.bias, self.groups, length, self.bases)
        return weight.t() * (self.groups / length), self.bias

    def forward(self, x: Tensor, length: int | None = None) -> Tensor:
        if length is None:
            if self.decode:
                raise UserError("An AdaFC with decode=True needs the length of the line: call it as layer(x, length).")
            length = x.shape[-1] // self.segment
        return functional.linear(x, *self.generate(length))

    def extra_repr(self) -> str:
        return f"{self.groups}, {self.segment}, {self.hidden}, bases={self.bases}, decode={self.decode}"


def blend_groups(values: Tensor, groups: int, length: int, bases: int) -> Tensor:
    """Turn `groups` runs of rows into `length` runs: (groups·segment, ...) to (length·segment, ...)."""
    if length == groups and bases <= 2:
        return values
    by_group = values.reshape(groups, -1)
    twice_centres = 2 * torch.arange(length, device=values.device) + 1
    if bases == 1:
        # In whole numbers, so that rounding cannot break a tie.
        blended = by_group[(twice_centres * groups - 1) // (2 * length)]
    else:
        dtype = torch.promote_types(values.dtype, torch.float32)
        places = (twice_centres.to(dtype) * groups / (2 * length) - 0.5).clamp(0, groups - 1)
        radius: Any = bases / 2 * torch.sym_max(1.0, groups / length)
        distances = (places.unsqueeze(1) - torch.arange(groups, device=values.device)).abs()  # (length, groups)
        fractions = functional.relu(1 - distances / radius)
        blended = (fractions / fractions.sum(dim=1, keepdim=True)).to(values.dtype) @ by_group
    return blended.reshape(-1, *values.shape[1:])


torch.fx.wrap("blend_groups")
