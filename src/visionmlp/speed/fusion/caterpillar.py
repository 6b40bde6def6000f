"""Caterpillar's and sMLPNet's block for inference. Maps are (B, H, W, C)."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from visionmlp.layers.shift import shift_groups
from visionmlp.models.parts import DepthwiseConv
from visionmlp.speed.fusion.convolutions import fold_batch_norm
from visionmlp.speed.fusion.folding import frozen, scale_and_shift, to_float32
from visionmlp.speed.layouts import FULL_SPC, is_unchanged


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
        bias = torch.addmv(to_float32(spc.fuse.bias), to_float32(spc.fuse.weight), to_float32(spc.reduce.bias))
        self.directions = len(spc.offsets)
        self.reduce = frozen(spc.reduce.weight.t(), like)
        self.fuse = frozen(to_float32(spc.fuse.weight).t() * scale, like)
        self.bias = frozen(bias * scale + shift, like)
        # A run is one direction's channels at one position. The runs are numbered from 1, and the numbers shifted,
        # which gives each run the number of its source, or 0 if that lies outside the map.
        runs = torch.arange(1, size[0] * size[1] * self.directions + 1, device=like.device).view(1, *size, -1)
        self.sources: Tensor
        self.register_buffer("sources", shift_groups(runs, spc.offsets, spc.padding).flatten(), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        reduced = x @ self.reduce
        runs = reduced.view(x.shape[0], len(self.sources), reduced.shape[-1] // self.directions)
        shifted = functional.pad(runs, (0, 0, 1, 0)).index_select(1, self.sources)
        return shifted.view(reduced.shape) @ self.fuse + self.bias


def _local_then_norm(local: nn.Module, norm: nn.BatchNorm2d, size: tuple[int, int], like: Tensor) -> nn.Module:
    if is_unchanged(local, FULL_SPC):
        return FoldedSPC(local, norm, size)
    if isinstance(local, DepthwiseConv):
        fold_batch_norm(local.conv, norm)
        return local
    return nn.Sequential(local, ScaleShift(norm, like))


class TokenMix(nn.Module):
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
        thirds = [frozen(third, like) for third in sparse.fuse.weight.t().chunk(3)]
        self.input_weight, self.rows_weight, self.columns_weight = thirds
        # The two mixes' biases, passed through the last layer, add up to one constant map.
        by_column = to_float32(sparse.along_width.bias)[:, None] * to_float32(self.rows_weight).sum(0)
        by_row = to_float32(sparse.along_height.bias)[:, None, None] * to_float32(self.columns_weight).sum(0)
        self.bias = frozen(by_column + by_row, like)

    def forward(self, x: Tensor) -> Tensor:
        u = functional.gelu(self.local(functional.gelu(self.norm(x))))
        # A product over channels commutes with one over positions. Taken first, it lets both mixes add straight to X.
        rows = self.along_width @ (u @ self.rows_weight)
        columns = (self.along_height @ (u @ self.columns_weight).flatten(2)).view(x.shape)
        return x + (u @ self.input_weight + rows + columns + self.bias)
