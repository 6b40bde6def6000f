"""Residual steps that update a map in place, a chunk at a time. Maps are (B, H, W, C)."""

import math
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from visionmlp.speed.fusion.folding import fold_layer_norm, frozen
from visionmlp.speed.products import gelu_of_linear, plus_linear

# Values for each thread. A chunk of images goes through a whole stage, and a chunk of rows through one MLP.
MAP_VALUES = 2**17
HIDDEN_VALUES = 2**17


class Step(nn.Module):
    """X + f(X), in two forms. `forward` changes nothing and can be traced; `update` may overwrite its contiguous X."""

    def update(self, x: Tensor) -> Tensor:
        raise NotImplementedError


class InPlace(nn.Sequential):
    """The steps of a stage. A few images at a time go through all of them, while their maps are in the cache."""

    def forward(self, input: Tensor) -> Tensor:
        if not input.numel() or not runs_eagerly(input):
            return super().forward(input)
        # Inference mode makes the many small operations cheaper. The result is made outside it, so that a caller
        # may train on it.
        x = input.clone(memory_format=torch.contiguous_format)
        with torch.inference_mode():
            for chunk in chunks(x, 0, MAP_VALUES):
                result = chunk
                for step in self:
                    result = cast(Step, step).update(result)
                chunk.copy_(result)
        return x


def runs_eagerly(x: Tensor) -> bool:
    if torch.compiler.is_compiling() or torch.jit.is_tracing():
        return False
    # Autocast leaves operations in place alone, so their operands would differ in type.
    return not (torch.amp.is_autocast_available(x.device.type) and torch.is_autocast_enabled(x.device.type))


def chunks(x: Tensor, axis: int, budget: int, values_each: int = 0) -> tuple[Tensor, ...]:
    """Nearly equal views along `axis`, with about `budget` values for each thread. A GPU takes all at once.

    An entry of that axis counts as `values_each` values, by default as many as it holds.
    """
    values_each = values_each or x.numel() // x.shape[axis]
    count = math.ceil(x.shape[axis] / max(1, budget * torch.get_num_threads() // values_each))
    return x.tensor_split(count, axis) if count > 1 and x.is_cpu else (x,)


class ChannelMLP(Step):
    """X + fc2(GELU(fc1(LN(X)))), with LayerNorm's scale and shift inside fc1."""

    def __init__(self, mlp: Any) -> None:
        super().__init__()
        like = mlp.fc1.weight
        weight, bias = fold_layer_norm(mlp.norm, mlp.fc1.weight, mlp.fc1.bias)
        self.eps = mlp.norm.eps
        # On a CPU, LayerNorm is vectorised only when it is given a scale and a shift.
        self.ones, self.zeros = frozen(torch.ones_like(weight[0]), like), frozen(torch.zeros_like(weight[0]), like)
        self.widen, self.widen_bias = frozen(weight.t(), like), frozen(bias, like)
        self.narrow, self.narrow_bias = frozen(mlp.fc2.weight.t(), like), frozen(mlp.fc2.bias, like)

    def forward(self, x: Tensor) -> Tensor:
        normed = functional.layer_norm(x, self.ones.shape, self.ones, self.zeros, self.eps)
        return x + (functional.gelu(normed @ self.widen + self.widen_bias) @ self.narrow + self.narrow_bias)

    def update(self, x: Tensor) -> Tensor:
        channels, hidden = self.widen.shape
        row_chunks = chunks(x.view(-1, channels), 0, HIDDEN_VALUES, hidden)
        for rows in row_chunks:
            normed = torch.layer_norm(rows, (channels,), self.ones, self.zeros, self.eps)
            active = gelu_of_linear(normed, self.widen.t(), self.widen_bias)
            result = plus_linear(rows, active, self.narrow.t(), self.narrow_bias)
            if len(row_chunks) == 1:
                return result.view(x.shape)
            rows.copy_(result)
        return x
