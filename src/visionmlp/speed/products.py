"""Matrix products on rows (N, in) with weights (out, in), by the faster of PyTorch's two CPU libraries.

`torch.mm` calls MKL, which on AMD processors runs at half the rate of oneDNN with AVX-512.
"""

from functools import cache

import torch
from torch import Tensor

from visionmlp.speed import compat

# Below this many multiply-adds, setting up a call to oneDNN takes longer than it saves.
_FEWEST_MULTIPLY_ADDS = 2**21


@cache
def is_onednn_faster() -> bool:
    processor = torch.cpu.get_capabilities().get("cpu_name", "") if hasattr(torch.cpu, "get_capabilities") else ""
    has_operator = torch.backends.mkldnn.is_available() and compat.onednn_linear is not None
    return has_operator and "AMD" in processor and torch.backends.cpu.get_cpu_capability() == "AVX512"


def _suits_onednn(rows: Tensor, outputs: int) -> bool:
    if rows.requires_grad and torch.is_grad_enabled():  # oneDNN's operator has no derivative.
        return False
    is_large = rows.numel() * outputs >= _FEWEST_MULTIPLY_ADDS
    return is_large and rows.is_cpu and rows.dtype == torch.float32 and is_onednn_faster()


def _dense(weight: Tensor) -> Tensor:
    return weight if weight.t().is_contiguous() else weight.contiguous()


def linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None, *, out: Tensor | None = None) -> Tensor:
    if _suits_onednn(rows, len(weight)):
        result = compat.onednn_linear(rows, _dense(weight), bias, "none", [], "")
        return result if out is None else out.copy_(result)
    if bias is None:
        return torch.mm(rows, weight.t(), out=out)
    return torch.addmm(bias, rows, weight.t(), out=out)


def gelu_of_linear(rows: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    if _suits_onednn(rows, len(weight)):
        return compat.onednn_linear(rows, _dense(weight), bias, "gelu", [], "none")
    return compat.gelu_(torch.addmm(bias, rows, weight.t()))


def plus_linear(base: Tensor, rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """base + linear(rows). `base` may be overwritten."""
    if _suits_onednn(rows, len(weight)):
        return compat.onednn_linear.binary(rows, base, _dense(weight), bias, "add")
    base.addmm_(rows, weight.t())
    return base if bias is None else base.add_(bias)


def weight_gradient(gradient: Tensor, rows: Tensor) -> Tensor:
    if _suits_onednn(rows, gradient.shape[1]):
        return _by_convolution(gradient, rows, with_bias=False)[0]
    return gradient.t() @ rows


def weight_and_bias_gradients(gradient: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
    if _suits_onednn(rows, gradient.shape[1]):
        return _by_convolution(gradient, rows, with_bias=True)
    return gradient.t() @ rows, gradient.sum(0)


def _by_convolution(gradient: Tensor, rows: Tensor, with_bias: bool) -> tuple[Tensor, Tensor]:
    """The rows are viewed as a channels-last image one pixel wide, on which oneDNN needs no transposed copy."""
    shape = gradient.shape[1], rows.shape[1]
    images = (matrix[None, :, None].permute(0, 3, 1, 2) for matrix in (gradient, rows))
    ones, zeros, wanted = [1, 1], [0, 0], [False, True, with_bias]
    _, grad_weight, grad_bias = torch.ops.aten.convolution_backward(
        *images, rows.new_empty(*shape, 1, 1), shape[:1], ones, zeros, ones, False, zeros, 1, wanted
    )
    return grad_weight.reshape(shape), grad_bias
