"""Caterpillar's and sMLPNet's block for inference. Maps are (B, H, W, C)."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from visionmlp.layers import SPC
from visionmlp.layers.shift import shift_groups
from visionmlp.models.parts import DepthwiseConv
from visionmlp.speed.fusion.convolutions import absorb
from visionmlp.speed.fusion.folding import frozen, precise, scale_and_shift
from visionmlp.speed.fusion.steps import ChannelMLP, Step
from visionmlp.speed.products import gelu_, gelu_of_linear, linear, plus_linear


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

    def __init__(self, spc: Any, norm: nn.BatchNorm2d, size: tuple[int, int]) -> None:
        super().__init__()
        like = spc.fuse.weight
        scale, shift = scale_and_shift(norm)
        bias = torch.addmv(precise(spc.fuse.bias), precise(spc.fuse.weight), precise(spc.reduce.bias))
        self.directions = len(spc.offsets)
        self.reduce = frozen(spc.reduce.weight.t(), like)
        self.fuse, self.bias = frozen(precise(spc.fuse.weight).t() * scale, like), frozen(bias * scale + shift, like)
        # Shifting a map of numbers tells which run of channels each run comes from. 0 stands for outside the map.
        runs = torch.arange(1, size[0] * size[1] * self.directions + 1, device=like.device).view(1, *size, -1)
        self.sources: Tensor
        self.register_buffer("sources", shift_groups(runs, spc.offsets, spc.padding).flatten(), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        reduced = x @ self.reduce
        runs = reduced.view(x.shape[0], len(self.sources), reduced.shape[-1] // self.directions)
        shifted = functional.pad(runs, (0, 0, 1, 0)).index_select(1, self.sources)
        return shifted.view(reduced.shape) @ self.fuse + self.bias

    def then_gelu(self, rows: Tensor, batch: int) -> Tensor:
        """GELU of `forward` on (B·H·W, C), with no padded copy, and one look-up for all images."""
        merged, directions, sources = self.reduce.shape[1], self.directions, self.sources
        if batch > 1:
            starts = torch.arange(0, batch * len(sources), len(sources), device=sources.device)
            sources = torch.addcmul(sources, starts[:, None], sources.sign()).view(-1)
        reduced = rows.new_empty(len(rows) + 1, merged)
        reduced[0].zero_()
        linear(rows, self.reduce.t(), out=reduced[1:])
        runs = reduced.view(-1, merged // directions)[directions - 1 :]  # the first is a run of zeros
        return gelu_of_linear(runs.index_select(0, sources).view(-1, merged), self.fuse.t(), self.bias)


def _local_then_norm(local: nn.Module, norm: nn.BatchNorm2d, size: tuple[int, int], like: Tensor) -> nn.Module:
    if isinstance(local, SPC) and local.merge == "reduce_concat_fuse":
        return FoldedSPC(local, norm, size)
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
        size = sparse.along_height.in_features, sparse.along_width.in_features
        self.norm = ScaleShift(block.local_mix.norm.bn, like)
        self.local = _local_then_norm(block.local_mix.mix, block.global_mix.norm.bn, size, like)
        self.along_width = frozen(sparse.along_width.weight, like)
        self.along_height = frozen(sparse.along_height.weight, like)
        self.for_input, self.for_rows, self.for_columns = (frozen(third, like) for third in like.t().chunk(3))
        # The two mixes' biases, passed through the last layer, add up to one constant map.
        by_column = precise(sparse.along_width.bias)[:, None] * precise(self.for_rows).sum(0)
        by_row = precise(sparse.along_height.bias)[:, None, None] * precise(self.for_columns).sum(0)
        self.bias = frozen(by_column + by_row, like)

    def forward(self, x: Tensor) -> Tensor:
        u = functional.gelu(self.local(functional.gelu(self.norm(x))))
        # A product over channels commutes with one over positions. Taken first, it lets both mixes add straight to X.
        rows = self.along_width @ (u @ self.for_rows)
        columns = (self.along_height @ (u @ self.for_columns).flatten(2)).view(x.shape)
        return x + (u @ self.for_input + rows + columns + self.bias)

    def update(self, x: Tensor) -> Tensor:
        batch, height, width, channels = x.shape
        flat = x.view(-1, channels)
        u = gelu_(torch.addcmul(self.norm.shift, flat, self.norm.scale))
        if isinstance(self.local, FoldedSPC):
            u = self.local.then_gelu(u, batch)
        else:
            u = functional.gelu(self.local(u.view(x.shape))).reshape(-1, channels)
        x.add_(self.bias)
        x = plus_linear(flat, u, self.for_input.t()).view(x.shape)
        mixed = linear(u, self.for_rows.t())
        rows = self.along_width.expand(batch * height, -1, -1)
        x.view(-1, width, channels).baddbmm_(rows, mixed.view(-1, width, channels))
        mixed = linear(u, self.for_columns.t())
        x.view(batch, height, -1).baddbmm_(self.along_height.expand(batch, -1, -1), mixed.view(batch, height, -1))
        return x
