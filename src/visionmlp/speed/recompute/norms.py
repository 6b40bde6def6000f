"""The two norms, each with the means to repeat and to differentiate it. Channels come last."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

_aten = torch.ops.aten
Statistics = tuple[Tensor, Tensor]  # the mean, and 1 / the deviation
_ALL_GRADIENTS = [True, True, True]


@dataclass(frozen=True)
class BatchNorm:
    module: nn.BatchNorm2d

    def formula(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        planes = functional.batch_norm(_planes(x), None, None, weight, bias, training=True, eps=self.module.eps)
        return planes.movedim(1, -1)

    def forward(self, x: Tensor, weight: Tensor, bias: Tensor) -> tuple[Tensor, Statistics]:
        """The only method that updates the running statistics."""
        bn = self.module
        assert bn.num_batches_tracked is not None and bn.momentum is not None
        planes, mean, scale = torch.native_batch_norm(
            _planes(x), weight, bias, bn.running_mean, bn.running_var, True, bn.momentum, bn.eps
        )
        bn.num_batches_tracked.add_(1)
        return planes.movedim(1, -1), (mean, scale)

    def repeat(self, piece: Tensor, weight: Tensor, bias: Tensor, statistics: Statistics) -> Tensor:
        mean, scale = statistics
        slope = weight * scale
        return torch.addcmul(bias - mean * slope, piece, slope)

    def backward(
        self, gradient: Tensor, x: Tensor, weight: Tensor, bias: Tensor, statistics: Statistics
    ) -> tuple[Tensor, Tensor, Tensor]:
        for_x, for_weight, for_bias = _aten.native_batch_norm_backward(
            _planes(gradient.to(x.dtype)), _planes(x), weight, None, None, *statistics, True, self.module.eps,
            _ALL_GRADIENTS,
        )  # fmt: skip
        return for_x.movedim(1, -1), for_weight, for_bias


@dataclass(frozen=True)
class LayerNorm:
    """Works in the precision of its weights, as under autocast on CUDA."""

    module: nn.LayerNorm

    def formula(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return self.forward(x, weight, bias)[0]

    def forward(self, x: Tensor, weight: Tensor, bias: Tensor) -> tuple[Tensor, Statistics]:
        normed, mean, scale = torch.native_layer_norm(x.to(weight.dtype), weight.shape, weight, bias, self.module.eps)
        return normed, (mean, scale)

    def repeat(self, piece: Tensor, weight: Tensor, bias: Tensor, statistics: Statistics) -> Tensor:
        return self.formula(piece, weight, bias)

    def backward(
        self, gradient: Tensor, x: Tensor, weight: Tensor, bias: Tensor, statistics: Statistics
    ) -> tuple[Tensor, Tensor, Tensor]:
        return _aten.native_layer_norm_backward(
            gradient.to(weight.dtype), x.to(weight.dtype), weight.shape, *statistics, weight, bias, _ALL_GRADIENTS
        )


def _planes(x: Tensor) -> Tensor:
    return x.movedim(-1, 1)
