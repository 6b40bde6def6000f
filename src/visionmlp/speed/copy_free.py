"""SPC and the sparse MLP computed from their weights, with no padded, transposed or concatenated copy of the map."""

from typing import Any

import torch
from torch import Tensor, fx
from torch.nn import functional

from visionmlp.layers import SPC, SparseMLP
from visionmlp.layers.resampling import resample_linear
from visionmlp.layers.shift import Offsets, shift_groups
from visionmlp.speed.layouts import FULL_SPC, SPARSE_MLP, UNFUSED_SPC, is_unchanged


class CopyFreeSPC(SPC):
    """Adds the bias of `reduce` after the shift, so that the map needs no frame of zeros."""

    def forward(self, x: Tensor) -> Tensor:
        if self.reduce is None or isinstance(x, fx.Proxy) or not is_unchanged(self, FULL_SPC, UNFUSED_SPC):
            return super().forward(x)
        reduced = functional.linear(x, self.reduce.weight)
        # Compilers and exporters do better with pure operations than with writes into a buffer.
        if self.padding == "zeros" and not (torch.compiler.is_compiling() or torch.jit.is_tracing()):
            shifted = _ZeroFilledShift.apply(reduced, self.offsets)
        else:
            shifted = shift_groups(reduced, self.offsets, self.padding)
        if self.fuse is None:
            return shifted + self.reduce.bias
        return functional.linear(shifted, self.fuse.weight, spc_bias(self))


class CopyFreeSparseMLP(SparseMLP):
    """Mixes views of the map, and accumulates the three thirds of `fuse` into one result."""

    def forward(self, x: Tensor) -> Tensor:
        if isinstance(x, fx.Proxy) or not is_unchanged(self, SPARSE_MLP):
            return super().forward(x)
        x, channels = x.contiguous(), x.shape[-1]
        along_width, along_height = line_weights(self, x.shape[1], x.shape[2])
        rows = mix_lines(as_rows(x), *along_width)
        columns = mix_lines(as_columns(x), *along_height)
        input_weight, rows_weight, columns_weight = self.fuse.weight.t().chunk(3)
        fused = x.view(-1, channels) @ input_weight
        fused = torch.addmm(fused, rows.view(-1, channels), rows_weight)
        fused = torch.addmm(fused, columns.view(-1, channels), columns_weight)
        return fused.view(x.shape)


def spc_bias(spc: Any) -> Tensor:
    """Both biases as one. Passing the first through `fuse` saves adding it at every position."""
    return torch.addmv(spc.fuse.bias, spc.fuse.weight, spc.reduce.bias)


def line_weights(sparse: Any, height: int, width: int) -> list[tuple[Tensor, Tensor]]:
    """The weight and bias along the width, and those along the height, of a sparse MLP for a map of this size."""
    pairs = []
    for layer, length in ((sparse.along_width, width), (sparse.along_height, height)):
        pair = layer.weight, layer.bias
        pairs.append(resample_linear(*pair, length) if sparse.dynamic_size else pair)
    return pairs


def as_rows(x: Tensor) -> Tensor:
    return x.flatten(0, 1)  # (B·H, W, C)


def as_columns(x: Tensor) -> Tensor:
    return x.flatten(2)  # (B, H, W·C)


def mix_lines(lines: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """A linear layer along the middle axis."""
    return torch.baddbmm(bias.unsqueeze(1), weight.expand(lines.shape[0], -1, -1), lines)


def shift_into_zeros(x: Tensor, offsets: Offsets) -> Tensor:
    """`shift_groups` with zero padding, by writing every group into one buffer."""
    _, height, width, channels = x.shape
    size = channels // len(offsets)
    shifted = torch.zeros_like(x)
    for index, (down, across) in enumerate(offsets):
        group = slice(index * size, (index + 1) * size)
        source = x[:, _overlap(height, down), _overlap(width, across), group]
        shifted[:, _overlap(height, -down), _overlap(width, -across), group] = source
    return shifted


def opposite(offsets: Offsets) -> Offsets:
    return tuple((-down, -across) for down, across in offsets)


class _ZeroFilledShift(torch.autograd.Function):
    """The gradient is the opposite shift, so nothing is saved for it."""

    generate_vmap_rule = True

    @staticmethod
    def forward(x: Tensor, offsets: Offsets) -> Tensor:
        return shift_into_zeros(x, offsets)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, Offsets], output: Tensor) -> None:
        ctx.offsets = inputs[1]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _ZeroFilledShift.apply(gradient, opposite(ctx.offsets)), None

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, _: None) -> Tensor:
        return _ZeroFilledShift.apply(tangent, ctx.offsets)


def _overlap(length: int, step: int) -> slice:
    """The positions of an axis that are still read after a shift by `step`."""
    return slice(max(step, 0), max(length + min(step, 0), 0))
