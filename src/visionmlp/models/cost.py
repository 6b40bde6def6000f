"""What a model costs, counted without allocating its weights."""

from typing import Any, NamedTuple

import torch
from timm.models import get_model_input_config
from torch.utils.flop_counter import FlopCounterMode

from visionmlp.models.factory import create_model


class Cost(NamedTuple):
    size: tuple[int, ...]
    parameters: int
    multiply_adds: int  # of the matrix products and convolutions, for one image; the papers call them FLOPs


def count_cost(name: str, **arguments: Any) -> Cost:
    """The cost of `create_model(name, **arguments)` at the size that it is built for."""
    with torch.device("meta"):
        model = create_model(name, **arguments).eval()
        shape = get_model_input_config(model)["input_size"]
        with torch.no_grad(), FlopCounterMode(display=False) as counter:
            model(torch.empty(1, *shape))
    return Cost(shape[1:], sum(weight.numel() for weight in model.parameters()), counter.get_total_flops() // 2)
