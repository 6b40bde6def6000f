"""MedMLP's block for inference. Maps are (B, H, W, C)."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from visionmlp.layers.adafc import blend_groups
from visionmlp.speed.fusion.folding import fold_layer_norm, frozen, to_float32
from visionmlp.speed.fusion.steps import Step, chunks
from visionmlp.speed.products import linear

CACHED_LENGTHS = 4
STRIP_VALUES = 2**16

Weights = tuple[Tensor, Tensor, Tensor]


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
        self.least_length = frozen(basis.new_full((), (basis.shape[1] * self.eps) ** 0.5), like)
        self._cache: dict[tuple[int, torch.device, torch.dtype], Weights] = {}
        self.register_load_state_dict_post_hook(FoldedAxis.clear_cache)

    def generate(self, length: int) -> Weights:
        """The (length·segment, hidden) weights of both layers, and the second's bias."""
        encode, decode, bias = (
            blend_groups(basis, self.groups, length, self.bases)
            for basis in (self.encode, self.decode, self.decode_bias)
        )
        return encode * (self.groups / length), decode, bias

    def cached(self, length: int) -> Weights:
        """The weights for work in place, remembered for the latest few lengths."""
        cache, key = self._cache, (length, self.encode.device, self.encode.dtype)
        if key not in cache:
            encode, decode, bias = self.generate(length)
            weights = encode, decode * decode.shape[1] ** 0.5, bias
            # A new dictionary each time, so that no other thread sees one change.
            cache = dict([*cache.items(), (key, weights)][-CACHED_LENGTHS:])
            self._cache = cache
        return cache[key]

    def clear_cache(self, *_: Any) -> None:
        self._cache = {}

    def forward(self, lines: Tensor) -> Tensor:
        """(..., L, segment) to the same shape."""
        encode, decode, bias = self.generate(lines.shape[-2])
        hidden = functional.linear(lines.flatten(-2).contiguous(), encode.t(), self.encode_bias)
        normed = functional.layer_norm(hidden, self.encode_bias.shape, eps=self.eps)
        return functional.linear(normed, decode, bias).view(lines.shape)

    def add_to(self, target: Tensor, lines: Tensor) -> None:
        """Add the mix of `lines` to `target`. Both are views of the shape (B, lines, runs, L, segment)."""
        encode, decode, bias = self.cached(lines.shape[3])
        gathered = _in_pairs(lines).contiguous()
        flat = (torch.view_as_real(gathered) if gathered.is_complex() else gathered).view(-1, len(encode))
        hidden = self._normalised(linear(flat, encode.t(), self.encode_bias))
        _in_pairs(target).add_(_in_pairs(linear(hidden, decode, bias).view(lines.shape)))

    def add_to_columns(self, target: Tensor, columns: Tensor) -> None:
        """The same for a segment of 1, with no transposed copy. Both are (N, L, M), with a line in each column."""
        encode, decode, bias = self.cached(columns.shape[1])
        hidden = self._normalised(torch.baddbmm(self.encode_bias, columns.mT, encode.expand(len(columns), -1, -1)))
        target.baddbmm_(decode.expand(len(columns), -1, -1), hidden.mT).add_(bias.unsqueeze(1))

    def _normalised(self, centred: Tensor) -> Tensor:
        """LayerNorm divided by √hidden: the cached decoder is multiplied by that. `hypot` adds ε without overflow."""
        length = torch.linalg.vector_norm(centred, dim=-1, keepdim=True)
        return centred.div_(length.hypot_(self.least_length))


def _in_pairs(runs: Tensor) -> Tensor:
    """Runs of two values viewed as complex numbers, which a CPU transposes much faster."""
    has_pairs = runs.shape[-1] == 2 and runs.is_cpu and runs.dtype in (torch.float32, torch.float64)
    return torch.view_as_complex(runs) if has_pairs else runs


class AxesMix(Step):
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

    def update(self, x: Tensor) -> Tensor:
        batch, height, width, channels = x.shape
        normed = self.norm(x)
        if self.segment == 1:
            self.along_height.add_to_columns(x.view(batch, height, -1), normed.view(batch, height, -1))
            self.along_width.add_to_columns(x.view(-1, width, channels), normed.view(-1, width, channels))
            return x
        runs = (batch, height, width, -1, self.segment)
        for mix, order in ((self.along_height, (0, 2, 3, 1, 4)), (self.along_width, (0, 1, 3, 2, 4))):
            # Strips of lines keep the transposed copies of a large map within the cache.
            targets = chunks(x.view(runs).permute(order), 1, STRIP_VALUES)
            strips = chunks(normed.view(runs).permute(order), 1, STRIP_VALUES)
            for target, strip in zip(targets, strips, strict=True):
                mix.add_to(target, strip)
        return x
