"""Caterpillar (Sun et al., arXiv 2305.17644) with its ablations, and sMLPNet, which it extends."""

from typing import Any, ClassVar, Literal, Self

import torch
from pydantic import NonNegativeInt
from timm.layers import DropPath
from torch import Tensor, nn

from visionmlp.core.errors import UserError
from visionmlp.layers import SPC, SparseMLP
from visionmlp.layers.shift import Padding
from visionmlp.layers.spc import Merge
from visionmlp.models.architecture import Architecture, StageFloats, Variant, nano, pyramid_strides
from visionmlp.models.parts import BranchGate, DepthwiseConv, NormAct, PooledConv, channel_mlp, named

Combine = Literal["local_global", "global_local", "two_residual", "sum", "weighted_sum", "concat_reduce"]

_LONGEST_SHIFT_OFF_THE_MAP = 64
_NEIGHBOUR_WEIGHT = 0.35


class CaterpillarBlock(nn.Module):
    """With L = local∘GELU∘BN and G = sMLP∘GELU∘BN, by default:

        Y = X + Drop(G(L(X)))
        Z = Y + Drop(MLP(LN(Y)))

    The paper's equations put each norm after its module. Its prose and its published models put it before, as here.
    """

    def __init__(
        self, channels: int, size: tuple[int, int], local: nn.Module, combine: Combine, ratio: float, drop_path: float
    ) -> None:
        super().__init__()
        self.combine = combine
        self.local_mix = named(norm=NormAct(channels), mix=local)
        self.global_mix = named(norm=NormAct(channels), mix=SparseMLP(channels, *size))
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

    directions: int = 4
    shift: NonNegativeInt = 1
    padding: Padding = "zeros"
    merge: Merge = "reduce_concat_fuse"

    def spc_arguments(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("directions", "shift", "padding", "merge")}

    def resolved(self, map_side: int) -> Self:
        resolved = super().resolved(map_side)
        # The map gets a frame as wide as the shift, at a cost in memory that no weight shows.
        if self.shift > (limit := max(*resolved.map_size(0), _LONGEST_SHIFT_OFF_THE_MAP)):
            raise UserError(f"shift={self.shift} moves everything off the map. The limit is {limit}.")
        side = min(resolved.map_size(len(resolved.widths) - 1))
        if self.padding == "reflect" and side <= self.shift:
            raise UserError(
                f"padding=reflect needs maps longer than shift={self.shift}, and the last has a side of {side}. "
                "Use another padding, a smaller shift, smaller strides or larger images."
            )
        return resolved


class Caterpillar(SPCArchitecture):
    fixed_size: ClassVar[bool] = True
    patch_bias: ClassVar[bool] = False
    per_stage: ClassVar[tuple[str, ...]] = ("depths", "mlp_ratio")

    mlp_ratio: StageFloats = (3.0,)
    combine: Combine = "local_global"
    local: Literal["spc", "dwconv", "identity"] = "spc"

    def resolved(self, map_side: int) -> Self:
        for name, value in self.spc_arguments().items():
            if self.local != "spc" and value != Caterpillar.model_fields[name].default:
                raise UserError(f"{name}={value} is an argument of SPC, which local={self.local} leaves out.")
        return super().resolved(map_side)

    def block(self, stage: int, index: int, drop_path: float) -> CaterpillarBlock:
        channels = self.widths[stage]
        size, local, ratio = self.map_size(stage), self._local_mixer(channels), self.mlp_ratio[stage]
        return CaterpillarBlock(channels, size, local, self.combine, ratio, drop_path)

    def _local_mixer(self, channels: int) -> nn.Module:
        if self.local == "spc":
            return SPC(channels, **self.spc_arguments())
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
