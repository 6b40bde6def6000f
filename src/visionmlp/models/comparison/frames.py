"""The stems and transitions around the three-branch block: ViP's two stages, and CycleMLP's four."""

from typing import ClassVar, Literal, Self

from torch import nn

from visionmlp.core.errors import UserError
from visionmlp.models.architecture import IMAGENET_STEM_STRIDE, StageFloats
from visionmlp.models.comparison.three_branch import ThreeBranchArchitecture
from visionmlp.models.parts import PatchConv, named

_VIP_PATCH = 7
_WIDENED_SIDE = 14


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

    def stem(self) -> nn.Module:
        return named(conv=PatchConv(self.in_chans, self.widths[0], self.strides[0], bias=True))

    def entry(self, stage: int) -> nn.Module:
        if stage == 0:
            return nn.Identity()
        return PatchConv(self.widths[stage - 1], self.widths[stage], self.strides[stage], bias=True)


class OverlappingStem(PatchConv):
    """7×7 with a stride of 4. Like a patch stem, it fills up an image whose side is not a multiple of that."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        nn.Conv2d.__init__(self, in_channels, out_channels, 7, IMAGENET_STEM_STRIDE, padding=2)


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
        is_patch = self.stem_type == "patch"
        conv = PatchConv(self.in_chans, width, stride, bias=True) if is_patch else OverlappingStem(self.in_chans, width)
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
