"""The two norms, each with its derivative. Channels come last.

`formula` is the norm in operations that autograd can follow. `repeat` gives a chunk of what `forward` gave.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from visionmlp.models.parts import channels_first, channels_last

_aten = torch.ops.aten
Statistics = tuple[Tensor, Tensor]  # the mean, and 1 / the deviation
_ALL_GRADIENTS = [True, True, True]


@dataclass(frozen=True)
class BatchNorm:
    module: nn.BatchNorm2d

    def formula(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        normed = functional.batch_norm(channels_first(x), None, None, weight, bias, True, eps=self.module.eps)
        return channels_last(normed)

    def forward(self, x: Tensor, weight: Tensor, bias: Tensor) -> tuple[Tensor, Statistics]:
        """The only method that updates the running statistics."""
        bn = self.module
        assert bn.num_batches_tracked is not None and bn.momentum is not None
        normed, mean, scale = torch.native_batch_norm(
            channels_first(x), weight, bias, bn.running_mean, bn.running_var, True, bn.momentum, bn.eps
        )
        bn.num_batches_tracked.add_(1)
        return channels_last(normed), (mean, scale)

    def repeat(self, chunk: Tensor, weight: Tensor, bias: Tensor, statistics: Statistics) -> Tensor:
        mean, scale = statistics
        slope = weight * scale
        return torch.addcmul(bias - mean * slope, chunk, slope)

    def backward(
        self, grad: Tensor, x: Tensor, weight: Tensor, bias: Tensor, statistics: Statistics
    ) -> tuple[Tensor, Tensor, Tensor]:
        grad = channels_first(grad.to(x.dtype))
        grad_x, grad_weight, grad_bias = _aten.native_batch_norm_backward(
            grad, channels_first(x), weight, None, None, *statistics, True, self.module.eps, _ALL_GRADIENTS
        )
        return channels_last(grad_x), grad_weight, grad_bias


@dataclass(frozen=True)
class LayerNorm:
    """Works in the precision of its weights, as under autocast on CUDA."""

    module: nn.LayerNorm

    def formula(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return self.forward(x, weight, bias)[0]

    def forward(self, x: Tensor, weight: Tensor, bias: Tensor) -> tuple[Tensor, Statistics]:
        normed, mean, scale = torch.native_layer_norm(x.to(weight.dtype), weight.shape, weight, bias, self.module.eps)
        return normed, (mean, scale)

    def repeat(self, chunk: Tensor, weight: Tensor, bias: Tensor, statistics: Statistics) -> Tensor:
        return self.formula(chunk, weight, bias)

    def backward(
        self, grad: Tensor, x: Tensor, weight: Tensor, bias: Tensor, statistics: Statistics
    ) -> tuple[Tensor, Tensor, Tensor]:
        return _aten.native_layer_norm_backward(
            grad.to(weight.dtype), x.to(weight.dtype), weight.shape, *statistics, weight, bias, _ALL_GRADIENTS
        )
