"""Caterpillar (Sun et al., arXiv 2305.17644) with its ablations, and sMLPNet, which it extends."""

import math
from functools import partial
from typing import Annotated, Any, ClassVar, Literal, Self

import torch
from pydantic import Field, NonNegativeInt
from timm.layers import DropPath
from torch import Tensor, nn

from visionmlp.config.mixers import Mixer, find_mixer
from visionmlp.config.options import CommaSeparated
from visionmlp.core.errors import UserError
from visionmlp.layers import SPC, SparseMLP
from visionmlp.layers.spc import Merge, Padding, shortest_form
from visionmlp.models.architecture import Architecture, StageFloats, Unbracketed, Variant, lite, nano, pyramid_strides
from visionmlp.models.parts import BranchGate, DepthwiseConv, NormAct, PooledConv, build_mixer, channel_mlp, named

Combine = Literal["local_global", "global_local", "two_residual", "sum", "weighted_sum", "concat_reduce"]
StageShifts = Annotated[tuple[NonNegativeInt, ...], Field(min_length=1), CommaSeparated, Unbracketed]
Names = Annotated[tuple[str, ...], CommaSeparated, Unbracketed]

_SPC_ARGUMENTS = ("directions", "shift", "padding", "merge")
_LONGEST_SHIFT_OFF_THE_MAP = 64
_NEIGHBOUR_WEIGHT = 0.35
_LOCAL_MIXERS: dict[str, Mixer] = {"spc": SPC, "dwconv": DepthwiseConv, "identity": nn.Identity}


class CaterpillarBlock(nn.Module):
    """With L = local∘GELU∘BN and G = sMLP∘GELU∘BN, by default:

        Y = X + Drop(G(L(X)))
        Z = Y + Drop(MLP(LN(Y)))

    The paper's equations put each norm after its module. Its prose and its published models put it before, as here.

    Args:
        size: the height and width of the map. Maps are (B, height, width, channels).
        local: builds the local mixer, as `local(channels)`.
        global_mixer: builds the global mixer, as `global_mixer(channels, height, width)`.
    """

    def __init__(
        self,
        channels: int,
        size: tuple[int, int],
        local: Mixer = SPC,
        global_mixer: Mixer = SparseMLP,
        combine: Combine = "local_global",
        ratio: float = 3.0,
        drop_path: float = 0.0,
    ) -> None:
        super().__init__()
        self.combine = combine
        self.local_mix = named(norm=NormAct(channels), mix=build_mixer(local, channels=channels))
        mix = build_mixer(global_mixer, channels=channels, height=size[0], width=size[1])
        self.global_mix = named(norm=NormAct(channels), mix=mix)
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
        limit = max(*resolved.map_size(0), _LONGEST_SHIFT_OFF_THE_MAP)
        if max(shifts) > limit:
            raise UserError(f"shift={max(shifts)} moves everything off the map. The limit is {limit}.")
        for stage, shift in enumerate(shifts):
            side = min(resolved.map_size(stage))
            if self.padding == "reflect" and side <= shift:
                raise UserError(
                    f"padding=reflect needs maps longer than shift={shift}, and one has a side of {side}. "
                    "Use another padding, a smaller shift, smaller strides or larger images."
                )
        # Equal networks get equal arguments.
        shortest = {
            "directions": shortest_form(self.directions),
            "shift": shifts if len(set(shifts)) > 1 else shifts[0],
        }
        return resolved.model_copy(update=shortest)


class Caterpillar(SPCArchitecture):
    fixed_size: ClassVar[bool] = True
    patch_bias: ClassVar[bool] = False

    mlp_ratio: StageFloats = (3.0,)
    combine: Combine = "local_global"
    local: str = "spc"
    global_mixer: str | None = None  # in place of the sparse MLP

    @property
    def weights_follow_size(self) -> bool:  # type: ignore[override]
        return _is_kind_of(self._global_mixer(), SparseMLP)

    def resolved(self, map_side: int) -> Self:
        if not _is_kind_of(self._local_mixer(), SPC):
            for name in _SPC_ARGUMENTS:
                value = getattr(self, name)
                if value not in (Caterpillar.model_fields[name].default, type(self).model_fields[name].default):
                    raise UserError(f"{name}={value} is an argument of SPC, which local={self.local} leaves out.")
        return super().resolved(map_side)

    def with_output_stride(self, output_stride: int) -> Self:
        limited = super().with_output_stride(output_stride)
        if _is_kind_of(self._local_mixer(), SPC):
            return limited
        return limited.model_copy(update={"shift": self.shift})

    def block(self, stage: int, index: int, drop_path: float) -> CaterpillarBlock:
        # A subclass of one of our mixers takes that mixer's arguments too.
        local, global_mixer = self._local_mixer(), self._global_mixer()
        if _is_kind_of(local, SPC):
            local = partial(local, **self.spc_arguments(stage))
        if _is_kind_of(global_mixer, SparseMLP) and self.dynamic_img_size:
            global_mixer = partial(global_mixer, dynamic_size=True)
        size, ratio = self.map_size(stage), self.mlp_ratio[stage]
        return CaterpillarBlock(self.widths[stage], size, local, global_mixer, self.combine, ratio, drop_path)

    def _local_mixer(self) -> Mixer:
        return _LOCAL_MIXERS.get(self.local) or find_mixer("local", self.local, _LOCAL_MIXERS)

    def _global_mixer(self) -> Mixer:
        if self.global_mixer is None:
            return SparseMLP
        return find_mixer("global_mixer", self.global_mixer)


def _is_kind_of(mixer: Mixer, ours: type[nn.Module]) -> bool:
    return isinstance(mixer, type) and issubclass(mixer, ours)


class PooledCaterpillar(Caterpillar):
    """Our layout for short runs. Its blocks are the paper's.

    It shrinks a map by max-pooling, which makes the result depend less on an object's exact position. And its sparse
    MLPs start by looking at each position's neighbours, which random matrices take many epochs to learn.
    """

    directions: int | Names = Field(5, union_mode="left_to_right")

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
                for linear in (layer.along_width, layer.along_height):
                    nn.init.zeros_(linear.bias)
                    weight = linear.weight.detach().zero_()
                    weight.diagonal(1).fill_(_NEIGHBOUR_WEIGHT)
                    weight.diagonal(-1).fill_(_NEIGHBOUR_WEIGHT)
        return block

    def default_strides(self, map_side: int) -> tuple[int, ...]:
        halves = [True] * (len(self.widths) - 1)
        return pyramid_strides(min(self.img_size), halves, map_side, smallest_halved_side=4)


VARIANTS = {
    "caterpillar_nano": nano(Caterpillar, widths=(48, 96), depths=(2, 3), mlp_ratio=2),
    "caterpillar_nano_v2": nano(PooledCaterpillar, widths=(48, 96, 128), depths=(1, 1, 1), mlp_ratio=2),
    "caterpillar_lite": lite(Caterpillar, mlp_ratio=2, directions=5, dynamic_img_size=True),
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
