"""What a model costs, counted without allocating its weights."""

from typing import Any, NamedTuple

import torch
from timm.models import get_model_input_config
from torch.utils.flop_counter import FlopCounterMode

from visionmlp.models.factory import create_model


class Cost(NamedTuple):
    size: tuple[int, int]
    parameters: int
    multiply_adds: int  # of the matrix products and convolutions, for one image; the papers call them FLOPs


def count_cost(name: str, run_at: tuple[int, int] | None = None, **arguments: Any) -> Cost:
    """The cost of `create_model(name, **arguments)` at the size `run_at`, by default the one it is built for."""
    with torch.device("meta"):
        model = create_model(name, **arguments).eval()
        channels, height, width = get_model_input_config(model)["input_size"]
        size = run_at or (height, width)
        with torch.no_grad(), FlopCounterMode(display=False) as counter:
            model(torch.empty(1, channels, *size))
    return Cost(size, sum(weight.numel() for weight in model.parameters()), counter.get_total_flops() // 2)
