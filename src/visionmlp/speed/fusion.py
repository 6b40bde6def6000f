"""`fuse`: which parts of a network are replaced for inference, and the module that holds the result."""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, Self

import torch
from timm.layers import BatchNormAct2d, Conv2dSame, ConvNormAct
from timm.models import EfficientNet, MobileNetV3, ResNet, VisionTransformer, resnet
from torch import Tensor, nn

from visionmlp.core.errors import UserError
from visionmlp.core.terminal import log
from visionmlp.models.families.caterpillar import CaterpillarBlock
from visionmlp.models.families.medmlp import MedMLPBlock
from visionmlp.models.own_modules import copy_module
from visionmlp.models.parts import PatchConv
from visionmlp.models.pyramid import Pyramid, Stage
from visionmlp.speed import compat
from visionmlp.speed.accelerating import Accelerated, accelerate, usual_shape
from visionmlp.speed.chaining import chain
from visionmlp.speed.folding import fold, fold_batch_norm
from visionmlp.speed.kernels.function import is_ordinary
from visionmlp.speed.kernels.library import core
from visionmlp.speed.matching import MapShape, code_version, matches, report_change, runs_user_code

# For each class, the convolutions whose output goes to one norm and nowhere else. Tracing would find more pairs, but
# it patches every module of the process while it runs, and so breaks the networks that other threads are using.
_PAIRS: dict[type[nn.Module] | None, dict[str, str]] = {
    ConvNormAct: {"conv": "bn"},
    ResNet: {"conv1": "bn1"},
    resnet.BasicBlock: {"conv1": "bn1", "conv2": "bn2"},
    resnet.Bottleneck: {"conv1": "bn1", "conv2": "bn2", "conv3": "bn3"},
    EfficientNet: {"conv_stem": "bn1", "conv_head": "bn2"},
    MobileNetV3: {"conv_stem": "bn1"},
    compat.efficientnet_block("ConvBnAct"): {"conv": "bn1"},
    compat.efficientnet_block("DepthwiseSeparableConv"): {"conv_dw": "bn1", "conv_pw": "bn2"},
    compat.efficientnet_block("InvertedResidual"): {"conv_pw": "bn1", "conv_dw": "bn2", "conv_pwl": "bn3"},
    compat.efficientnet_block("EdgeResidual"): {"conv_exp": "bn1", "conv_pwl": "bn2"},
}


def fuse(model: nn.Module, *, traceable: bool = False) -> nn.Module:
    """A faster copy of `model` for inference, with the outputs that `model` gives in evaluation mode.

    The copy gives no gradients, and does not follow later changes to `model`. A layer or block that was
    edited, patched or hooked runs as it is written.

    Args:
        model: Any module. It is left as it is.
        traceable: Fold the blocks into PyTorch's own operations, which an exporter can record.
    """
    if not isinstance(model, nn.Module):
        raise UserError(
            f"fuse takes a torch.nn.Module, not a {type(model).__name__}. Of a classifier, pass its `.model`."
        )
    if isinstance(model, Fused):
        model = model.network
    network = accelerate(copy_module(model)).eval()
    network.zero_grad()
    for module in network.modules():
        if isinstance(module, Accelerated):
            module.freeze()
        elif isinstance(module, Stage):
            module.grad_checkpointing = False
    places = {(weight.device.type, weight.dtype) for weight in network.parameters()}
    is_folded = traceable or core() is None or not places <= {("cpu", torch.float32)}
    with torch.no_grad():
        if is_folded:
            _fold_our_layers(network, traceable)
        else:
            chain(network)
        _fold_batch_norms(network)
        if not traceable:
            _prefer_channels_last(network)
            _prefer_onednn(network)
    return Fused(network, is_folded)


class Fused(nn.Module):
    """Runs a folded network without gradients. It stays in evaluation mode, even inside a module that trains."""

    def __init__(self, network: nn.Module, is_folded: bool) -> None:
        super().__init__()
        self.network, self.is_folded, self.code_version = network, is_folded, code_version()
        self.requires_grad_(False).eval()

    @property
    def is_outdated(self) -> bool:
        """Whether the code of our layers has been patched since the fast forms were chosen."""
        return self.code_version != code_version()

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def forward(self, *inputs: Any, **named_inputs: Any) -> Any:
        if not (torch.compiler.is_compiling() or torch.jit.is_tracing()) and self.is_outdated:
            self.code_version = code_version()
            for module in self.modules():
                if isinstance(module, Accelerated):
                    module.prepare_again()
            if self.is_folded:
                log.warning("A layer's code has changed since `fuse`, and folded blocks do not follow it. Fuse again.")
        if not torch.is_grad_enabled():
            return self.network(*inputs, **named_inputs)
        with torch.no_grad():
            return self.network(*inputs, **named_inputs)


def _fold_our_layers(network: nn.Module, traceable: bool) -> None:
    changed = []
    for pyramid in list(network.modules()):
        if isinstance(pyramid, Pyramid):
            for parent, name, shape in _places_to_fold(pyramid, traceable):
                module = getattr(parent, name)
                verdict = matches(_folded_form, module, shape)
                if verdict:
                    setattr(parent, name, fold(module))
                elif verdict is False:
                    changed.append(module)
    # The layers that are left cannot be tried while an exporter runs.
    for layer in network.modules():
        form = getattr(type(layer), "torch_form", None)
        if traceable and form and isinstance(layer, Accelerated) and layer.prepared:
            layer.prepared.verdict_for_export = matches(form, layer, usual_shape(layer))
            if layer.prepared.verdict_for_export is False:
                report_change(layer)
    for module in changed:
        report_change(module)


def _folded_form(module: nn.Module, x: Tensor) -> Tensor | None:
    folded = fold(module)
    return None if folded is None else folded(x)


def _places_to_fold(pyramid: Any, traceable: bool) -> Iterator[tuple[nn.Module, str, MapShape]]:
    """The parent and name of each block and patch convolution, with the shape of its input."""
    architecture = pyramid.architecture
    convolutions = [(pyramid.stem, "conv", architecture.img_size)]
    for index, stage in enumerate(pyramid.stages):
        convolutions.append((stage, "entry", architecture.map_size(max(index - 1, 0))))
        for name, block in stage.blocks.named_children():
            if isinstance(block, CaterpillarBlock | MedMLPBlock):
                yield stage.blocks, name, (*architecture.map_size(index), architecture.widths[index])
    # With a free height and width, an exporter records a convolution more simply than a map's patches.
    if pyramid.required_size or not traceable:
        for parent, name, size in convolutions:
            conv = getattr(parent, name, None)
            if isinstance(conv, PatchConv):
                yield parent, name, (conv.in_channels, *size)


def _fold_batch_norms(network: nn.Module) -> None:
    uses = Counter(module for _, module in network.named_modules(remove_duplicate=False))
    for parent in list(network.modules()):
        for conv_name, norm_name in _pairs_in(parent):
            conv: Any = getattr(parent, conv_name, None)
            norm: Any = getattr(parent, norm_name, None)
            if type(conv) not in (nn.Conv2d, Conv2dSame) or type(norm) not in (nn.BatchNorm2d, BatchNormAct2d):
                continue
            if uses[conv] > 1 or norm.running_mean is None or any(map(runs_user_code, (parent, conv, norm))):
                continue
            fold_batch_norm(conv, norm)
            rest = nn.Sequential(norm.drop, norm.act) if isinstance(norm, BatchNormAct2d) else nn.Identity()
            setattr(parent, norm_name, rest)


def _pairs_in(parent: nn.Module) -> Iterator[tuple[str, str]]:
    if type(parent) is nn.Sequential:
        # `named_children` would skip the second use of a module, and so pair layers that are not neighbours.
        names = [name for name, _ in parent.named_modules(remove_duplicate=False) if name and "." not in name]
        yield from pairwise(names)
    yield from _PAIRS.get(type(parent), {}).items()


def _prefer_channels_last(network: nn.Module) -> None:
    """Convolutions are faster on channels-last maps. But code that we do not know may `view` a map, and then fail."""
    if type(network) not in (ResNet, EfficientNet, MobileNetV3):
        return
    for module in network.modules():
        if runs_user_code(module) or not type(module).__module__.startswith(("torch.nn.", "timm.")):
            return
    for conv in network.modules():
        if type(conv) in (nn.Conv2d, Conv2dSame):
            conv.to(memory_format=torch.channels_last)


class OneDnnLinear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        linear = compat.faster_linear()
        if linear is None or torch.is_autocast_enabled("cpu") or not is_ordinary(input):
            return super().forward(input)
        return linear(input, self.weight, self.bias, "none", [], "")


def _prefer_onednn(network: nn.Module) -> None:
    """A transformer spends most of its time in its linear layers."""
    for transformer in network.modules():
        if isinstance(transformer, VisionTransformer):
            for layer in transformer.blocks.modules():
                if type(layer) is nn.Linear and type(layer.weight) is nn.Parameter and not runs_user_code(layer):
                    layer.__class__ = OneDnnLinear
