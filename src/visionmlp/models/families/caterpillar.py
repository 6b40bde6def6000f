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
from visionmlp.models.architecture import Architecture, StageFloats, Variant, nano
from visionmlp.models.parts import (
    BranchGate,
    DepthwiseConv,
    NormAct,
    PatchConv,
    channel_mlp,
    mix_channels,
    named,
    recomputing_pays,
)
from visionmlp.speed.recompute import BatchNorm, GeluThenSparseMLP, GeluThenSPC, can_recompute, norm_then_branch

Combine = Literal["local_global", "global_local", "two_residual", "sum", "weighted_sum", "concat_reduce"]

_NORM = {"": nn.Sequential, "norm": NormAct, "norm.bn": nn.BatchNorm2d}
_LOCAL = _NORM | {"mix": SPC} | dict.fromkeys(["mix.reduce", "mix.fuse"], nn.Linear)
_GLOBAL = _NORM | {"mix": SparseMLP} | dict.fromkeys(["mix.along_width", "mix.along_height", "mix.fuse"], nn.Linear)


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
        recompute: bool,
    ) -> None:
        super().__init__()
        self.combine, self.recompute = combine, recompute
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
            x = x + self._local(x)
        x = x + self.drop_path(self._mix_tokens(x))
        return x + self.drop_path(mix_channels(self.mlp, x, self.recompute))

    def _mix_tokens(self, x: Tensor) -> Tensor:
        match self.combine:
            case "local_global":
                return self._global(self._local(x))
            case "global_local":
                return self._local(self._global(x))
            case "two_residual":
                return self._global(x)
            case "sum":
                return self._local(x) + self._global(x)
            case "weighted_sum":
                return self.gate(self._local(x), self._global(x))
            case "concat_reduce":
                return self.reduce(torch.cat([self._local(x), self._global(x)], dim=-1))

    def _local(self, x: Tensor) -> Tensor:
        mixer: Any = self.local_mix
        if self.recompute and can_recompute(x, mixer, _LOCAL) and mixer.mix.padding == "zeros":
            return norm_then_branch(x, BatchNorm(mixer.norm.bn), GeluThenSPC(mixer.mix))
        return mixer(x)

    def _global(self, x: Tensor) -> Tensor:
        mixer: Any = self.global_mix
        if self.recompute and can_recompute(x, mixer, _GLOBAL, unbiased=["mix.fuse"]):
            return norm_then_branch(x, BatchNorm(mixer.norm.bn), GeluThenSparseMLP(mixer.mix))
        return mixer(x)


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
        side = min(resolved.map_size(len(resolved.widths) - 1))
        if self.padding == "reflect" and side <= self.shift:
            raise UserError(
                f"padding=reflect needs maps longer than shift={self.shift}, and the last has a side of {side}. "
                "Use another padding, a smaller shift, smaller strides or larger images."
            )
        return resolved


class Caterpillar(SPCArchitecture):
    fixed_size: ClassVar[bool] = True
    per_stage: ClassVar[tuple[str, ...]] = ("depths", "mlp_ratio")

    mlp_ratio: StageFloats = (3.0,)
    combine: Combine = "local_global"
    local: Literal["spc", "dwconv", "identity"] = "spc"

    def resolved(self, map_side: int) -> Self:
        for name, value in self.spc_arguments().items():
            if self.local != "spc" and value != Caterpillar.model_fields[name].default:
                raise UserError(f"{name}={value} is an argument of SPC, which local={self.local} leaves out.")
        return super().resolved(map_side)

    def stem(self) -> nn.Module:
        return named(conv=PatchConv(self.in_chans, self.widths[0], self.strides[0], bias=False))

    def entry(self, stage: int) -> nn.Module:
        if stage == 0:
            return nn.Identity()
        return PatchConv(self.widths[stage - 1], self.widths[stage], self.strides[stage], bias=False)

    def block(self, stage: int, index: int, drop_path: float) -> nn.Module:
        channels = self.widths[stage]
        size, local, ratio = self.map_size(stage), self._local_mixer(channels), self.mlp_ratio[stage]
        return CaterpillarBlock(channels, size, local, self.combine, ratio, drop_path, recomputing_pays(self))

    def final_norm(self) -> nn.Module:
        return nn.BatchNorm2d(self.widths[-1])

    def _local_mixer(self, channels: int) -> nn.Module:
        if self.local == "spc":
            return SPC(channels, **self.spc_arguments())
        return DepthwiseConv(channels) if self.local == "dwconv" else nn.Identity()


VARIANTS = {
    "caterpillar_nano": nano(Caterpillar, widths=(48, 96), depths=(2, 3), mlp_ratio=2),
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
