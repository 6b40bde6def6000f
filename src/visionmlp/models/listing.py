"""The cost of one of our models, counted from as few of its blocks as will do."""

from typing import Any

import torch

from visionmlp.core.errors import UserError
from visionmlp.models.cost import Cost, cost_of
from visionmlp.models.factory import create_model
from visionmlp.models.families.resnet_spc import ResNetSPC
from visionmlp.models.registry import VARIANTS


def quick_cost(name: str, **arguments: Any) -> Cost:
    """What `count_cost` gives. The blocks of a stage cost the same, so the last that is built stands for the rest."""
    full = VARIANTS[name].architecture({})
    # A ResNet has no transitions: the first block of a stage does their work, and so costs more.
    built = 2 if isinstance(full, ResNetSPC) else 1
    with torch.device("meta"):
        model: Any = create_model(name, depths=built, **arguments).eval()
        shallow = model.architecture
        height, width = shallow.img_size
        try:
            size, parameters, multiply_adds = cost_of(model, torch.empty(1, model.in_chans, height, width))
        except (RuntimeError, TypeError) as error:  # A size that overflows.
            raise UserError(f"{name} cannot be counted at {height}×{width} px. Choose a smaller size.") from error
        for index, stage in enumerate(model.stages):
            block = cost_of(stage.blocks[-1], torch.empty(1, *shallow.map_size(index), shallow.widths[index]))
            parameters += (full.depths[index] - built) * block.parameters
            multiply_adds += (full.depths[index] - built) * block.multiply_adds
    return Cost(size, parameters, multiply_adds)
