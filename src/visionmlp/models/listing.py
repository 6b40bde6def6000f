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
    repeats = {f"stages.{stage}.blocks.{built - 1}": depth - built for stage, depth in enumerate(full.depths)}
    with torch.device("meta"):
        model: Any = create_model(name, depths=built, **arguments).eval()
        height, width = model.architecture.img_size
        try:
            return cost_of(model, torch.empty(1, model.in_chans, height, width), repeats)
        except (RuntimeError, TypeError) as error:  # A size that overflows.
            raise UserError(f"{name} cannot be counted at {height}×{width} px. Choose a smaller size.") from error
