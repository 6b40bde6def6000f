"""The channel MLP for inference. Maps are (B, H, W, C)."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from visionmlp.speed.fusion.folding import fold_layer_norm, frozen


class ChannelMLP(nn.Module):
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
