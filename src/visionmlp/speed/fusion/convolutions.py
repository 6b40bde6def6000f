"""Folding BatchNorm into the convolution before it, in any network.

A pair is folded only where the code that runs it is known. Tracing would find more pairs, but it patches every module
of the process while it runs, and so breaks the networks that other threads are using.
"""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

import torch
from timm.layers import BatchNormAct2d, Conv2dSame, ConvNormAct
from timm.models import EfficientNet, MobileNetV3, ResNet, resnet
from timm.models._efficientnet_blocks import ConvBnAct, DepthwiseSeparableConv, EdgeResidual, InvertedResidual
from torch import nn

from visionmlp.speed.fusion.folding import frozen, has_statistics, is_observed, precise, scale_and_shift

# For each class, the convolutions whose output goes to one norm and nowhere else.
_PAIRS: dict[type[nn.Module], dict[str, str]] = {
    ConvNormAct: {"conv": "bn"},
    ResNet: {"conv1": "bn1"},
    resnet.BasicBlock: {"conv1": "bn1", "conv2": "bn2"},
    resnet.Bottleneck: {"conv1": "bn1", "conv2": "bn2", "conv3": "bn3"},
    EfficientNet: {"conv_stem": "bn1", "conv_head": "bn2"},
    MobileNetV3: {"conv_stem": "bn1"},
    ConvBnAct: {"conv": "bn1"},
    DepthwiseSeparableConv: {"conv_dw": "bn1", "conv_pw": "bn2"},
    InvertedResidual: {"conv_pw": "bn1", "conv_dw": "bn2", "conv_pwl": "bn3"},
    EdgeResidual: {"conv_exp": "bn1", "conv_pwl": "bn2"},
}


def fold_batch_norms(network: nn.Module) -> None:
    uses = Counter(module for _, module in network.named_modules(remove_duplicate=False))
    for parent in list(network.modules()):
        for conv_name, norm_name in _pairs_in(parent):
            conv, norm = getattr(parent, conv_name, None), getattr(parent, norm_name, None)
            if type(conv) not in (nn.Conv2d, Conv2dSame) or type(norm) not in (nn.BatchNorm2d, BatchNormAct2d):
                continue
            assert isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d)
            if uses[conv] == 1 and has_statistics(norm) and not any(map(is_observed, (conv, norm))):
                absorb(conv, norm)
                rest = nn.Sequential(norm.drop, norm.act) if isinstance(norm, BatchNormAct2d) else nn.Identity()
                setattr(parent, norm_name, rest)


def prefer_channels_last(network: nn.Module) -> None:
    """Convolutions are faster so. Only in networks known to take any layout: others may `view` a map."""
    is_stock = all(
        type(module).__module__.startswith(("torch.nn.", "timm.")) and not is_observed(module)
        for module in network.modules()
    )
    if is_stock and type(network) in (ResNet, EfficientNet, MobileNetV3):
        for conv in network.modules():
            if type(conv) in (nn.Conv2d, Conv2dSame):
                conv.to(memory_format=torch.channels_last)


def absorb(conv: nn.Conv2d, norm: nn.BatchNorm2d) -> None:
    """Make `conv` give what `norm` made of its output."""
    scale, shift = scale_and_shift(norm)
    conv.bias = frozen(shift if conv.bias is None else precise(conv.bias) * scale + shift, conv.weight)
    conv.weight = frozen(precise(conv.weight) * scale.view(-1, 1, 1, 1), conv.weight)


def _pairs_in(parent: nn.Module) -> Iterator[tuple[str, str]]:
    if type(parent) is nn.Sequential:
        yield from pairwise(list(parent._modules))
    yield from _PAIRS.get(type(parent), {}).items()
