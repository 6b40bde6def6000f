"""The block and frames that ViP, DynaMixer, CycleMLP, Hire-MLP and Wave-MLP share. They differ in three branches."""

from abc import abstractmethod
from collections.abc import Callable
from typing import ClassVar, Literal, NamedTuple, Self

from timm.layers import DropPath, LayerNorm2d
from torch import Tensor, nn

from visionmlp.core.errors import UserError
from visionmlp.models.architecture import IMAGENET_STEM_STRIDE, Architecture, StageFloats
from visionmlp.models.parts import BranchGate, PatchConv, channel_mlp, channels_first, channels_last, named

_VIP_PATCH = 7
_WIDENED_SIDE = 14


class OnChannelsLast(nn.Sequential):
    """Layers that are made for (B, C, H, W), applied to (B, H, W, C)."""

    def forward(self, input: Tensor) -> Tensor:
        return channels_last(super().forward(channels_first(input)))


class Branches(NamedTuple):
    """Three modules from (B, H, W, C) to the same shape."""

    along_height: nn.Module
    along_width: nn.Module
    along_channels: nn.Module


class ThreeBranchBlock(nn.Module):
    """With the family's norm N, and U = N(X):

    Y = X + Drop(Linear(Gate(along_height(U), along_width(U), along_channels(U))))
    Z = Y + Drop(MLP(N(Y)))
    """

    def __init__(
        self, channels: int, branches: Branches, norm: Callable[[int], nn.Module], ratio: float, drop_path: float
    ) -> None:
        super().__init__()
        self.norm = norm(channels)
        self.along_height, self.along_width, self.along_channels = branches
        self.gate = BranchGate(channels, 3)
        self.project = nn.Linear(channels, channels)
        self.mlp = channel_mlp(channels, ratio)
        self.mlp.norm = norm(channels)
        self.drop_path = DropPath(drop_path)

    def forward(self, x: Tensor) -> Tensor:
        normed = self.norm(x)
        mixed = self.gate(self.along_height(normed), self.along_width(normed), self.along_channels(normed))
        x = x + self.drop_path(self.project(mixed))
        return x + self.drop_path(self.mlp(x))


class ThreeBranchArchitecture(Architecture):
    per_stage: ClassVar[tuple[str, ...]] = ("depths", "mlp_ratio")

    mlp_ratio: StageFloats

    @abstractmethod
    def branches(self, stage: int, index: int) -> Branches:
        """The token mixers of one block."""

    def block(self, stage: int, index: int, drop_path: float) -> nn.Module:
        branches = self.branches(stage, index)
        return ThreeBranchBlock(self.widths[stage], branches, self._block_norm, self.mlp_ratio[stage], drop_path)

    def drop_path_of(self, block: int) -> float:
        return self.drop_path_rate * block / max(sum(self.depths) - 1, 1)

    def map_norm(self, channels: int) -> nn.Module:
        """The family's norm, on (B, C, H, W)."""
        return LayerNorm2d(channels, eps=1e-5)

    def final_norm(self) -> nn.Module:
        return self.map_norm(self.widths[-1])

    def _block_norm(self, channels: int) -> nn.Module:
        norm = self.map_norm(channels)
        return nn.LayerNorm(channels) if isinstance(norm, LayerNorm2d) else OnChannelsLast(norm)


class TwoStageFrame(ThreeBranchArchitecture):
    """ViP and DynaMixer. On small images their patches are twice a pyramid's (Table 12 of the Caterpillar paper)."""

    fixed_size: ClassVar[bool] = True
    weights_follow_size: ClassVar[bool] = False

    mlp_ratio: StageFloats = (3.0,)

    def default_strides(self, map_side: int) -> tuple[int, ...]:
        stride = super().default_strides(map_side)[0]
        return (_VIP_PATCH if stride == IMAGENET_STEM_STRIDE else 2 * stride, *[2] * (len(self.widths) - 1))

    def resolved(self, map_side: int) -> Self:
        resolved = super().resolved(map_side)
        if self.width and self.width % _WIDENED_SIDE and resolved.map_size(0) == (_WIDENED_SIDE, _WIDENED_SIDE):
            # At 28 and 84 px the paper's models grow until the side divides the width: 192 becomes 196.
            return self.model_copy(update={"width": self.width + -self.width % _WIDENED_SIDE}).resolved(map_side)
        return resolved


class FourStageFrame(ThreeBranchArchitecture):
    """CycleMLP, Hire-MLP and Wave-MLP.

    Their own stem is a 7×7 convolution of stride 4, which the Caterpillar paper's runs kept on small images.
    Its Table 12 promises small patches there instead, and that is the default.
    """

    fixed_size: ClassVar[bool] = False

    mlp_ratio: StageFloats = (4.0,)
    stem_type: Literal["patch", "stride4"] | None = None

    def default_strides(self, map_side: int) -> tuple[int, ...]:
        strides = super().default_strides(map_side)
        if strides[0] == IMAGENET_STEM_STRIDE or self.stem_type == "stride4":
            return (IMAGENET_STEM_STRIDE, *[2] * (len(strides) - 1))
        return strides

    def resolved(self, map_side: int) -> Self:
        resolved = super().resolved(map_side)
        stride = resolved.strides[0]
        stem_type = self.stem_type or ("stride4" if stride == IMAGENET_STEM_STRIDE else "patch")
        if stem_type == "stride4" and stride != IMAGENET_STEM_STRIDE:
            raise UserError(f"stem_type=stride4 cannot have a stride of {stride}. Change strides, or the stem_type.")
        return resolved.model_copy(update={"stem_type": stem_type})

    def after_convolution(self, channels: int) -> dict[str, nn.Module]:
        """What follows the stem's convolution and each transition's."""
        return {}

    def stem(self) -> nn.Module:
        width, stride = self.widths[0], self.strides[0]
        if self.stem_type == "patch":
            conv = PatchConv(self.in_chans, width, stride)
        else:
            conv = PatchConv(self.in_chans, width, stride, kernel=7, padding=2)
        return named(conv=conv, **self.after_convolution(width))

    def entry(self, stage: int) -> nn.Module:
        if stage == 0:
            return nn.Identity()
        width, stride = self.widths[stage], self.strides[stage]
        kernel = 1 if stride == 1 else 3
        conv = nn.Conv2d(self.widths[stage - 1], width, kernel, stride, kernel // 2)
        return named(conv=conv, **self.after_convolution(width))


def four_stages(*depths: int, widths: tuple[int, ...] = (64, 128, 320, 512)) -> dict[str, tuple[int, ...]]:
    return {"widths": widths, "depths": depths}
