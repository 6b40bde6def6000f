"""Has the user changed this module? A faster form reads a module's weights, and may stand in for it only if not."""

from typing import NamedTuple

import torch
from timm.layers import DropPath
from torch import Tensor, nn

from visionmlp.layers import SPC, AdaFC, SparseMLP
from visionmlp.models.families.caterpillar import CaterpillarBlock
from visionmlp.models.families.medmlp import AxisMix, MedMLPBlock
from visionmlp.models.parts import DepthwiseConv, NormAct, PatchConv, PooledConv
from visionmlp.speed.compat import has_hooks, own_children, own_parameters


class Layout(NamedTuple):
    """A module as we build it: its class, the names of its own parameters, and its children in order."""

    kind: type[nn.Module]
    parameters: set[str]
    children: dict[str, "Layout"]


def _layout(kind: type[nn.Module], *parameters: str, **children: Layout) -> Layout:
    return Layout(kind, set(parameters), children)


_LINEAR = _layout(nn.Linear, "weight", "bias")
_ADAFC = _layout(AdaFC, "basis", "bias")
_NORM_ACT = _layout(NormAct, bn=_layout(nn.BatchNorm2d, "weight", "bias"))
LAYER_NORM = _layout(nn.LayerNorm, "weight", "bias")
FULL_SPC = _layout(SPC, reduce=_LINEAR, fuse=_LINEAR)
UNFUSED_SPC = _layout(SPC, reduce=_LINEAR)
SPARSE_MLP = _layout(SparseMLP, along_width=_LINEAR, along_height=_LINEAR, fuse=_layout(nn.Linear, "weight"))
AXIS_MIX = _layout(AxisMix, encode=_ADAFC, norm=LAYER_NORM, decode=_ADAFC)
PATCH_CONVS = [_layout(PatchConv, "weight", "bias"), _layout(PatchConv, "weight")]
POOLED_CONV = _layout(PooledConv, "weight")
LOCAL_MIX = _layout(nn.Sequential, norm=_NORM_ACT, mix=FULL_SPC)
GLOBAL_MIX = _layout(nn.Sequential, norm=_NORM_ACT, mix=SPARSE_MLP)
CHANNEL_MLP = _layout(nn.Sequential, norm=LAYER_NORM, fc1=_LINEAR, act=_layout(nn.GELU), fc2=_LINEAR)

_BLOCK_END = {"mlp": CHANNEL_MLP, "drop_path": _layout(DropPath)}
_LOCAL_MIXERS = (
    FULL_SPC,
    UNFUSED_SPC,
    _layout(SPC, fuse=_LINEAR),
    _layout(SPC),
    _layout(SPC, "weight"),
    _layout(SPC, "weight", fuse=_LINEAR),
    _layout(DepthwiseConv, conv=_layout(nn.Conv2d, "weight")),
    _layout(nn.Identity),
)
_LOCAL_MIXES = [_layout(nn.Sequential, norm=_NORM_ACT, mix=mixer) for mixer in _LOCAL_MIXERS]
CATERPILLAR_BLOCKS = [
    _layout(CaterpillarBlock, local_mix=local_mix, global_mix=GLOBAL_MIX, **_BLOCK_END) for local_mix in _LOCAL_MIXES
]
MEDMLP_BLOCK = _layout(MedMLPBlock, norm=LAYER_NORM, along_height=AXIS_MIX, along_width=AXIS_MIX, **_BLOCK_END)


def is_unchanged(module: nn.Module, *layouts: Layout) -> bool:
    """Whether `module` has one of `layouts`, with nothing in it hooked, wrapped, pruned, quantised or swapped."""
    return any(_has_layout(module, layout) for layout in layouts)


def is_hooked(module: nn.Module) -> bool:
    """Whether a hook or a patched `forward` sees what goes through `module`, and may change it."""
    return has_hooks(module) or "forward" in module.__dict__


def _has_layout(module: nn.Module, layout: Layout) -> bool:
    # A class of `accelerate` counts as the plain class whose place it took.
    if getattr(type(module), "plain_class", type(module)) is not layout.kind or is_hooked(module):
        return False
    if layout.kind is nn.GELU and module.approximate != "none":
        return False
    if layout.kind is nn.BatchNorm2d and (module.running_mean is None or not module.track_running_stats):
        return False
    # A subclass of Tensor, such as a quantised weight, has its own arithmetic. An exporter's stand-ins do not.
    parameters = set()
    for name, weight in own_parameters(module).items():
        if type(weight) in (nn.Parameter, Tensor) or (weight is not None and torch.compiler.is_exporting()):
            parameters.add(name)
        elif weight is not None:
            return False
    children = own_children(module)
    if parameters != layout.parameters or list(children) != list(layout.children):
        return False
    return all(map(_has_layout, children.values(), layout.children.values()))
