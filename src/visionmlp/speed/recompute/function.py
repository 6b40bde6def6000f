"""A norm and a branch as one node of autograd's graph."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from visionmlp.speed.compat import is_batched, is_transformed, own_parameters
from visionmlp.speed.layouts import Layout, is_unchanged
from visionmlp.speed.recompute.norms import BatchNorm, LayerNorm

# Enough for the matrix products to run at full speed, and few enough for a chunk of images to stay in the cache.
_POSITIONS_A_THREAD = 2048
# On MPS, batch normalisation returns other statistics.
_DEVICES = ("cpu", "cuda", "meta")
_DTYPES = (torch.float32, torch.float64)

Tensors = Sequence[Tensor]


class Branch(Protocol):
    """Maps a contiguous (B, H, W, C) to as many values, each image alone."""

    def weights(self, x: Tensor, dtype: torch.dtype) -> Tensors:
        """What the other methods are given, with the matrices in `dtype`. Autograd follows this step."""

    def forward(self, z: Tensor, weights: Tensors, out: Tensor | None) -> tuple[Tensor, Tensors]:
        """The result, and the tensors that `backward` cannot cheaply compute again.

        `out` is (B·H·W, C) and may share the memory of `z`. Without it, autograd can follow this step.
        """

    def backward(self, grad: Tensor, z: Tensor, saved: Tensors, weights: Tensors, grad_z: Tensor) -> Tensors:
        """Write the gradient of `z` into `grad_z`, and return those of the weights."""


def can_recompute(x: Tensor, module: nn.Module, layout: Layout) -> bool:
    """Whether this is an ordinary training pass through an unchanged module whose weights all learn."""
    # A compiler chooses what to recompute by itself. Under FX, x is a proxy.
    if torch.compiler.is_compiling() or torch.jit.is_tracing() or type(x) is not Tensor:
        return False
    if not torch.is_grad_enabled() or is_transformed() or x.device.type not in _DEVICES:
        return False
    if x.ndim != 4 or x.numel() <= x.shape[-1] or not is_unchanged(module, layout):
        return False
    for layer in module.modules():
        if not layer.training or (isinstance(layer, nn.BatchNorm2d) and layer.momentum is None):
            return False
        # Autograd does better with a frozen weight: it skips its products, and saves nothing for them.
        for weight in own_parameters(layer).values():
            if weight is None:
                continue
            if not weight.requires_grad or weight.dtype not in _DTYPES or weight.device != x.device:
                return False
    return True


def norm_then_branch(x: Tensor, norm: BatchNorm | LayerNorm, branch: Branch) -> Tensor:
    """branch(norm(x)). For the backward pass it saves x, the norm's statistics and what the branch asks for."""
    weight, bias, device = norm.module.weight, norm.module.bias, x.device.type
    is_mixed = device != "meta" and torch.is_autocast_enabled(device) and weight.dtype == torch.float32
    dtype = torch.get_autocast_dtype(device) if is_mixed else weight.dtype
    with _without_autocast(device):
        return _NormThenBranch.apply(norm, branch, dtype, x.contiguous(), weight, bias, *branch.weights(x, dtype))


class _NormThenBranch(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, norm: BatchNorm | LayerNorm, branch: Branch, dtype: torch.dtype, *inputs: Tensor) -> Tensor:
        x, weight, bias, *weights = inputs
        z, statistics = norm.forward(x, weight, bias)
        z = z.to(dtype).contiguous()
        ctx.norm, ctx.branch, ctx.dtype = norm, branch, dtype
        ctx.input_count, ctx.chunk_size = len(inputs), _chunk_size(x, dtype)
        saved: list[Tensor] = []
        for chunk in z.split(ctx.chunk_size):
            saved += branch.forward(chunk, weights, out=chunk.flatten(0, 2))[1]
        ctx.save_for_backward(*inputs, *statistics, *saved)
        return z.detach()  # Autograd would forbid in-place changes to a view.

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        tensors = ctx.saved_tensors
        inputs, (mean, scale, *saved) = tensors[: ctx.input_count], tensors[ctx.input_count :]
        with _without_autocast(grad.device.type):
            if torch.is_grad_enabled() or is_batched(grad):
                return None, None, None, *_gradients_by_autograd(ctx, grad, inputs)
            return None, None, None, *_gradients(ctx, grad.contiguous(), inputs, (mean, scale), saved)


def _gradients(ctx: Any, grad: Tensor, inputs: Tensors, statistics: Tensors, saved: Tensors) -> Tensors:
    x, weight, bias, *weights = inputs
    grad_z = torch.empty_like(grad)
    chunks = list(zip(x.split(ctx.chunk_size), grad.split(ctx.chunk_size), grad_z.split(ctx.chunk_size), strict=True))
    saved_count = len(saved) // len(chunks)
    totals: Tensors = ()
    for index, (x_chunk, grad_chunk, grad_z_chunk) in enumerate(chunks):
        z = ctx.norm.repeat(x_chunk, weight, bias, statistics).to(ctx.dtype)
        saved_for_chunk = saved[index * saved_count : (index + 1) * saved_count]
        grad_weights = ctx.branch.backward(grad_chunk, z, saved_for_chunk, weights, grad_z_chunk)
        if index == 0:
            totals = grad_weights
        else:
            for total, grad_weight in zip(totals, grad_weights, strict=True):
                total.add_(grad_weight)
    return *ctx.norm.backward(grad_z, x, weight, bias, statistics), *totals


def _gradients_by_autograd(ctx: Any, grad: Tensor, inputs: Tensors) -> list[Tensor | None]:
    """For second derivatives and batches of gradients, which cannot follow writes into buffers."""
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # A weight may also have been used to compute x. A view of it gets the gradient of this node alone.
        views = [tensor.view_as(tensor) for tensor in inputs]
        x, weight, bias, *weights = views
        z = ctx.norm.formula(x, weight, bias).to(ctx.dtype).contiguous()
        result = ctx.branch.forward(z, weights, out=None)[0].reshape(z.shape)
    wanted = [view for view in views if view.requires_grad]
    found = iter(torch.autograd.grad(result, wanted, grad, create_graph=create_graph))
    return [next(found) if view.requires_grad else None for view in views]


def _chunk_size(x: Tensor, dtype: torch.dtype) -> int:
    # A GPU wants large products, and adding up many chunks' gradients in 16 bits would lose precision.
    if not x.is_cpu or dtype.itemsize < 4:
        return len(x)
    chunks = max(1, x[..., 0].numel() // (_POSITIONS_A_THREAD * torch.get_num_threads()))
    return math.ceil(len(x) / chunks)


def _without_autocast(device: str) -> AbstractContextManager[Any]:
    return nullcontext() if device == "meta" else torch.autocast(device, enabled=False)
