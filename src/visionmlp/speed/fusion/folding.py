"""The arithmetic of folding norms into their neighbours."""

import torch
from torch import Tensor, nn


def to_float32(tensor: Tensor) -> Tensor:
    """Folding half-precision weights then rounds only once. float64 stays as it is."""
    return tensor.detach().to(torch.promote_types(tensor.dtype, torch.float32))


def frozen(tensor: Tensor, like: Tensor) -> nn.Parameter:
    return nn.Parameter(tensor.detach().to(like.dtype).contiguous(), requires_grad=False)


def scale_and_shift(norm: nn.BatchNorm2d) -> tuple[Tensor, Tensor]:
    """BatchNorm in evaluation mode is x·scale + shift."""
    assert norm.running_mean is not None and norm.running_var is not None
    scale = (to_float32(norm.running_var) + norm.eps).rsqrt()
    if norm.weight is not None:
        scale = scale * to_float32(norm.weight)
    shift = -to_float32(norm.running_mean) * scale
    return scale, shift if norm.bias is None else shift + to_float32(norm.bias)


def fold_layer_norm(norm: nn.LayerNorm, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    """The (out, in) weight and the bias of a linear layer that also applies the scale and shift of `norm`."""
    weight = to_float32(weight)
    return weight * to_float32(norm.weight), torch.addmv(to_float32(bias), weight, to_float32(norm.bias))
