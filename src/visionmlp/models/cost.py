"""What a model costs in parameters and multiply-adds."""

from collections import Counter
from contextlib import ExitStack
from typing import Any, NamedTuple

import torch
from timm.models import get_model_input_config
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from visionmlp.layers import SPC
from visionmlp.models.factory import create_model


class Cost(NamedTuple):
    size: tuple[int, int]
    parameters: int
    multiply_adds: int  # of the matrix products and convolutions, for one image; the papers call them FLOPs


def count_cost(name: str, run_at: tuple[int, int] | None = None, **arguments: Any) -> Cost:
    """The cost of `create_model(name, **arguments)` at the size `run_at`, by default the one it is built for.

    No weights are allocated.
    """
    with torch.device("meta"):
        model = create_model(name, **arguments).eval()
        channels, height, width = get_model_input_config(model)["input_size"]
        return cost_of(model, torch.empty(1, channels, *(run_at or (height, width))))


def cost_of(model: nn.Module, image: Tensor, repeats: dict[str, int] | None = None) -> Cost:
    """The cost of a model in evaluation mode on one image. `repeats` names modules to count so many more times."""
    in_frames: Counter[nn.Module] = Counter()

    def count_frame(spc: Any, inputs: tuple[Tensor]) -> None:
        # SPC's frame of zeros is only a way to read a bias. The paper does not count it, and no fast form computes it.
        _, height, width, channels = inputs[0].shape
        positions = (height + 2 * spc.shift) * (width + 2 * spc.shift) - height * width
        in_frames[spc] += positions * channels * spc.reduce.out_features

    with ExitStack() as hooks:
        for layer in model.modules():
            if isinstance(layer, SPC) and layer.reduce is not None and layer.padding == "zeros":
                hooks.enter_context(layer.register_forward_pre_hook(count_frame))
        # The counter does not see the products inside a CPU's fused attention.
        with torch.no_grad(), sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
            model(image)
    flops_by_module = counter.get_flop_counts()
    parameters = multiply_adds = 0
    for path, times in {"": 1, **(repeats or {})}.items():
        module = model.get_submodule(path)
        flops = flops_by_module.get(f"{type(model).__name__}.{path}" if path else "Global", {})
        parameters += times * sum(weight.numel() for weight in module.parameters())
        multiply_adds += times * (sum(flops.values()) // 2 - sum(in_frames[layer] for layer in module.modules()))
    return Cost((image.shape[2], image.shape[3]), parameters, multiply_adds)
