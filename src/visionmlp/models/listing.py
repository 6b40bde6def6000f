"""The cost of one of our models, counted from as few of its blocks as will do."""

from typing import Any

import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from visionmlp.core.errors import UserError
from visionmlp.models.cost import Cost
from visionmlp.models.factory import create_model
from visionmlp.models.families.resnet_spc import ResNetSPC
from visionmlp.models.registry import VARIANTS


def quick_cost(name: str, **arguments: Any) -> Cost:
    """What `count_cost` gives. The blocks of a stage cost the same, so the last that is built stands for the rest."""
    architecture = VARIANTS[name].architecture({})
    depths = architecture.depths
    # A ResNet has no transitions: the first block of a stage does their work, and so costs more.
    built = [min(depth, 2 if isinstance(architecture, ResNetSPC) else 1) for depth in depths]
    with torch.device("meta"):
        model: Any = create_model(name, depths=built, **arguments).eval()
        size = model.architecture.img_size
        try:
            with torch.no_grad(), FlopCounterMode(display=False) as counter:
                model(torch.empty(1, model.in_chans, *size))
        except (RuntimeError, TypeError) as error:  # A size that overflows.
            raise UserError(f"{name} cannot be counted at {size[0]}×{size[1]} px. Choose a smaller size.") from error
    parameters, operations = _parameters(model), counter.get_total_flops()
    by_module = counter.get_flop_counts()
    for stage, (depth, count) in enumerate(zip(depths, built, strict=True)):
        block = f"stages.{stage}.blocks.{count - 1}"
        parameters += (depth - count) * _parameters(model.get_submodule(block))
        operations += (depth - count) * sum(by_module[f"{type(model).__name__}.{block}"].values())
    return Cost(size, parameters, operations // 2)


def _parameters(module: nn.Module) -> int:
    return sum(weight.numel() for weight in module.parameters())
