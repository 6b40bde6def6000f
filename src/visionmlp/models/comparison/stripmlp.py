"""Strip-MLP (Cao et al., 2023)."""

import math
from typing import ClassVar, Self

from pydantic import PositiveInt
from timm.layers import DropPath
from timm.layers.grn import GlobalResponseNorm
from torch import Tensor, nn

from visionmlp.core.errors import UserError
from visionmlp.models.architecture import Architecture, StageFloats, Variant
from visionmlp.models.comparison.strip_mixer import StripMixer, depthwise
from visionmlp.models.parts import PatchConv, named
from visionmlp.models.pyramid import CarryingEntry

_LARGEST_EXTENT = 7


class StripBlock(nn.Module):
    """Y = X + Drop(mix(X)), then Z = Y + Drop(MLP(Y)) with a ConvNeXt V2 block's layers as the MLP."""

    def __init__(self, channels: int, mix: nn.Module, ratio: float, drop_path: float) -> None:
        super().__init__()
        hidden = max(1, round(channels * ratio))
        self.mix = mix
        self.mlp = named(
            depthwise=depthwise(channels, 7, 7),
            norm=nn.LayerNorm(channels),
            fc1=nn.Linear(channels, hidden),
            act=nn.GELU(),
            response_norm=GlobalResponseNorm(hidden),
            fc2=nn.Linear(hidden, channels),
        )
        self.drop_path = DropPath(drop_path)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.drop_path(self.mix(x))
        return x + self.drop_path(self.mlp(x))


class SkipEntry(CarryingEntry):
    """Patch merging M, plus the sum S of a skip from each map that the last entry carried. It carries M and S on."""

    def __init__(self, in_channels: int, out_channels: int, stride: int, skips: int) -> None:
        super().__init__()
        self.merge = PatchConv(in_channels, out_channels, stride, bias=False)
        # A skip is depthwise: where the width doubles, input channel c feeds output channels 2c and 2c + 1.
        groups = math.gcd(in_channels, out_channels)
        self.skips = nn.ModuleList()
        for _ in range(skips):
            self.skips.append(PatchConv(in_channels, out_channels, stride, groups=groups, bias=False))

    def forward(self, x: Tensor, carried: list[Tensor]) -> Tensor:
        merged = self.merge(x)
        skipped = [skip(earlier) for skip, earlier in zip(self.skips, carried, strict=True)]
        carried[:] = [merged, sum(skipped[1:], skipped[0])] if skipped else [merged]
        return sum(carried[1:], merged)


class StripMLP(Architecture):
    fixed_size: ClassVar[bool] = True
    weights_follow_size: ClassVar[bool] = False
    patch_bias: ClassVar[bool] = False
    per_stage: ClassVar[tuple[str, ...]] = ("depths", "mlp_ratio")

    mlp_ratio: StageFloats = (3.0,)
    strip_channels: PositiveInt = 2
    local_extent: PositiveInt | None = None

    def resolved(self, map_side: int) -> Self:
        resolved = super().resolved(map_side)
        for width in resolved.widths:
            if width % (2 * self.strip_channels):
                raise UserError(f"a width of {width} is not a multiple of twice strip_channels={self.strip_channels}.")
        extent = self.local_extent or min(_LARGEST_EXTENT, *resolved.map_size(len(resolved.widths) - 1))
        return resolved.model_copy(update={"local_extent": extent})

    def entry(self, stage: int) -> nn.Module:
        if stage == 0:
            return nn.Identity()
        return SkipEntry(self.widths[stage - 1], self.widths[stage], self.strides[stage], skips=min(stage - 1, 2))

    def block(self, stage: int, index: int, drop_path: float) -> nn.Module:
        channels = self.widths[stage]
        mix = StripMixer(channels, self.map_size(stage), self.strip_channels, self.local_extent or _LARGEST_EXTENT)
        return StripBlock(channels, mix, self.mlp_ratio[stage], drop_path)

    def drop_path_of(self, block: int) -> float:
        return self.drop_path_rate


VARIANTS = {
    "stripmlp_lt": Variant(StripMLP, {"width": 80, "depths": (2, 2, 6, 2)}),
    "stripmlp_t": Variant(StripMLP, {"width": 80, "depths": (2, 2, 12, 2)}),
    "stripmlp_s": Variant(StripMLP, {"width": 96, "depths": (2, 2, 18, 2), "strip_channels": 4}),
    "stripmlp_b": Variant(StripMLP, {"width": 112, "depths": (2, 2, 18, 2), "strip_channels": 4}),
}
