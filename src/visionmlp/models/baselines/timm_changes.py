"""Changes to timm's networks that their constructors do not offer."""

import re
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from timm.layers import trunc_normal_
from timm.models import build_model_with_cfg, model_entrypoint
from torch import nn

from visionmlp.models.parts import named

_STANDING_IN = threading.Lock()


@contextmanager
def constructing(name: str, overrides: Mapping[str, Any], change: Callable[[nn.Module], nn.Module]) -> Iterator[None]:
    """Within this, timm builds `name` with `overrides` over its own arguments, and `change`s it before any loading.

    timm has no hook for that, and its table of arguments is inside each name's function. So this stands in for the
    builder that those functions call.
    """
    module = vars(sys.modules[model_entrypoint(name).__module__])
    our_thread = threading.get_ident()

    def build(model_class: Callable[..., nn.Module], *others: Any, **arguments: Any) -> nn.Module:
        if threading.get_ident() != our_thread:
            return build_model_with_cfg(model_class, *others, **arguments)
        return build_model_with_cfg(lambda **given: change(model_class(**given)), *others, **{**arguments, **overrides})

    with _STANDING_IN:
        module["build_model_with_cfg"] = build
        try:
            yield
        finally:
            module["build_model_with_cfg"] = build_model_with_cfg


def use_3x3_stem(resnet: Any, stride: int) -> None:
    _check_strides([stride], 1)
    resnet.conv1 = nn.Conv2d(resnet.conv1.in_channels, resnet.conv1.out_channels, 3, stride, 1, bias=False)
    nn.init.kaiming_normal_(resnet.conv1.weight, mode="fan_out", nonlinearity="relu")


def set_conv_strides(model: nn.Module, strides: list[int]) -> None:
    """A stride for each place where a RegNet or MobileNet halves the map: the stem, then four stages."""
    places: dict[str, list[nn.Conv2d]] = {}
    for path, layer in model.named_modules():
        if isinstance(layer, nn.Conv2d) and layer.stride == (2, 2):
            places.setdefault(re.split(r"\.(?!\d)", path)[0], []).append(layer)
    _check_strides(strides, len(places))
    for layers, stride in zip(places.values(), strides, strict=True):
        for layer in layers:
            layer.stride = (stride, stride)


def set_swin_strides(swin: Any, strides: list[int]) -> None:
    """A stride for each stage after the first. With 1, LayerNorm and a linear map stand in for patch merging."""
    _check_strides(strides, len(swin.layers) - 1)
    if max(strides, default=1) > 2:
        raise ValueError("each stride must be 1 or 2")
    size, window = swin.layers[0].output_resolution, swin.layers[0].blocks[0].window_size
    for stage, stride in zip(swin.layers[1:], strides, strict=True):
        stage.input_resolution, size = size, tuple(-(-side // stride) for side in size)
        stage.output_resolution = size
        if stride == 1:
            widen = nn.Linear(stage.downsample.dim, stage.downsample.out_dim, bias=False)
            trunc_normal_(widen.weight, std=0.02)
            stage.downsample = named(norm=nn.LayerNorm(widen.in_features), reduction=widen)
        for block in stage.blocks:
            block.set_input_size(size, window)
            trunc_normal_(block.attn.relative_position_bias_table, std=0.02)


def _check_strides(strides: Any, count: int) -> None:
    if not isinstance(strides, list | tuple) or len(strides) != count:
        raise ValueError(f"strides needs {count} values")
    if not all(isinstance(stride, int) and stride > 0 for stride in strides):
        raise ValueError("a stride must be a whole number above 0")
