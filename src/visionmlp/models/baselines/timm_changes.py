"""Changes to timm's networks that their names do not offer."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from timm.layers import GatedMlp, trunc_normal_
from timm.models.convmixer import ConvMixer
from timm.models.mlp_mixer import Affine, MlpMixer, ResBlock, SpatialGatingBlock
from timm.models.nest import Nest
from torch import nn

from visionmlp.models.parts import named

_GMLP = partial(MlpMixer, patch_size=16, num_blocks=30, mlp_ratio=6, block_layer=SpatialGatingBlock, mlp_layer=GatedMlp)
_RESMLP: Any = partial(MlpMixer, patch_size=16, embed_dim=384, mlp_ratio=4, norm_layer=Affine)
_DEEP_RESMLP = partial(_RESMLP, block_layer=partial(ResBlock, init_values=1e-6))

# These names refuse the arguments that they set themselves, such as `patch_size`. timm keeps those inside each name's
# function, so they are repeated here, and a test compares the two.
CONSTRUCTORS: dict[str, Callable[..., nn.Module]] = {
    "mixer_s32_224": partial(MlpMixer, patch_size=32, num_blocks=8, embed_dim=512),
    "mixer_s16_224": partial(MlpMixer, patch_size=16, num_blocks=8, embed_dim=512),
    "mixer_b32_224": partial(MlpMixer, patch_size=32, num_blocks=12, embed_dim=768),
    "mixer_b16_224": partial(MlpMixer, patch_size=16, num_blocks=12, embed_dim=768),
    "mixer_l32_224": partial(MlpMixer, patch_size=32, num_blocks=24, embed_dim=1024),
    "mixer_l16_224": partial(MlpMixer, patch_size=16, num_blocks=24, embed_dim=1024),
    "resmlp_12_224": partial(_RESMLP, num_blocks=12, block_layer=ResBlock),
    "resmlp_24_224": partial(_RESMLP, num_blocks=24, block_layer=partial(ResBlock, init_values=1e-5)),
    "resmlp_36_224": partial(_DEEP_RESMLP, num_blocks=36),
    "resmlp_big_24_224": partial(_DEEP_RESMLP, patch_size=8, num_blocks=24, embed_dim=768),
    "gmlp_ti16_224": partial(_GMLP, embed_dim=128),
    "gmlp_s16_224": partial(_GMLP, embed_dim=256),
    "gmlp_b16_224": partial(_GMLP, embed_dim=512),
    "convmixer_1536_20": partial(ConvMixer, dim=1536, depth=20, kernel_size=9, patch_size=7),
    "convmixer_768_32": partial(ConvMixer, dim=768, depth=32, kernel_size=7, patch_size=7, act_layer=nn.ReLU),
    "convmixer_1024_20_ks9_p14": partial(ConvMixer, dim=1024, depth=20, kernel_size=9, patch_size=14),
    "nest_tiny": partial(Nest, embed_dims=(96, 192, 384), num_heads=(3, 6, 12), depths=(2, 2, 8)),
}


def use_3x3_stem(resnet: Any, stride: int) -> None:
    _check_strides([stride], 1)
    resnet.conv1 = nn.Conv2d(resnet.conv1.in_channels, resnet.conv1.out_channels, 3, stride, 1, bias=False)
    nn.init.kaiming_normal_(resnet.conv1.weight, mode="fan_out", nonlinearity="relu")


def set_conv_strides(model: nn.Module, strides: list[int]) -> None:
    """A stride for each place where a RegNet or MobileNet halves the map: the stem, then four stages."""
    places: dict[str, list[nn.Conv2d]] = {}
    for path, layer in model.named_modules():
        if isinstance(layer, nn.Conv2d) and layer.stride == (2, 2):
            # The convolutions of one place share their first name and its indices, as in `s2` or `blocks.3.0`.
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
        stage.input_resolution = size
        size = tuple(-(-side // stride) for side in size)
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
