"""Our blocks for inference in PyTorch's own operations, with norms and biases folded into the products.

These run where the compiled core does not, and are what an export records. Maps are (B, H, W, C).
"""

import copy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from visionmlp.layers import SPC
from visionmlp.layers.spc import shift_groups
from visionmlp.models.families.caterpillar import CaterpillarBlock
from visionmlp.models.families.medmlp import MedMLPBlock
from visionmlp.models.parts import DepthwiseConv, PatchConv, channels_first, channels_last, pad_to_multiple


def fold(module: Any) -> nn.Module | None:
    """The folded form of a block or a patch convolution, if it has one. It may take over and change their layers."""
    if isinstance(module, CaterpillarBlock):
        # It is folded for one size.
        if module.combine != "local_global" or getattr(module.global_mix.mix, "dynamic_size", False):
            return None
        return FoldedCaterpillarBlock(module)
    if isinstance(module, MedMLPBlock):
        return FoldedMedMLPBlock(module)
    if isinstance(module, PatchConv) and module.kernel_size == module.stride and module.groups == 1:
        return PatchProduct(module)
    return None


def to_float32(tensor: Tensor) -> Tensor:
    """Folding half-precision weights then rounds only once. float64 stays as it is."""
    return tensor.detach().to(torch.promote_types(tensor.dtype, torch.float32))


def frozen(tensor: Tensor, like: Tensor) -> nn.Parameter:
    return nn.Parameter(tensor.detach().to(like.dtype).contiguous(), requires_grad=False)


def scale_and_shift(norm: nn.BatchNorm2d) -> tuple[Tensor, Tensor]:
    """BatchNorm in evaluation mode is x·scale + shift."""
    assert norm.running_mean is not None and norm.running_var is not None
    scale = (to_float32(norm.running_var) + norm.eps).rsqrt()
    if norm.weight is not None:
        scale = scale * to_float32(norm.weight)
    shift = -to_float32(norm.running_mean) * scale
    if norm.bias is not None:
        shift = shift + to_float32(norm.bias)
    return scale, shift


def fold_batch_norm(conv: nn.Conv2d, norm: nn.BatchNorm2d) -> None:
    """Make `conv` give what `norm` made of its output."""
    scale, shift = scale_and_shift(norm)
    if conv.bias is not None:
        shift = to_float32(conv.bias) * scale + shift
    conv.bias = frozen(shift, conv.weight)
    conv.weight = frozen(to_float32(conv.weight) * scale.view(-1, 1, 1, 1), conv.weight)


def _with_folded_norm(part: Any, reader: str, matrix: str) -> Any:
    """A copy of `part` in which the (out, in) matrix of the layer `reader` applies the scale and shift of `norm`.

    Generating AdaFC's weights is linear in the basis, so what is folded into the basis holds for every length.
    """
    part = copy.deepcopy(part)
    norm, layer = part.norm, getattr(part, reader)
    weight, like = to_float32(getattr(layer, matrix)), norm.weight
    setattr(layer, matrix, frozen(weight * to_float32(norm.weight), like))
    layer.bias = frozen(torch.addmv(to_float32(layer.bias), weight, to_float32(norm.bias)), like)
    # On a CPU, LayerNorm is vectorised only when it is given a scale and a shift, so it keeps ones and zeros.
    norm.reset_parameters()
    return part


class ScaleShift(nn.Module):
    def __init__(self, norm: nn.BatchNorm2d, like: Tensor) -> None:
        super().__init__()
        scale, shift = scale_and_shift(norm)
        self.scale, self.shift = frozen(scale, like), frozen(shift, like)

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


class FoldedCaterpillarBlock(nn.Module):
    """Y = X + sMLP(GELU(BN(local(GELU(BN(X)))))), then Y + MLP(LN(Y))."""

    def __init__(self, block: Any) -> None:
        super().__init__()
        sparse = block.global_mix.mix
        like = sparse.fuse.weight
        size = sparse.along_height.in_features, sparse.along_width.in_features
        self.norm = ScaleShift(block.local_mix.norm.bn, like)
        self.local, norm = block.local_mix.mix, block.global_mix.norm.bn
        if isinstance(self.local, SPC) and self.local.reduce is not None and self.local.fuse is not None:
            self.local = FoldedSPC(self.local, norm, size)
        elif isinstance(self.local, DepthwiseConv):
            fold_batch_norm(self.local.conv, norm)
        else:
            self.local = nn.Sequential(self.local, ScaleShift(norm, like))
        self.along_width = frozen(sparse.along_width.weight, like)
        self.along_height = frozen(sparse.along_height.weight, like)
        thirds = [frozen(third, like) for third in sparse.fuse.weight.t().chunk(3)]
        self.input_weight, self.rows_weight, self.columns_weight = thirds
        # The two mixes' biases, passed through the last layer, add up to one constant map.
        by_column = to_float32(sparse.along_width.bias)[:, None] * to_float32(self.rows_weight).sum(0)
        by_row = to_float32(sparse.along_height.bias)[:, None, None] * to_float32(self.columns_weight).sum(0)
        self.bias = frozen(by_column + by_row, like)
        self.mlp = _with_folded_norm(block.mlp, "fc1", "weight")

    def forward(self, x: Tensor) -> Tensor:
        u = functional.gelu(self.local(functional.gelu(self.norm(x))))
        # A product over channels commutes with one over positions. Taken first, it lets both mixes add straight to X.
        rows = self.along_width @ (u @ self.rows_weight)
        columns = (self.along_height @ (u @ self.columns_weight).flatten(2)).view(x.shape)
        x = x + (u @ self.input_weight + rows + columns + self.bias)
        return x + self.mlp(x)


class FoldedMedMLPBlock(nn.Module):
    """Of any size. Every shape is written without the batch's length, so that a runtime can work it out once."""

    def __init__(self, block: Any) -> None:
        super().__init__()
        self.norm, self.channels, self.segment = block.norm, len(block.norm.weight), block.segment
        self.along_height = _with_folded_norm(block.along_height, "decode", "basis")
        self.along_width = _with_folded_norm(block.along_width, "decode", "basis")
        self.mlp = _with_folded_norm(block.mlp, "fc1", "weight")

    def forward(self, x: Tensor) -> Tensor:
        _, height, width, _ = x.shape
        normed, runs = self.norm(x), self.channels // self.segment
        columns = self._mix(self.along_height, normed, height, width * runs)
        rows = self._mix(self.along_width, normed, width, runs)
        shape = (-1, height, width, runs, self.segment)
        x = (x.reshape(shape) + columns.reshape(shape) + rows.reshape(shape)).reshape(-1, height, width, self.channels)
        return x + self.mlp(x)

    def _mix(self, mix: Any, x: Tensor, length: int, count: int) -> Tensor:
        """`count` lines lie side by side in `x`."""
        (encode, encode_bias), (decode, decode_bias) = mix.encode.generate(length), mix.decode.generate(length)
        if self.segment == 1:
            # With the weights on the left, nothing is transposed. Centred weights leave the norm no mean to subtract.
            hidden = (encode - encode.mean(0)) @ x.reshape(-1, length, count)
            hidden = hidden + (encode_bias - encode_bias.mean()).unsqueeze(1)
            normed = hidden * ((hidden * hidden).mean(1, keepdim=True) + mix.norm.eps).rsqrt()
            return decode @ normed + decode_bias.unsqueeze(1)
        # Only a product of two matrices takes its bias along.
        lines = x.reshape(-1, length, count, self.segment).transpose(1, 2).reshape(-1, length * self.segment)
        hidden = mix.norm(functional.linear(lines, encode, encode_bias))
        return functional.linear(hidden, decode, decode_bias).view(-1, count, length, self.segment).transpose(1, 2)


class PatchProduct(nn.Module):
    """A `PatchConv` without the convolution, which on a CPU rearranges its kernel at every call."""

    def __init__(self, conv: PatchConv) -> None:
        super().__init__()
        self.stride = conv.stride[0]
        self.weight = frozen(channels_last(conv.weight).flatten(1), conv.weight)
        self.bias = conv.bias

    def forward(self, x: Tensor) -> Tensor:
        stride = self.stride
        x = channels_last(pad_to_multiple(x, stride))
        patches = x.unflatten(2, (-1, stride)).unflatten(1, (-1, stride)).transpose(2, 3)
        return channels_first(functional.linear(patches.flatten(3).contiguous(), self.weight, self.bias))
