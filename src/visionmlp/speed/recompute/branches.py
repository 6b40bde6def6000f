"""The branches of Caterpillar and MedMLP with their derivatives. `function.Branch` says what each method does."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from visionmlp.layers import SPC, SparseMLP
from visionmlp.models.families.medmlp import AxisMix
from visionmlp.speed.copy_free import as_columns, as_rows, mix_lines, opposite, shift_into_zeros, spc_bias
from visionmlp.speed.products import linear, plus_linear, weight_and_bias_gradients, weight_gradient
from visionmlp.speed.recompute.function import Tensors
from visionmlp.speed.recompute.norms import LayerNorm

_gelu_backward = torch.ops.aten.gelu_backward.grad_input


@dataclass(frozen=True)
class TwoLayers:
    """fc2(GELU(fc1(z))). Saves fc1's result."""

    fc1: nn.Linear
    fc2: nn.Linear

    def weights(self, x: Tensor, dtype: torch.dtype) -> Tensors:
        return [weight.to(dtype) for weight in (self.fc1.weight, self.fc1.bias, self.fc2.weight, self.fc2.bias)]

    def forward(self, z: Tensor, weights: Tensors, out: Tensor | None) -> tuple[Tensor, Tensors]:
        fc1, fc1_bias, fc2, fc2_bias = weights
        hidden = linear(_flat(z), fc1, fc1_bias)
        return linear(functional.gelu(hidden), fc2, fc2_bias, out=out), [hidden]

    def backward(self, grad: Tensor, z: Tensor, saved: Tensors, weights: Tensors, grad_z: Tensor) -> Tensors:
        (hidden,) = saved
        fc1, _, fc2, _ = weights
        grad_fc2 = weight_and_bias_gradients(_flat(grad), functional.gelu(hidden))
        grad_hidden = linear(_flat(grad), fc2.t())
        _gelu_backward(grad_hidden, hidden, grad_input=grad_hidden)
        linear(grad_hidden, fc1.t(), out=_flat(grad_z))
        return *weight_and_bias_gradients(grad_hidden, _flat(z)), *grad_fc2


@dataclass(frozen=True)
class GeluThenSPC:
    """For SPC's default merge and padding. Saves the input of its last layer."""

    spc: SPC

    def weights(self, x: Tensor, dtype: torch.dtype) -> Tensors:
        assert self.spc.reduce is not None and self.spc.fuse is not None
        return [weight.to(dtype) for weight in (self.spc.reduce.weight, self.spc.fuse.weight, spc_bias(self.spc))]

    def forward(self, z: Tensor, weights: Tensors, out: Tensor | None) -> tuple[Tensor, Tensors]:
        reduce, fuse, bias = weights
        shifted = _flat(shift_into_zeros(_per_position(functional.gelu(z), reduce), self.spc.offsets))
        return linear(shifted, fuse, bias, out=out), [shifted]

    def backward(self, grad: Tensor, z: Tensor, saved: Tensors, weights: Tensors, grad_z: Tensor) -> Tensors:
        (shifted,) = saved
        reduce, fuse, _ = weights
        grad_reduced = _flat(shift_into_zeros(_per_position(grad, fuse.t()), opposite(self.spc.offsets)))
        linear(grad_reduced, reduce.t(), out=_flat(grad_z))
        _gelu_backward(grad_z, z, grad_input=grad_z)
        grad_reduce = weight_gradient(grad_reduced, _flat(functional.gelu(z)))
        return grad_reduce, *weight_and_bias_gradients(_flat(grad), shifted)


@dataclass(frozen=True)
class GeluThenSparseMLP:
    """Saves the maps that were mixed along the width and the height."""

    mlp: SparseMLP

    def weights(self, x: Tensor, dtype: torch.dtype) -> Tensors:
        width, height, fuse = self.mlp.along_width, self.mlp.along_height, self.mlp.fuse
        return [weight.to(dtype) for weight in (width.weight, width.bias, height.weight, height.bias, fuse.weight)]

    def forward(self, z: Tensor, weights: Tensors, out: Tensor | None) -> tuple[Tensor, Tensors]:
        along_width, width_bias, along_height, height_bias, fuse = weights
        active = functional.gelu(z)
        rows = mix_lines(as_rows(active), along_width, width_bias).view_as(z)
        columns = mix_lines(as_columns(active), along_height, height_bias).view_as(z)
        input_weight, rows_weight, columns_weight = fuse.chunk(3, dim=1)
        fused = linear(_flat(active), input_weight)
        fused = plus_linear(fused, _flat(rows), rows_weight)
        fused = plus_linear(fused, _flat(columns), columns_weight)
        return fused if out is None else out.copy_(fused), [rows, columns]

    def backward(self, grad: Tensor, z: Tensor, saved: Tensors, weights: Tensors, grad_z: Tensor) -> Tensors:
        along_width, _, along_height, _, fuse = weights
        active, grad = functional.gelu(z), _flat(grad)
        input_weight, rows_weight, columns_weight = fuse.chunk(3, dim=1)
        linear(grad, input_weight.t(), out=_flat(grad_z))
        grad_mixes = []
        for as_lines, along, third in ((as_rows, along_width, rows_weight), (as_columns, along_height, columns_weight)):
            grad_lines = as_lines(linear(grad, third.t()).view_as(z))
            as_lines(grad_z).baddbmm_(along.t().expand(len(grad_lines), -1, -1), grad_lines)
            grad_mixes += [torch.bmm(grad_lines, as_lines(active).mT).sum(0), grad_lines.sum((0, 2))]
        _gelu_backward(grad_z, z, grad_input=grad_z)
        grad_thirds = [weight_gradient(grad, _flat(mixed)) for mixed in (active, *saved)]
        return *grad_mixes, torch.cat(grad_thirds, dim=1)


def _flat(x: Tensor) -> Tensor:
    return x.view(-1, x.shape[-1])


def _per_position(x: Tensor, weight: Tensor) -> Tensor:
    return linear(_flat(x), weight).view(*x.shape[:-1], -1)


@dataclass(frozen=True)
class BothAxes:
    """MedMLP's sum of AdaFC, LayerNorm and AdaFC along the height and the width. Saves each first AdaFC's result."""

    segment: int
    mixes: tuple[AxisMix, AxisMix]  # along the height, then the width

    def weights(self, x: Tensor, dtype: torch.dtype) -> Tensors:
        weights = []
        for mix, length in zip(self.mixes, x.shape[1:3], strict=True):
            weights += [weight.to(dtype) for weight in (*mix.encode.generate(length), *mix.decode.generate(length))]
            weights += [mix.norm.weight, mix.norm.bias]
        return weights

    def forward(self, z: Tensor, weights: Tensors, out: Tensor | None) -> tuple[Tensor, Tensors]:
        maps, saved = [], []
        for axis, norm, (encode, encode_bias, decode, decode_bias, scale, shift) in self._axes(weights):
            hidden = linear(self._lines(z, axis), encode, encode_bias)
            normed = norm.formula(hidden, scale, shift).to(z.dtype)
            maps.append(self._runs(linear(normed, decode, decode_bias), z, axis))
            saved.append(hidden)
        return torch.add(*maps, out=None if out is None else out.view_as(maps[0])), saved

    def backward(self, grad: Tensor, z: Tensor, saved: Tensors, weights: Tensors, grad_z: Tensor) -> Tensors:
        maps: list[Tensor] = []
        grad_weights: list[Tensor] = []
        for hidden, (axis, norm, (encode, _, decode, _, scale, shift)) in zip(saved, self._axes(weights), strict=True):
            grad_lines = self._lines(grad, axis)
            normed, statistics = norm.forward(hidden, scale, shift)
            grad_hidden, *grad_affine = norm.backward(linear(grad_lines, decode.t()), hidden, scale, shift, statistics)
            grad_hidden = grad_hidden.to(z.dtype)
            maps.append(self._runs(linear(grad_hidden, encode.t()), z, axis))
            grad_weights += weight_and_bias_gradients(grad_hidden, self._lines(z, axis))
            grad_weights += [*weight_and_bias_gradients(grad_lines, normed.to(z.dtype)), *grad_affine]
        torch.add(*maps, out=grad_z.view_as(maps[0]))
        return grad_weights

    def _axes(self, weights: Tensors) -> list[tuple[int, LayerNorm, Tensors]]:
        along_height, along_width = self.mixes
        return [(1, LayerNorm(along_height.norm), weights[:6]), (2, LayerNorm(along_width.norm), weights[6:])]

    def _lines(self, x: Tensor, axis: int) -> Tensor:
        """(B, H, W, C) copied to (lines, length·segment)."""
        return x.unflatten(-1, (-1, self.segment)).movedim(axis, 3).reshape(-1, x.shape[axis] * self.segment)

    def _runs(self, lines: Tensor, like: Tensor, axis: int) -> Tensor:
        """Lines viewed as (B, H, W, C/segment, segment)."""
        return lines.view(len(like), like.shape[3 - axis], -1, like.shape[axis], self.segment).movedim(3, axis)
