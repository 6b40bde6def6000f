"""Caterpillar as its paper writes it, which is the baseline of every speed and memory ratio.

Maps are (B, C, H, W). SPC makes four shifted copies, reduces each with a 1×1 convolution and concatenates them; the
sparse MLP concatenates too. As in the published models, the channel MLP has linear layers on a permuted map.
Only stock layers are used, so that no change to ours makes the baseline faster or slower.
"""

import copy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from visionmlp.core.errors import UserError
from visionmlp.models.families.caterpillar import Caterpillar

_ABLATIONS = ("directions", "shift", "padding", "merge", "combine", "local")


def has_plain_form(model: nn.Module) -> bool:
    architecture = getattr(model, "architecture", None)
    return type(architecture) is Caterpillar and all(
        getattr(architecture, name) == Caterpillar.model_fields[name].default for name in _ABLATIONS
    )


def plain_caterpillar(model: Any) -> nn.Module:
    """The plain form of `model`, with a copy of its weights and in its mode."""
    if not has_plain_form(model):
        raise UserError("Only Caterpillar without ablations has a plain form.")
    model = copy.deepcopy(model)
    layers: list[nn.Module] = []
    size = model.architecture.img_size
    for index, stage in enumerate(model.stages):
        entry = stage.entry if index else model.stem.conv
        below, beside = (-side % entry.stride[0] for side in size)
        if below or beside:
            layers.append(nn.ZeroPad2d((0, beside, 0, below)))
        layers += [_convolution(entry.weight), *map(PlainBlock, stage.blocks)]
        size = model.architecture.map_size(index)
    return nn.Sequential(*layers, model.norm, model.head).train(model.training)


class PlainSPC(nn.Module):
    def __init__(self, spc: Any) -> None:
        super().__init__()
        quarters = zip(spc.reduce.weight.chunk(4), spc.reduce.bias.chunk(4), strict=True)
        self.up, self.down, self.right, self.left = (_convolution(weight, bias) for weight, bias in quarters)
        self.fuse = _convolution(spc.fuse.weight, spc.fuse.bias)

    def forward(self, x: Tensor) -> Tensor:
        up = self.up(functional.pad(x[:, :, 1:], (0, 0, 0, 1)))
        down = self.down(functional.pad(x[:, :, :-1], (0, 0, 1, 0)))
        right = self.right(functional.pad(x[:, :, :, :-1], (1, 0)))
        left = self.left(functional.pad(x[:, :, :, 1:], (0, 1)))
        return self.fuse(torch.cat([up, down, right, left], dim=1))


class PlainSparseMLP(nn.Module):
    def __init__(self, sparse: Any) -> None:
        super().__init__()
        self.along_width, self.along_height = sparse.along_width, sparse.along_height
        self.fuse = _convolution(sparse.fuse.weight)

    def forward(self, x: Tensor) -> Tensor:
        columns = self.along_height(x.transpose(2, 3)).transpose(2, 3)
        return self.fuse(torch.cat([x, self.along_width(x), columns], dim=1))


class PlainBlock(nn.Module):
    def __init__(self, block: Any) -> None:
        super().__init__()
        local = block.local_mix.norm.bn, nn.GELU(), PlainSPC(block.local_mix.mix)
        far = block.global_mix.norm.bn, nn.GELU(), PlainSparseMLP(block.global_mix.mix)
        self.mix = nn.Sequential(*local, *far)
        self.mlp = nn.Sequential(block.mlp.norm, block.mlp.fc1, nn.GELU(), block.mlp.fc2)
        self.drop_path = block.drop_path

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.drop_path(self.mix(x))
        return x + self.drop_path(self.mlp(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2))


def _convolution(weight: Tensor, bias: Tensor | None = None) -> nn.Conv2d:
    """A matrix becomes a 1×1 convolution. A kernel keeps its size, which is also its stride."""
    kernel = weight.detach() if weight.ndim == 4 else weight.detach()[:, :, None, None]
    side = kernel.shape[2]
    conv = nn.Conv2d(kernel.shape[1], len(kernel), side, side, bias=False, device="meta")
    conv.weight = nn.Parameter(kernel.clone(memory_format=torch.contiguous_format))
    conv.bias = None if bias is None else nn.Parameter(bias.detach().clone())
    return conv
