"""Caterpillar's and sMLPNet's block for inference. Maps are (B, H, W, C)."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from visionmlp.layers import SPC
from visionmlp.layers.shift import shift_groups
from visionmlp.models.fusion.convolutions import absorb
from visionmlp.models.fusion.folding import frozen, precise, scale_and_shift
from visionmlp.models.fusion.steps import ChannelMLP, Step, gelu_
from visionmlp.models.parts import DepthwiseConv


def caterpillar_steps(block: Any) -> list[nn.Module]:
    return [TokenMix(block), ChannelMLP(block.mlp)]


class ScaleShift(nn.Module):
    def __init__(self, norm: nn.BatchNorm2d, like: Tensor) -> None:
        super().__init__()
        self.scale, self.shift = (frozen(values, like) for values in scale_and_shift(norm))

    def forward(self, x: Tensor) -> Tensor:
        return x * self.scale + self.shift


class FoldedSPC(nn.Module):
    """BN(SPC(U)) as a product, a shift and a product. The norm and both biases are inside the second."""

    def __init__(self, spc: Any, norm: nn.BatchNorm2d) -> None:
        super().__init__()
        like = spc.fuse.weight
        scale, shift = scale_and_shift(norm)
        bias = torch.addmv(precise(spc.fuse.bias), precise(spc.fuse.weight), precise(spc.reduce.bias))
        self.offsets, self.padding = spc.offsets, spc.padding
        self.reduce = frozen(spc.reduce.weight.t(), like)
        self.fuse, self.bias = frozen(precise(spc.fuse.weight).t() * scale, like), frozen(bias * scale + shift, like)

    def forward(self, x: Tensor) -> Tensor:
        return shift_groups(x @ self.reduce, self.offsets, self.padding) @ self.fuse + self.bias


def _local_then_norm(local: nn.Module, norm: nn.BatchNorm2d, like: Tensor) -> nn.Module:
    if isinstance(local, SPC) and local.merge == "reduce_concat_fuse":
        return FoldedSPC(local, norm)
    if isinstance(local, DepthwiseConv):
        absorb(local.conv, norm)
        return local
    return nn.Sequential(local, ScaleShift(norm, like))


class TokenMix(Step):
    """X + sMLP(GELU(BN(local(GELU(BN(X))))))"""

    def __init__(self, block: Any) -> None:
        super().__init__()
        sparse = block.global_mix.mix
        like = sparse.fuse.weight
        self.norm = ScaleShift(block.local_mix.norm.bn, like)
        self.local = _local_then_norm(block.local_mix.mix, block.global_mix.norm.bn, like)
        self.along_width = frozen(sparse.along_width.weight, like)
        self.along_height = frozen(sparse.along_height.weight, like)
        self.for_input, self.for_rows, self.for_columns = (frozen(third, like) for third in like.t().chunk(3))
        # The two mixes' biases, passed through the last layer, add up to one constant map.
        by_column = precise(sparse.along_width.bias)[:, None] * precise(self.for_rows).sum(0)
        by_row = precise(sparse.along_height.bias)[:, None, None] * precise(self.for_columns).sum(0)
        self.by_column, self.by_row = frozen(by_column, like), frozen(by_row, like)

    def forward(self, x: Tensor) -> Tensor:
        u = functional.gelu(self.local(functional.gelu(self.norm(x))))
        rows = self.along_width @ u
        columns = (self.along_height @ u.flatten(2)).unflatten(2, u.shape[2:])
        mixed = u @ self.for_input + rows @ self.for_rows + columns @ self.for_columns
        return x + (mixed + (self.by_column + self.by_row))

    def update(self, x: Tensor) -> None:
        batch, height, width, channels = x.shape
        u = gelu_(self.local(gelu_(torch.addcmul(self.norm.shift, x, self.norm.scale)))).reshape(-1, channels)
        x.add_(self.by_column).add_(self.by_row).view(-1, channels).addmm_(u, self.for_input)
        rows = (u @ self.for_rows).view(-1, width, channels)
        x.view(rows.shape).baddbmm_(self.along_width.expand(batch * height, -1, -1), rows)
        columns = (u @ self.for_columns).view(batch, height, -1)
        x.view(columns.shape).baddbmm_(self.along_height.expand(batch, -1, -1), columns)
