"""`accelerate` gives modules a subclass with a faster `forward`, which calls the plain one whenever it must.

Only the class changes, so copies and pickles stay accelerated, and parameters and hooks stay where they are.
"""

import math
from typing import Any, TypeVar

from torch import Tensor, nn

from visionmlp.core.errors import UserError
from visionmlp.models.architecture import Architecture
from visionmlp.models.families.caterpillar import CaterpillarBlock
from visionmlp.models.families.medmlp import MedMLPBlock
from visionmlp.models.pyramid import Pyramid
from visionmlp.speed import layouts
from visionmlp.speed.copy_free import CopyFreeSparseMLP, CopyFreeSPC
from visionmlp.speed.recompute.branches import BothAxes, GeluThenSparseMLP, GeluThenSPC, TwoLayers
from visionmlp.speed.recompute.function import can_recompute, norm_then_branch
from visionmlp.speed.recompute.norms import BatchNorm, LayerNorm

# In the maps that the blocks make of one image: about 33,000 in caterpillar_nano, 270,000 in caterpillar_mi at 28 px.
FEWEST_VALUES_TO_RECOMPUTE = 100_000

Model = TypeVar("Model", bound=nn.Module)


def accelerate(model: Model) -> Model:
    """Make a model train faster and in less memory, in place. Its parameters and state dict stay as they are.

    Args:
        model: Any module. Only the layers and blocks of this package in it are affected, and of those, one that is
            hooked, wrapped, pruned or swapped, now or later, still runs its plain modules.

    Returns:
        `model` itself.
    """
    if not isinstance(model, nn.Module):
        raise UserError(f"accelerate takes a torch.nn.Module, not a {type(model).__name__}.")
    for module in model.modules():
        _set_class(module, CopyFreeSPC)
        _set_class(module, CopyFreeSparseMLP)
        if isinstance(module, Pyramid) and _recomputing_pays(module.architecture):
            module.apply(recompute_block)
    return model


def recompute_block(block: nn.Module) -> None:
    """Let the backward pass of one of our blocks compute its norms and GELUs again."""
    if isinstance(block, CaterpillarBlock | MedMLPBlock):
        for part in block.children():
            _set_class(part, RecomputedSequence)
    _set_class(block, RecomputedMedMLPBlock)


def _recomputing_pays(architecture: Architecture) -> bool:
    """A small network has little memory to save, and trains faster if it saves every activation."""
    values = 0
    for stage, (depth, width) in enumerate(zip(architecture.depths, architecture.widths, strict=True)):
        values += depth * width * math.prod(architecture.map_size(stage))
    return values >= FEWEST_VALUES_TO_RECOMPUTE


def _set_class(module: nn.Module, faster_class: Any) -> None:
    if type(module) is faster_class.plain_class:
        module.__class__ = faster_class


class RecomputedSequence(nn.Sequential):
    """A block's local mixer, global mixer or channel MLP."""

    plain_class = nn.Sequential

    def forward(self: Any, input: Tensor) -> Tensor:
        if can_recompute(input, self, layouts.CHANNEL_MLP):
            return norm_then_branch(input, LayerNorm(self.norm), TwoLayers(self.fc1, self.fc2))
        if can_recompute(input, self, layouts.LOCAL_MIX) and self.mix.padding == "zeros":
            return norm_then_branch(input, BatchNorm(self.norm.bn), GeluThenSPC(self.mix))
        if can_recompute(input, self, layouts.GLOBAL_MIX):
            return norm_then_branch(input, BatchNorm(self.norm.bn), GeluThenSparseMLP(self.mix))
        return super().forward(input)


class RecomputedMedMLPBlock(MedMLPBlock):
    plain_class = MedMLPBlock

    def mix_tokens(self, x: Tensor) -> Tensor:
        axes = self.along_height, self.along_width
        if can_recompute(x, self.norm, layouts.LAYER_NORM) and all(can_recompute(x, a, layouts.AXIS_MIX) for a in axes):
            return norm_then_branch(x, LayerNorm(self.norm), BothAxes(self.segment, axes))
        return super().mix_tokens(x)
