"""Small modules that the families share. They work on channels-last maps unless they say otherwise."""

import math
from collections import OrderedDict
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from visionmlp.speed.recompute import LayerNorm, TwoLayers, can_recompute, norm_then_branch

if TYPE_CHECKING:
    from visionmlp.models.architecture import Architecture

# In the maps that the blocks make of one image: about 33,000 in caterpillar_nano, 270,000 in caterpillar_mi at 28 px.
_FEWEST_VALUES_TO_RECOMPUTE = 100_000
_CHANNEL_MLP = {"": nn.Sequential, "norm": nn.LayerNorm, "fc1": nn.Linear, "act": nn.GELU, "fc2": nn.Linear}


def channels_last(x: Tensor) -> Tensor:
    """(B, C, H, W) viewed as (B, H, W, C)."""
    return x.permute(0, 2, 3, 1)


def channels_first(x: Tensor) -> Tensor:
    """(B, H, W, C) viewed as (B, C, H, W)."""
    return x.permute(0, 3, 1, 2)


def named(**modules: nn.Module) -> nn.Sequential:
    """A sequence whose weights are stored under names, not numbers."""
    return nn.Sequential(OrderedDict(modules))


def channel_mlp(channels: int, ratio: float) -> nn.Sequential:
    hidden = max(1, round(channels * ratio))
    return named(
        norm=nn.LayerNorm(channels), fc1=nn.Linear(channels, hidden), act=nn.GELU(), fc2=nn.Linear(hidden, channels)
    )


def recomputing_pays(architecture: "Architecture") -> bool:
    """A small network has little memory to save, and trains faster if it keeps everything."""
    stages = enumerate(zip(architecture.depths, architecture.widths, strict=True))
    values = sum(depth * width * math.prod(architecture.map_size(stage)) for stage, (depth, width) in stages)
    return values >= _FEWEST_VALUES_TO_RECOMPUTE


def mix_channels(mlp: Any, x: Tensor, recompute: bool) -> Tensor:
    """Run a `channel_mlp`. With `recompute`, the backward pass computes its norm and GELU again."""
    if recompute and can_recompute(x, mlp, _CHANNEL_MLP):
        return norm_then_branch(x, LayerNorm(mlp.norm), TwoLayers(mlp.fc1, mlp.fc2))
    return mlp(x)


class NormAct(nn.Module):
    """Batch normalisation, then GELU."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        # The 2-D layer on a permuted view is up to twice as fast on a CPU as the 1-D one on (B·H·W, C).
        self.bn = nn.BatchNorm2d(channels)

    def forward(self, x: Tensor) -> Tensor:
        return functional.gelu(channels_last(self.bn(channels_first(x))))


class DepthwiseConv(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(channels, channels, 3, padding=1, groups=channels, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return channels_last(self.conv(channels_first(x)))


class BranchGate(nn.Module):
    """Blends maps by a softmax over them, chosen for each image and channel from the spatial mean of their sum."""

    def __init__(self, channels: int, branches: int) -> None:
        super().__init__()
        hidden = max(1, channels // 4)
        self.scores = named(fc1=nn.Linear(channels, hidden), act=nn.GELU(), fc2=nn.Linear(hidden, channels * branches))

    def forward(self, *maps: Tensor) -> Tensor:
        scores = self.scores(sum(maps[1:], maps[0]).mean(dim=(1, 2), keepdim=True))
        shares = scores.unflatten(-1, (-1, len(maps))).softmax(dim=-1)  # (B, 1, 1, C, branches)
        weighted = [branch * shares[..., index] for index, branch in enumerate(maps)]
        return sum(weighted[1:], weighted[0])


class PatchConv(nn.Conv2d):
    """One output for each `stride` × `stride` patch of (B, C, H, W), with zeros to fill the last row and column."""

    def __init__(self, in_channels: int, out_channels: int, stride: int, bias: bool) -> None:
        super().__init__(in_channels, out_channels, stride, stride, bias=bias)

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(_pad_to_multiple(input, self.stride[0]))


def _pad_to_multiple(x: Tensor, stride: int) -> Tensor:
    below, beside = -x.shape[2] % stride, -x.shape[3] % stride
    return functional.pad(x, (0, beside, 0, below)) if below or beside else x


torch.fx.wrap("_pad_to_multiple")
