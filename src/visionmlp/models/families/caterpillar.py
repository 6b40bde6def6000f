"""Caterpillar (Sun et al., arXiv 2305.17644) with its ablations, and sMLPNet, which it extends."""

import math
from typing import Annotated, Any, ClassVar, Literal, Self

import torch
from pydantic import Field, NonNegativeInt
from timm.layers import DropPath
from torch import Tensor, nn

from visionmlp.config.options import CommaSeparated
from visionmlp.core.errors import UserError
from visionmlp.layers import SPC, SparseMLP
from visionmlp.layers.directions import shortest_form
from visionmlp.layers.shift import Padding
from visionmlp.layers.spc import Merge
from visionmlp.models.architecture import Architecture, StageFloats, Unbracketed, Variant, nano, pyramid_strides
from visionmlp.models.parts import BranchGate, DepthwiseConv, NormAct, PooledConv, channel_mlp, named

Combine = Literal["local_global", "global_local", "two_residual", "sum", "weighted_sum", "concat_reduce"]
StageShifts = Annotated[tuple[NonNegativeInt, ...], Field(min_length=1), CommaSeparated, Unbracketed]
Names = Annotated[tuple[str, ...], CommaSeparated, Unbracketed]

_SPC_ARGUMENTS = ("directions", "shift", "padding", "merge")
_LONGEST_SHIFT_OFF_THE_MAP = 64
_NEIGHBOUR_WEIGHT = 0.35


class CaterpillarBlock(nn.Module):
    """With L = local∘GELU∘BN and G = sMLP∘GELU∘BN, by default:

        Y = X + Drop(G(L(X)))
        Z = Y + Drop(MLP(LN(Y)))

    The paper's equations put each norm after its module. Its prose and its published models put it before, as here.
    """

    def __init__(
        self,
        channels: int,
        size: tuple[int, int],
        local: nn.Module,
        combine: Combine,
        ratio: float,
        drop_path: float,
        dynamic_size: bool = False,
    ) -> None:
        super().__init__()
        self.combine = combine
        self.local_mix = named(norm=NormAct(channels), mix=local)
        self.global_mix = named(norm=NormAct(channels), mix=SparseMLP(channels, *size, dynamic_size=dynamic_size))
        if combine == "weighted_sum":
            self.gate = BranchGate(channels, 2)
        elif combine == "concat_reduce":
            self.reduce = nn.Linear(2 * channels, channels, bias=False)
        self.mlp = channel_mlp(channels, ratio)
        self.drop_path = DropPath(drop_path)

    def forward(self, x: Tensor) -> Tensor:
        if self.combine == "two_residual":
            x = x + self.local_mix(x)
        x = x + self.drop_path(self.mix_tokens(x))
        return x + self.drop_path(self.mlp(x))

    def mix_tokens(self, x: Tensor) -> Tensor:
        match self.combine:
            case "local_global":
                return self.global_mix(self.local_mix(x))
            case "global_local":
                return self.local_mix(self.global_mix(x))
            case "two_residual":
                return self.global_mix(x)
            case "sum":
                return self.local_mix(x) + self.global_mix(x)
            case "weighted_sum":
                return self.gate(self.local_mix(x), self.global_mix(x))
            case "concat_reduce":
                return self.reduce(torch.cat([self.local_mix(x), self.global_mix(x)], dim=-1))


class SPCArchitecture(Architecture):
    """The arguments of a family that is built on SPC."""

    any_size_backbone: ClassVar[bool] = True

    # Left to right, so that a number that is typed as text is not taken for a list of one.
    directions: int | Names = Field(4, union_mode="left_to_right")
    shift: NonNegativeInt | StageShifts = Field(1, union_mode="left_to_right")
    padding: Padding = "zeros"
    merge: Merge = "reduce_concat_fuse"

    def shifts(self) -> tuple[int, ...]:
        """One for each stage."""
        shifts = (self.shift,) if isinstance(self.shift, int) else self.shift
        if len(shifts) == 1:
            return shifts * len(self.widths)
        if len(shifts) != len(self.widths):
            raise UserError(f"shift is {list(shifts)}, but the widths {list(self.widths)} need one value a stage.")
        return shifts

    def spc_arguments(self, stage: int) -> dict[str, Any]:
        arguments = {name: getattr(self, name) for name in _SPC_ARGUMENTS}
        return arguments | {"shift": self.shifts()[stage]}

    def with_output_stride(self, output_stride: int) -> Self:
        """Like a convolution's dilation, the shift grows by the strides that were left out."""
        limited = super().with_output_stride(output_stride)
        shifts = []
        for stage, shift in enumerate(self.shifts()):
            dilation = math.prod(self.strides[: stage + 1]) // math.prod(limited.strides[: stage + 1])
            shifts.append(shift * dilation)
        return limited.model_copy(update={"shift": tuple(shifts)})

    def resolved(self, map_side: int) -> Self:
        resolved = super().resolved(map_side)
        shifts = resolved.shifts()
        # The map gets a frame as wide as the shift, at a cost in memory that no weight shows.
        if max(shifts) > (limit := max(*resolved.map_size(0), _LONGEST_SHIFT_OFF_THE_MAP)):
            raise UserError(f"shift={max(shifts)} moves everything off the map. The limit is {limit}.")
        for stage, shift in enumerate(shifts):
            side = min(resolved.map_size(stage))
            if self.padding == "reflect" and side <= shift:
                raise UserError(
                    f"padding=reflect needs maps longer than shift={shift}, and one has a side of {side}. "
                    "Use another padding, a smaller shift, smaller strides or larger images."
                )
        # Equal networks get equal arguments, in the form that every release reads if there is one.
        shortest = {
            "directions": shortest_form(self.directions),
            "shift": shifts if len(set(shifts)) > 1 else shifts[0],
        }
        return resolved.model_copy(update=shortest)


class Caterpillar(SPCArchitecture):
    fixed_size: ClassVar[bool] = True
    patch_bias: ClassVar[bool] = False
    per_stage: ClassVar[tuple[str, ...]] = ("depths", "mlp_ratio")

    mlp_ratio: StageFloats = (3.0,)
    combine: Combine = "local_global"
    local: Literal["spc", "dwconv", "identity"] = "spc"

    def resolved(self, map_side: int) -> Self:
        for name in _SPC_ARGUMENTS:
            value = getattr(self, name)
            if self.local != "spc" and value != Caterpillar.model_fields[name].default:
                raise UserError(f"{name}={value} is an argument of SPC, which local={self.local} leaves out.")
        return super().resolved(map_side)

    def with_output_stride(self, output_stride: int) -> Self:
        limited = super().with_output_stride(output_stride)
        return limited if self.local == "spc" else limited.model_copy(update={"shift": self.shift})

    def block(self, stage: int, index: int, drop_path: float) -> CaterpillarBlock:
        size, local, ratio = self.map_size(stage), self._local_mixer(stage), self.mlp_ratio[stage]
        return CaterpillarBlock(self.widths[stage], size, local, self.combine, ratio, drop_path, self.dynamic_img_size)

    def _local_mixer(self, stage: int) -> nn.Module:
        channels = self.widths[stage]
        if self.local == "spc":
            return SPC(channels, **self.spc_arguments(stage))
        return DepthwiseConv(channels) if self.local == "dwconv" else nn.Identity()


class PooledCaterpillar(Caterpillar):
    """Our layout for short runs. Its blocks are the paper's.

    It shrinks a map by max-pooling, which makes the result depend less on an object's exact position. And its sparse
    MLPs start by looking at each position's neighbours, which random matrices take many epochs to learn.
    """

    def stem(self) -> nn.Module:
        return named(conv=PooledConv(self.in_chans, self.widths[0], self.strides[0], kernel=3))

    def entry(self, stage: int) -> nn.Module:
        if stage == 0:
            return nn.Identity()
        return PooledConv(self.widths[stage - 1], self.widths[stage], self.strides[stage], kernel=1)

    def block(self, stage: int, index: int, drop_path: float) -> CaterpillarBlock:
        block = super().block(stage, index, drop_path)
        for layer in block.global_mix.modules():
            if isinstance(layer, SparseMLP):
                _start_at_neighbours(layer.along_width)
                _start_at_neighbours(layer.along_height)
        return block

    def default_strides(self, map_side: int) -> tuple[int, ...]:
        halves = [True] * (len(self.widths) - 1)
        return pyramid_strides(min(self.img_size), halves, map_side, smallest_halved_side=4)


@torch.no_grad()
def _start_at_neighbours(layer: nn.Linear) -> None:
    layer.bias.zero_()
    layer.weight.zero_()
    layer.weight.diagonal(1).fill_(_NEIGHBOUR_WEIGHT)
    layer.weight.diagonal(-1).fill_(_NEIGHBOUR_WEIGHT)


VARIANTS = {
    "caterpillar_nano": nano(Caterpillar, widths=(48, 96), depths=(2, 3), mlp_ratio=2),
    "caterpillar_nano_v2": nano(PooledCaterpillar, widths=(48, 96, 128), depths=(1, 1, 1), mlp_ratio=2, directions=5),
    "caterpillar_mi": Variant(Caterpillar, {"width": 40, "depths": (2, 6, 10, 2)}),
    "caterpillar_tx": Variant(Caterpillar, {"width": 60, "depths": (2, 8, 14, 2)}),
    "caterpillar_t72": Variant(Caterpillar, {"width": 72, "depths": (2, 8, 14, 2)}),
    "caterpillar_t": Variant(Caterpillar, {"width": 80, "depths": (2, 8, 14, 2)}),
    "caterpillar_s": Variant(Caterpillar, {"width": 96, "depths": (2, 10, 24, 2)}),
    "caterpillar_b": Variant(Caterpillar, {"width": 112, "depths": (2, 10, 24, 2)}),
    "smlpnet_t": Variant(Caterpillar, {"width": 80, "depths": (2, 8, 14, 2), "local": "dwconv"}),
    "smlpnet_s": Variant(Caterpillar, {"width": 96, "depths": (2, 10, 24, 2), "local": "dwconv"}),
    "smlpnet_b": Variant(Caterpillar, {"width": 112, "depths": (2, 10, 24, 2), "local": "dwconv"}),
}
