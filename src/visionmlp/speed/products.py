"""Matrix products on rows (N, in) with weights (out, in), by the faster of PyTorch's two CPU libraries. No autograd.

`torch.mm` calls MKL, which on AMD processors runs at half the rate of oneDNN with AVX-512.
"""

from functools import cache

import torch
from torch import Tensor

gelu_ = torch._C._nn.gelu_  # type: ignore[attr-defined]

# Below this many multiply-adds, setting up a call to oneDNN takes longer than it saves.
_FEWEST_MULTIPLY_ADDS = 2**21


@cache
def is_onednn_faster() -> bool:
    processor = torch.cpu.get_capabilities().get("cpu_name", "") if hasattr(torch.cpu, "get_capabilities") else ""
    has_operator = torch.backends.mkldnn.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")
    return has_operator and "AMD" in processor and torch.backends.cpu.get_cpu_capability() == "AVX512"


def _suits_onednn(rows: Tensor, outputs: int) -> bool:
    is_large = rows.numel() * outputs >= _FEWEST_MULTIPLY_ADDS
    return is_large and rows.is_cpu and rows.dtype == torch.float32 and is_onednn_faster()


def _dense(weight: Tensor) -> Tensor:
    return weight if weight.t().is_contiguous() else weight.contiguous()


def linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None, *, out: Tensor | None = None) -> Tensor:
    if _suits_onednn(rows, len(weight)):
        result = torch.ops.mkldnn._linear_pointwise(rows, _dense(weight), bias, "none", [], "")
        return result if out is None else out.copy_(result)
    return torch.mm(rows, weight.t(), out=out) if bias is None else torch.addmm(bias, rows, weight.t(), out=out)


def gelu_of_linear(rows: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    if _suits_onednn(rows, len(weight)):
        return torch.ops.mkldnn._linear_pointwise(rows, _dense(weight), bias, "gelu", [], "none")
    return gelu_(torch.addmm(bias, rows, weight.t()))


def plus_linear(base: Tensor, rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """base + linear(rows). `base` may be overwritten."""
    if _suits_onednn(rows, len(weight)):
        return torch.ops.mkldnn._linear_pointwise.binary(rows, base, _dense(weight), bias, "add")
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
    """As those of a 1×1 convolution on one channels-last column, which needs no transposed copy."""
    shape = gradient.shape[1], rows.shape[1]
    columns = (matrix[None, :, None].permute(0, 3, 1, 2) for matrix in (gradient, rows))
    ones, zeros, wanted = [1, 1], [0, 0], [False, True, with_bias]
    _, for_weight, for_bias = torch.ops.aten.convolution_backward(
        *columns, rows.new_empty(*shape, 1, 1), shape[:1], ones, zeros, ones, False, zeros, 1, wanted
    )
    return for_weight.reshape(shape), for_bias
