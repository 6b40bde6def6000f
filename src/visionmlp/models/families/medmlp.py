"""MedMLP (Zhou et al., MICCAI 2024). Part of it is reconstructed; docs/models.md says which."""

from typing import Annotated, ClassVar, Self

from pydantic import PositiveInt
from timm.layers import DropPath, LayerNorm2d
from torch import Tensor, nn

from visionmlp.config.mixers import Mixer, find_mixer
from visionmlp.config.options import CommaSeparated
from visionmlp.layers import AdaFC
from visionmlp.models.architecture import Architecture, StageFloats, StageInts, Unbracketed, Variant, lite, nano
from visionmlp.models.parts import PatchConv, build_mixer, channel_mlp, named

# The fourth of the paper's five stages keeps the third's resolution.
_PAPER_STAGES = 5
_STEADY_STAGE = 3


class AxisMix(nn.Module):
    """AdaFC, LayerNorm, AdaFC along lines: (..., L, segment) to the same shape, through `hidden` values."""

    def __init__(self, groups: int, segment: int, hidden: int, bases: int) -> None:
        super().__init__()
        self.encode = AdaFC(groups, segment, hidden, bases=bases)
        self.norm = nn.LayerNorm(hidden)
        self.decode = AdaFC(groups, segment, hidden, bases=bases, decode=True)

    def forward(self, lines: Tensor) -> Tensor:
        length = lines.shape[-2]  # With the same number in both layers, an export computes their blend once.
        hidden = self.norm(self.encode(lines.flatten(-2).contiguous(), length))
        return self.decode(hidden, length).view(lines.shape)


class MedMLPBlock(nn.Module):
    """With U = LN(X), and its channels cut into runs of `segment`:

    Y = X + Drop(along_height(U) + along_width(U))
    Z = Y + Drop(MLP(LN(Y)))

    Args:
        groups: of the two AdaFC bases, along the height and along the width.
        mixer: builds what takes the place of both axes, as `mixer(channels)`. Maps are (B, H, W, channels).
    """

    def __init__(
        self,
        channels: int,
        groups: tuple[int, int] = (7, 7),
        segment: int = 1,
        bases: int = 2,
        ratio: float = 4.0,
        drop_path: float = 0.0,
        mixer: Mixer | None = None,
    ) -> None:
        super().__init__()
        self.segment = segment
        self.norm = nn.LayerNorm(channels)
        if mixer is None:
            self.along_height = AxisMix(groups[0], segment, channels, bases)
            self.along_width = AxisMix(groups[1], segment, channels, bases)
        else:
            self.mix = build_mixer(mixer, channels=channels)
        self.mlp = channel_mlp(channels, ratio)
        self.drop_path = DropPath(drop_path)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.drop_path(self.mix_tokens(x))
        return x + self.drop_path(self.mlp(x))

    def mix_tokens(self, x: Tensor) -> Tensor:
        if hasattr(self, "mix"):
            return self.mix(self.norm(x))
        runs = self.norm(x).unflatten(-1, (-1, self.segment))  # (B, H, W, C/segment, segment)
        columns = self.along_height(runs.permute(0, 2, 3, 1, 4)).permute(0, 3, 1, 2, 4)
        rows = self.along_width(runs.transpose(2, 3)).transpose(2, 3)
        return (columns + rows).flatten(-2)


class MedMLP(Architecture):
    fixed_size: ClassVar[bool] = False
    any_size_backbone: ClassVar[bool] = True

    stem_width: PositiveInt = 32
    mlp_ratio: StageFloats = (4.0, 2.0, 3.0, 6.0, 6.0)
    segments: StageInts = (1, 2, 4, 8, 32)
    bases: PositiveInt = 2
    # For each stage, the most groups that a basis may have, or the exact numbers for (height, width).
    groups: Annotated[tuple[PositiveInt | tuple[PositiveInt, PositiveInt], ...], CommaSeparated, Unbracketed] = ()
    mixer: str | None = None  # in place of the two axes

    def resolved(self, map_side: int) -> Self:
        resolved = super().resolved(map_side)
        resolved.check_widths_divide("segments", resolved.segments)
        groups = tuple(map(resolved._groups_of, range(len(resolved.widths))))
        return resolved.model_copy(update={"groups": groups})

    def halves(self, stage: int) -> bool:
        return (stage, len(self.widths)) != (_STEADY_STAGE, _PAPER_STAGES)

    def levels(self) -> list[int]:
        return [stage for stage in super().levels() if self.halves(stage + 1) or self.strides[stage + 1] > 1]

    def stem(self) -> nn.Module:
        conv = PatchConv(self.in_chans, self.stem_width, self.strides[0])
        return named(conv=conv, norm=LayerNorm2d(self.stem_width, eps=1e-5))

    def entry(self, stage: int) -> nn.Module:
        if stage == 0:
            return PatchConv(self.stem_width, self.widths[0], 1)
        return super().entry(stage)

    def block(self, stage: int, index: int, drop_path: float) -> nn.Module:
        groups, segment, ratio = self._groups_of(stage), self.segments[stage], self.mlp_ratio[stage]
        mixer = None if self.mixer is None else find_mixer("mixer", self.mixer)
        return MedMLPBlock(self.widths[stage], groups, segment, self.bases, ratio, drop_path, mixer)

    def final_norm(self) -> nn.Module:
        return LayerNorm2d(self.widths[-1], eps=1e-5)

    def _groups_of(self, stage: int) -> tuple[int, int]:
        height, width = self.map_size(stage)
        asked = self.groups[stage] if self.groups else (height, width)
        if isinstance(asked, tuple):
            return asked
        return min(asked, height), min(asked, width)


VARIANTS = {
    "medmlp_nano": nano(MedMLP, widths=(32, 64), depths=(2, 2), mlp_ratio=3, segments=(2, 8)),
    "medmlp_lite": lite(MedMLP, mlp_ratio=3, segments=(2, 8, 32)),
    "medmlp_b0": Variant(MedMLP, {"widths": (42, 56, 96, 112, 224), "depths": (2, 4, 4, 4, 4)}),
    "medmlp_b1": Variant(MedMLP, {"widths": (48, 72, 96, 144, 320), "depths": (2, 4, 4, 4, 4)}),
    "medmlp_b2": Variant(MedMLP, {"widths": (64, 80, 160, 192, 352), "depths": (3, 6, 6, 6, 4)}),
    "medmlp_b3": Variant(MedMLP, {"widths": (88, 112, 192, 256, 448), "depths": (3, 6, 6, 6, 6)}),
}
