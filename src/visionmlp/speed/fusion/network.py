"""`fuse`: which parts of a network are replaced, and the module that holds the result."""

import copy
from typing import Any, Self

import torch
from torch import nn

from visionmlp.core.errors import UserError
from visionmlp.models.families.caterpillar import CaterpillarBlock
from visionmlp.models.families.medmlp import MedMLPBlock
from visionmlp.models.pyramid import Pyramid, Stage
from visionmlp.speed.fusion.caterpillar import caterpillar_steps
from visionmlp.speed.fusion.convolutions import fold_batch_norms, prefer_channels_last
from visionmlp.speed.fusion.folding import is_as_built, is_observed
from visionmlp.speed.fusion.medmlp import medmlp_steps
from visionmlp.speed.fusion.patches import replace_patch_convolutions
from visionmlp.speed.fusion.steps import InPlace, Step


class Fused(nn.Module):
    """Runs a folded network without gradients. It stays in evaluation mode, even inside a module that trains."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network
        self.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def forward(self, *inputs: Any, **named_inputs: Any) -> Any:
        if not torch.is_grad_enabled():
            return self.network(*inputs, **named_inputs)
        with torch.no_grad():
            return self.network(*inputs, **named_inputs)


def fuse(model: nn.Module, *, traceable: bool = False) -> nn.Module:
    """A faster copy of `model` for inference, with the outputs that `model` gives in evaluation mode.

    The copy gives no gradients, and does not follow later changes to `model`. `traceable` is internal: it leaves out
    the work in place, the pieces and the caches, which an exporter cannot record.
    """
    if not isinstance(model, nn.Module):
        raise UserError(
            f"fuse takes a torch.nn.Module, not a {type(model).__name__}. Of a classifier, pass its `.model`."
        )
    network = copy.deepcopy(model.network if isinstance(model, Fused) else model).eval()
    network.zero_grad()
    with torch.no_grad():
        for module in list(network.modules()):
            if isinstance(module, Stage):
                _fuse_stage(module, traceable)
            # With a free height and width, an exporter records a convolution more simply than a map's patches.
            elif isinstance(module, Pyramid) and (module.required_size or not traceable):
                replace_patch_convolutions(module)
        fold_batch_norms(network)
        if not traceable:
            prefer_channels_last(network)
    return Fused(network)


def _fuse_stage(stage: Stage, traceable: bool) -> None:
    stage.grad_checkpointing = False
    if is_observed(stage.blocks):
        return
    steps = [step for block in stage.blocks for step in _steps_of(block)]
    in_place = not traceable and all(isinstance(step, Step) for step in steps)
    stage.blocks = InPlace(*steps) if in_place else nn.Sequential(*steps)


def _steps_of(block: nn.Module) -> list[nn.Module]:
    if type(block) is CaterpillarBlock and block.combine == "local_global" and is_as_built(block):
        return caterpillar_steps(block)
    if type(block) is MedMLPBlock and is_as_built(block):
        return medmlp_steps(block)
    return [block]
