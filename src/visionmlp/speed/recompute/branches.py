"""The branches of Caterpillar and MedMLP with their derivatives. `function.Branch` says what each method does.

`for_a` is the gradient of the loss with respect to `a`.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from visionmlp.layers.adafc import AdaFC
from visionmlp.layers.shift import opposite, shift_groups, shift_into_zeros
from visionmlp.layers.sparse_mlp import SparseMLP, mix_middle_axis, sparse_mlp
from visionmlp.layers.spc import SPC
from visionmlp.speed.products import linear, plus_linear, weight_and_bias_gradients, weight_gradient
from visionmlp.speed.recompute.function import Tensors
from visionmlp.speed.recompute.norms import LayerNorm

_gelu_backward = torch.ops.aten.gelu_backward.grad_input


@dataclass(frozen=True)
class TwoLayers:
    """fc2(GELU(fc1(z))). Keeps fc1's result."""

    fc1: nn.Linear
    fc2: nn.Linear

    def weights(self, x: Tensor, dtype: torch.dtype) -> Tensors:
        return [weight.to(dtype) for weight in (self.fc1.weight, self.fc1.bias, self.fc2.weight, self.fc2.bias)]

    def formula(self, z: Tensor, weights: Tensors) -> Tensor:
        return functional.linear(functional.gelu(functional.linear(z, *weights[:2])), *weights[2:])

    def forward(self, z: Tensor, weights: Tensors) -> Tensors:
        first, first_bias, second, second_bias = weights
        hidden = linear(_flat(z), first, first_bias)
        linear(functional.gelu(hidden), second, second_bias, out=_flat(z))
        return [hidden]

    def backward(self, gradient: Tensor, z: Tensor, kept: Tensors, weights: Tensors, for_z: Tensor) -> Tensors:
        (hidden,), (first, _, second, _), gradient = kept, weights, _flat(gradient)
        for_second = weight_and_bias_gradients(gradient, functional.gelu(hidden))
        for_hidden = linear(gradient, second.t())
        _gelu_backward(for_hidden, hidden, grad_input=for_hidden)
        linear(for_hidden, first.t(), out=_flat(for_z))
        return *weight_and_bias_gradients(for_hidden, _flat(z)), *for_second


@dataclass(frozen=True)
class GeluThenSPC:
    """For SPC's default merge and padding. Keeps the input of its last layer."""

    spc: SPC

    def weights(self, x: Tensor, dtype: torch.dtype) -> Tensors:
        reduce, fuse = self.spc.reduce, self.spc.fuse
        assert reduce is not None and fuse is not None
        bias = torch.addmv(fuse.bias, fuse.weight, reduce.bias)
        return [weight.to(dtype) for weight in (reduce.weight, fuse.weight, bias)]

    def formula(self, z: Tensor, weights: Tensors) -> Tensor:
        reduced = functional.linear(functional.gelu(z), weights[0])
        return functional.linear(shift_groups(reduced, self.spc.offsets, "zeros"), *weights[1:])

    def forward(self, z: Tensor, weights: Tensors) -> Tensors:
        reduce, fuse, bias = weights
        shifted = _flat(shift_into_zeros(_per_position(functional.gelu(z), reduce), self.spc.offsets))
        linear(shifted, fuse, bias, out=_flat(z))
        return [shifted]

    def backward(self, gradient: Tensor, z: Tensor, kept: Tensors, weights: Tensors, for_z: Tensor) -> Tensors:
        (shifted,), (reduce, fuse, _) = kept, weights
        for_reduced = _flat(shift_into_zeros(_per_position(gradient, fuse.t()), opposite(self.spc.offsets)))
        linear(for_reduced, reduce.t(), out=_flat(for_z))
        _gelu_backward(for_z, z, grad_input=for_z)
        return weight_gradient(for_reduced, _flat(functional.gelu(z))), *weight_and_bias_gradients(
            _flat(gradient), shifted
        )


@dataclass(frozen=True)
class GeluThenSparseMLP:
    """Keeps the maps that were mixed along the width and the height."""

    mlp: SparseMLP

    def weights(self, x: Tensor, dtype: torch.dtype) -> Tensors:
        return [weight.to(dtype) for weight in self.mlp._weights()]

    def formula(self, z: Tensor, weights: Tensors) -> Tensor:
        return sparse_mlp(functional.gelu(z), *weights)

    def forward(self, z: Tensor, weights: Tensors) -> Tensors:
        active = functional.gelu(z)
        rows = mix_middle_axis(_as_rows(active), *weights[0:2]).view_as(z)
        columns = mix_middle_axis(_as_columns(active), *weights[2:4]).view_as(z)
        own, of_rows, of_columns = weights[4].chunk(3, dim=1)
        result = plus_linear(linear(_flat(active), own), _flat(rows), of_rows)
        _flat(z).copy_(plus_linear(result, _flat(columns), of_columns))
        return rows, columns

    def backward(self, gradient: Tensor, z: Tensor, kept: Tensors, weights: Tensors, for_z: Tensor) -> Tensors:
        active, gradient = functional.gelu(z), _flat(gradient)
        own, *thirds = weights[4].chunk(3, dim=1)
        linear(gradient, own.t(), out=_flat(for_z))
        for_mixes = []
        for as_lines, along, third in zip((_as_rows, _as_columns), weights[0:4:2], thirds, strict=True):
            for_lines = as_lines(linear(gradient, third.t()).view_as(z))
            as_lines(for_z).baddbmm_(along.t().expand(len(for_lines), -1, -1), for_lines)
            for_mixes += [torch.bmm(for_lines, as_lines(active).mT).sum(0), for_lines.sum((0, 2))]
        _gelu_backward(for_z, z, grad_input=for_z)
        return *for_mixes, torch.cat([weight_gradient(gradient, _flat(mixed)) for mixed in (active, *kept)], dim=1)


def _as_rows(x: Tensor) -> Tensor:
    return x.flatten(0, 1)  # (B·H, W, C)


def _as_columns(x: Tensor) -> Tensor:
    return x.flatten(2)  # (B, H, W·C)


def _flat(x: Tensor) -> Tensor:
    return x.view(-1, x.shape[-1])


def _per_position(x: Tensor, weight: Tensor) -> Tensor:
    return linear(_flat(x), weight).view(*x.shape[:-1], -1)


@dataclass(frozen=True)
class BothAxes:
    """MedMLP's sum of AdaFC, LayerNorm and AdaFC along the height and the width. Keeps each first AdaFC's result."""

    segment: int
    layers: tuple[tuple[AdaFC, nn.LayerNorm, AdaFC], ...]  # for the height, then the width

    def weights(self, x: Tensor, dtype: torch.dtype) -> Tensors:
        weights = []
        for (encode, norm, decode), length in zip(self.layers, x.shape[1:3], strict=True):
            weights += [weight.to(dtype) for weight in (*encode.generate(length), *decode.generate(length))]
            weights += [norm.weight, norm.bias]
        return weights

    def formula(self, z: Tensor, weights: Tensors) -> Tensor:
        maps = []
        for axis, norm, (encode, encode_bias, decode, decode_bias, *affine) in self._axes(weights):
            normed = norm.formula(functional.linear(self._lines(z, axis), encode, encode_bias), *affine)
            maps.append(self._runs(functional.linear(normed.to(z.dtype), decode, decode_bias), z, axis))
        return torch.add(*maps).reshape(z.shape)

    def forward(self, z: Tensor, weights: Tensors) -> Tensors:
        maps, kept = [], []
        for axis, norm, (encode, encode_bias, decode, decode_bias, *affine) in self._axes(weights):
            kept.append(linear(self._lines(z, axis), encode, encode_bias))
            normed = norm.formula(kept[-1], *affine).to(z.dtype)
            maps.append(self._runs(linear(normed, decode, decode_bias), z, axis))
        torch.add(*maps, out=z.view_as(maps[0]))
        return kept

    def backward(self, gradient: Tensor, z: Tensor, kept: Tensors, weights: Tensors, for_z: Tensor) -> Tensors:
        maps: list[Tensor] = []
        for_weights: list[Tensor] = []
        for hidden, (axis, norm, (encode, _, decode, _, weight, bias)) in zip(kept, self._axes(weights), strict=True):
            for_lines = self._lines(gradient, axis)
            normed, statistics = norm.forward(hidden, weight, bias)
            for_hidden, *for_affine = norm.backward(linear(for_lines, decode.t()), hidden, weight, bias, statistics)
            for_hidden = for_hidden.to(z.dtype)
            maps.append(self._runs(linear(for_hidden, encode.t()), z, axis))
            for_weights += weight_and_bias_gradients(for_hidden, self._lines(z, axis))
            for_weights += [*weight_and_bias_gradients(for_lines, normed.to(z.dtype)), *for_affine]
        torch.add(*maps, out=for_z.view_as(maps[0]))
        return for_weights

    def _axes(self, weights: Tensors) -> list[tuple[int, LayerNorm, Tensors]]:
        (_, of_height, _), (_, of_width, _) = self.layers
        return [(1, LayerNorm(of_height), weights[:6]), (2, LayerNorm(of_width), weights[6:])]

    def _lines(self, x: Tensor, axis: int) -> Tensor:
        """(B, H, W, C) copied to (lines, length·segment)."""
        return x.unflatten(-1, (-1, self.segment)).movedim(axis, 3).reshape(-1, x.shape[axis] * self.segment)

    def _runs(self, lines: Tensor, like: Tensor, axis: int) -> Tensor:
        """Lines viewed as (B, H, W, C/segment, segment)."""
        return lines.view(len(like), like.shape[3 - axis], -1, like.shape[axis], self.segment).movedim(3, axis)
