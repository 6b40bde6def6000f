"""The convolutions of a fused copy: BatchNorm folded in, maps channels last, and patches as matrix products."""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import torch
from timm.layers import BatchNormAct2d, Conv2dSame, ConvNormAct
from timm.models import EfficientNet, MobileNetV3, ResNet, resnet
from torch import Tensor, nn
from torch.nn import functional

from visionmlp.models.parts import PatchConv, channels_first, channels_last, pad_to_multiple
from visionmlp.models.pyramid import Pyramid
from visionmlp.speed.compat import efficientnet_block
from visionmlp.speed.fusion.folding import frozen, scale_and_shift, to_float32
from visionmlp.speed.layouts import PATCH_CONVS, is_hooked, is_unchanged

# For each class, the convolutions whose output goes to one norm and nowhere else. Tracing would find more pairs, but
# it patches every module of the process while it runs, and so breaks the networks that other threads are using.
_PAIRS: dict[type[nn.Module] | None, dict[str, str]] = {
    ConvNormAct: {"conv": "bn"},
    ResNet: {"conv1": "bn1"},
    resnet.BasicBlock: {"conv1": "bn1", "conv2": "bn2"},
    resnet.Bottleneck: {"conv1": "bn1", "conv2": "bn2", "conv3": "bn3"},
    EfficientNet: {"conv_stem": "bn1", "conv_head": "bn2"},
    MobileNetV3: {"conv_stem": "bn1"},
    efficientnet_block("ConvBnAct"): {"conv": "bn1"},
    efficientnet_block("DepthwiseSeparableConv"): {"conv_dw": "bn1", "conv_pw": "bn2"},
    efficientnet_block("InvertedResidual"): {"conv_pw": "bn1", "conv_dw": "bn2", "conv_pwl": "bn3"},
    efficientnet_block("EdgeResidual"): {"conv_exp": "bn1", "conv_pwl": "bn2"},
}


def fold_batch_norms(network: nn.Module) -> None:
    uses = Counter(module for _, module in network.named_modules(remove_duplicate=False))
    for parent in list(network.modules()):
        for conv_name, norm_name in _pairs_in(parent):
            conv, norm = getattr(parent, conv_name, None), getattr(parent, norm_name, None)
            if type(conv) not in (nn.Conv2d, Conv2dSame) or type(norm) not in (nn.BatchNorm2d, BatchNormAct2d):
                continue
            assert isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d)
            if uses[conv] == 1 and norm.running_mean is not None and not is_hooked(conv) and not is_hooked(norm):
                fold_batch_norm(conv, norm)
                rest = nn.Sequential(norm.drop, norm.act) if isinstance(norm, BatchNormAct2d) else nn.Identity()
                setattr(parent, norm_name, rest)


def prefer_channels_last(network: nn.Module) -> None:
    """Convolutions are faster on channels-last maps. But code that we do not know may `view` a map, and then fail."""
    if type(network) not in (ResNet, EfficientNet, MobileNetV3):
        return
    for module in network.modules():
        if is_hooked(module) or not type(module).__module__.startswith(("torch.nn.", "timm.")):
            return
    for conv in network.modules():
        if type(conv) in (nn.Conv2d, Conv2dSame):
            conv.to(memory_format=torch.channels_last)


def fold_batch_norm(conv: nn.Conv2d, norm: nn.BatchNorm2d) -> None:
    """Make `conv` give what `norm` made of its output."""
    scale, shift = scale_and_shift(norm)
    conv.bias = frozen(shift if conv.bias is None else to_float32(conv.bias) * scale + shift, conv.weight)
    conv.weight = frozen(to_float32(conv.weight) * scale.view(-1, 1, 1, 1), conv.weight)


def _pairs_in(parent: nn.Module) -> Iterator[tuple[str, str]]:
    if type(parent) is nn.Sequential:
        # `named_children` would skip the second use of a module, and so pair layers that are not neighbours.
        names = [name for name, _ in parent.named_modules(remove_duplicate=False) if name and "." not in name]
        yield from pairwise(names)
    yield from _PAIRS.get(type(parent), {}).items()


def replace_patch_convolutions(network: Pyramid) -> None:
    places: list[tuple[nn.Module, str]] = [(stage, "entry") for stage in network.stages]
    if type(network.stem) is nn.Sequential:
        places.append((network.stem, "conv"))
    for parent, name in places:
        conv: Any = getattr(parent, name, None)
        if is_unchanged(conv, *PATCH_CONVS) and conv.kernel_size == conv.stride and conv.groups == 1:
            setattr(parent, name, PatchProduct(conv))


class PatchProduct(nn.Module):
    """A `PatchConv` without the convolution, which on a CPU rearranges its kernel at every call."""

    def __init__(self, conv: PatchConv) -> None:
        super().__init__()
        self.stride = conv.stride[0]
        self.weight = frozen(channels_last(conv.weight).flatten(1), conv.weight)
        self.bias = conv.bias

    def forward(self, x: Tensor) -> Tensor:
        stride = self.stride
        x = channels_last(pad_to_multiple(x, stride))
        patches = x.unflatten(2, (-1, stride)).unflatten(1, (-1, stride)).transpose(2, 3)
        return channels_first(functional.linear(patches.flatten(3).contiguous(), self.weight, self.bias))
