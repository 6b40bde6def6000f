"""The stem and the transitions as matrix products."""

from torch import Tensor, nn
from torch.nn import functional

from visionmlp.models.parts import PatchConv, channels_first, channels_last
from visionmlp.models.pyramid import Pyramid
from visionmlp.speed.fusion.folding import frozen, is_observed


def replace_patch_convolutions(network: Pyramid) -> None:
    places: list[tuple[nn.Module, str]] = [(stage, "entry") for stage in network.stages]
    if type(network.stem) is nn.Sequential:
        places.append((network.stem, "conv"))
    for parent, name in places:
        conv = getattr(parent, name, None)
        if type(conv) is PatchConv and not is_observed(conv):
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
        below, beside = -x.shape[2] % stride, -x.shape[3] % stride
        if below or beside:
            x = functional.pad(x, (0, beside, 0, below))
        patches = channels_last(x).unflatten(2, (-1, stride)).unflatten(1, (-1, stride)).transpose(2, 3)
        return channels_first(functional.linear(patches.flatten(3).contiguous(), self.weight, self.bias))
