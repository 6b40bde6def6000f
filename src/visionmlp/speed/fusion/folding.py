"""The arithmetic of folding norms into their neighbours, and when that is safe."""

import torch
from timm.layers import DropPath
from torch import Tensor, nn

_STOCK_LAYERS = (nn.BatchNorm2d, nn.Conv2d, nn.LayerNorm, nn.Linear, nn.GELU, nn.Identity, nn.Sequential, DropPath)


def precise(tensor: Tensor) -> Tensor:
    """At least float32, so that folding half-precision weights rounds once."""
    return tensor.detach().to(torch.promote_types(tensor.dtype, torch.float32))


def frozen(tensor: Tensor, like: Tensor) -> nn.Parameter:
    return nn.Parameter(tensor.detach().to(like.dtype).contiguous(), requires_grad=False)


def scale_and_shift(norm: nn.BatchNorm2d) -> tuple[Tensor, Tensor]:
    """BatchNorm in evaluation mode is x·scale + shift."""
    assert norm.running_mean is not None and norm.running_var is not None
    scale = (precise(norm.running_var) + norm.eps).rsqrt()
    if norm.weight is not None:
        scale = scale * precise(norm.weight)
    shift = -precise(norm.running_mean) * scale
    return scale, shift if norm.bias is None else shift + precise(norm.bias)


def after_layer_norm(norm: nn.LayerNorm, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    """The (out, in) weight and the bias of a linear layer that also applies the scale and shift of `norm`."""
    weight = precise(weight)
    return weight * precise(norm.weight), torch.addmv(precise(bias), weight, precise(norm.bias))


def is_observed(module: nn.Module) -> bool:
    """Whether a hook or a patched method sees what goes through `module`, and may change it."""
    return bool(module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module))


def has_statistics(norm: nn.BatchNorm2d) -> bool:
    return norm.running_mean is not None and norm.running_var is not None


def is_as_built(block: nn.Module) -> bool:
    """Whether one of our blocks still computes its formula: nobody has hooked, wrapped or swapped its layers."""
    return all(
        (type(module) in _STOCK_LAYERS or type(module).__module__.startswith("visionmlp."))
        and not is_observed(module)
        and _suits_its_name(name.rpartition(".")[2], module)
        for name, module in block.named_modules()
    )


def _suits_its_name(name: str, module: nn.Module) -> bool:
    if name == "bn":
        return isinstance(module, nn.BatchNorm2d) and has_statistics(module)
    if name == "act":
        return isinstance(module, nn.GELU) and module.approximate == "none"
    return name in ("mix", "drop_path") or not isinstance(module, nn.Identity)
