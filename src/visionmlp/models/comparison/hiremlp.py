"""Hire-MLP (Guo et al., 2022)."""

import torch
from torch import Tensor, nn

from visionmlp.models.architecture import IMAGENET_STEM_STRIDE, Architecture, Variant
from visionmlp.models.comparison.three_branch import Branches, FourStageFrame, OnChannelsLast, four_stages
from visionmlp.models.parts import named

# For each stage, the length of a region and the shifts that its blocks take in turn. Further stages repeat the last.
_REGIONS = ((4, (0, 2)), (3, (0, 2)), (3, (0, 1, 2)), (2, (0, 1)))


class RegionMixer(nn.Module):
    """Rotates each line by `shift`, cuts it into regions of ρ positions, and mixes each region as one vector.

    A bottleneck acts on v[c·ρ + t] = U[(a·ρ + t − shift) mod length, c] for region a, so a short last region is
    completed from the line's start. Then the surplus is dropped and the rotation undone.
    """

    def __init__(self, channels: int, region: int, shift: int, axis: int) -> None:
        super().__init__()
        self.region, self.shift, self.axis = region, shift, axis
        hidden = max(1, channels // 2)
        self.bottleneck = named(
            fc1=nn.Linear(region * channels, hidden, bias=False),
            norm=OnChannelsLast(nn.BatchNorm2d(hidden)),
            act=nn.ReLU(),
            fc2=nn.Linear(hidden, region * channels),
        )

    def forward(self, x: Tensor) -> Tensor:
        lines = x.transpose(self.axis, 2)  # (B, lines, length, C)
        length = lines.shape[2]
        regions = _wrapped(lines, -self.shift, length + -length % self.region).unflatten(2, (-1, self.region))
        mixed = self.bottleneck(regions.transpose(-1, -2).flatten(-2))  # (B, lines, regions, C·ρ)
        lines = mixed.unflatten(-1, (-1, self.region)).transpose(-1, -2).flatten(2, 3)
        return _wrapped(lines[:, :, :length], self.shift, length).transpose(self.axis, 2)


def _wrapped(lines: Tensor, start: int, count: int) -> Tensor:
    """`count` positions from `start` on, with each line taken as a ring."""
    if start == 0 and count == lines.shape[2]:
        return lines
    return lines.index_select(2, torch.arange(start, start + count, device=lines.device) % lines.shape[2])


torch.fx.wrap("_wrapped")


class HireMLP(FourStageFrame):
    def default_strides(self, map_side: int) -> tuple[int, ...]:
        strides, table_12 = super().default_strides(map_side), Architecture.default_strides(self, map_side)
        # Even with its own stem, the last stage keeps its resolution at the small sizes where Table 12 says so.
        keeps = len(strides) > 1 and table_12[0] < IMAGENET_STEM_STRIDE and table_12[-1] == 1
        return (*strides[:-1], 1) if keeps else strides

    def map_norm(self, channels: int) -> nn.Module:
        return nn.BatchNorm2d(channels)

    def after_convolution(self, channels: int) -> dict[str, nn.Module]:
        return {"norm": self.map_norm(channels), "act": nn.ReLU()}

    def branches(self, stage: int, index: int) -> Branches:
        channels, (region, shifts) = self.widths[stage], _REGIONS[min(stage, len(_REGIONS) - 1)]
        shift = shifts[index % len(shifts)]
        return Branches(
            RegionMixer(channels, region, shift, axis=1),
            RegionMixer(channels, region, shift, axis=2),
            nn.Linear(channels, channels),
        )


VARIANTS = {
    "hiremlp_t": Variant(HireMLP, four_stages(2, 2, 4, 2)),
    "hiremlp_s": Variant(HireMLP, four_stages(3, 4, 10, 3)),
    "hiremlp_b": Variant(HireMLP, four_stages(4, 6, 24, 3)),
    "hiremlp_l": Variant(HireMLP, four_stages(4, 6, 24, 3, widths=(96, 192, 384, 768))),
}
