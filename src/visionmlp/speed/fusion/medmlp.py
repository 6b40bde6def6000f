"""MedMLP's block for inference. Maps are (B, H, W, C)."""

from typing import Any

from torch import Tensor, nn
from torch.nn import functional

from visionmlp.layers.adafc import blend_groups
from visionmlp.speed.fusion.folding import fold_layer_norm, frozen, to_float32


class FoldedAxis(nn.Module):
    """AdaFC, LayerNorm, AdaFC along lines, with the norm's scale and shift inside the second basis.

    Generating weights is linear in the basis, so what is folded into the basis holds for every length.
    """

    def __init__(self, mix: Any) -> None:
        super().__init__()
        like = mix.encode.basis
        self.groups, self.bases, self.eps = mix.encode.groups, mix.encode.bases, mix.norm.eps
        # With centred weights the hidden values have a mean of zero, and the norm has only to divide.
        basis, bias = to_float32(mix.encode.basis), to_float32(mix.encode.bias)
        self.encode = frozen(basis - basis.mean(1, keepdim=True), like)
        self.encode_bias = frozen(bias - bias.mean(), like)
        basis, bias = fold_layer_norm(mix.norm, mix.decode.basis, mix.decode.bias)
        self.decode, self.decode_bias = frozen(basis, like), frozen(bias, like)

    def generate(self, length: int) -> tuple[Tensor, Tensor, Tensor]:
        """The (length·segment, hidden) weights of both layers, and the second's bias."""
        encode, decode, bias = (
            blend_groups(basis, self.groups, length, self.bases)
            for basis in (self.encode, self.decode, self.decode_bias)
        )
        return encode * (self.groups / length), decode, bias

    def forward(self, lines: Tensor) -> Tensor:
        """(..., L, segment) to the same shape."""
        encode, decode, bias = self.generate(lines.shape[-2])
        hidden = functional.linear(lines.flatten(-2).contiguous(), encode.t(), self.encode_bias)
        normed = functional.layer_norm(hidden, self.encode_bias.shape, eps=self.eps)
        return functional.linear(normed, decode, bias).view(lines.shape)


class AxesMix(nn.Module):
    """X + along_height(LN(X)) + along_width(LN(X))"""

    def __init__(self, block: Any) -> None:
        super().__init__()
        self.segment, self.norm = block.segment, block.norm
        self.along_height, self.along_width = FoldedAxis(block.along_height), FoldedAxis(block.along_width)

    def forward(self, x: Tensor) -> Tensor:
        runs = self.norm(x).unflatten(-1, (-1, self.segment))  # (B, H, W, C/segment, segment)
        columns = self.along_height(runs.permute(0, 2, 3, 1, 4)).permute(0, 3, 1, 2, 4)
        rows = self.along_width(runs.transpose(2, 3)).transpose(2, 3)
        return x + (columns + rows).flatten(-2)
