"""A norm and a branch as one node of autograd's graph."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Protocol

import torch
from torch import Tensor

from visionmlp.speed.recompute.conditions import is_transformed
from visionmlp.speed.recompute.norms import BatchNorm, LayerNorm

# Enough for the matrix products to run at full speed, and few enough for a piece to stay in the cache.
_POSITIONS_A_THREAD = 2048

Tensors = Sequence[Tensor]


class Branch(Protocol):
    """Maps (B, H, W, C) to the same shape, each image alone. Its input `z` is contiguous, and is its to overwrite."""

    def weights(self, x: Tensor, dtype: torch.dtype) -> Tensors:
        """What the other methods are given, with the matrices in `dtype`. Autograd follows this step."""

    def formula(self, z: Tensor, weights: Tensors) -> Tensor:
        """The result, in operations that autograd can follow."""

    def forward(self, z: Tensor, weights: Tensors) -> Tensors:
        """Replace `z` by the result, and return what `backward` cannot cheaply compute again."""

    def backward(self, gradient: Tensor, z: Tensor, kept: Tensors, weights: Tensors, for_z: Tensor) -> Tensors:
        """Write the gradient of `z` into `for_z`, and return those of the weights."""


def norm_then_branch(x: Tensor, norm: BatchNorm | LayerNorm, branch: Branch) -> Tensor:
    """branch(norm(x)). For the backward pass it keeps x, the norm's statistics and what the branch asks for."""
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
        ctx.input_count, ctx.images = len(inputs), _images_a_piece(x, dtype)
        kept = [tensor for piece in z.split(ctx.images) for tensor in branch.forward(piece, weights)]
        ctx.save_for_backward(*inputs, *statistics, *kept)
        return z.detach()  # Autograd would forbid in-place changes to a view.

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        saved = ctx.saved_tensors
        inputs, rest = saved[: ctx.input_count], saved[ctx.input_count :]
        is_batched = is_transformed() or torch._C._functorch.is_legacy_batchedtensor(gradient)
        with _without_autocast(gradient.device.type):
            if torch.is_grad_enabled() or is_batched:
                return None, None, None, *_gradients_by_autograd(ctx, gradient, inputs)
            return None, None, None, *_gradients(ctx, gradient.contiguous(), inputs, rest[:2], rest[2:])


def _gradients(ctx: Any, gradient: Tensor, inputs: Tensors, statistics: Tensors, kept: Tensors) -> Tensors:
    x, weight, bias, *weights = inputs
    for_z = torch.empty_like(gradient)
    pieces = list(zip(*(whole.split(ctx.images) for whole in (x, gradient, for_z)), strict=True))
    each = len(kept) // len(pieces)
    totals: Tensors = ()
    for index, (piece, its_gradient, for_piece) in enumerate(pieces):
        z = ctx.norm.repeat(piece, weight, bias, statistics).to(ctx.dtype)
        shares = ctx.branch.backward(its_gradient, z, kept[index * each : (index + 1) * each], weights, for_piece)
        totals = [total.add_(share) for total, share in zip(totals, shares, strict=True)] if totals else shares
    return *ctx.norm.backward(for_z, x, weight, bias, statistics), *totals


def _gradients_by_autograd(ctx: Any, gradient: Tensor, inputs: Tensors) -> list[Tensor | None]:
    """For second derivatives and batches of gradients, which cannot follow writes into buffers."""
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # Through views, so that a weight which also lies upstream of x gets only this node's share.
        x, weight, bias, *weights = views = [tensor.view_as(tensor) for tensor in inputs]
        result = ctx.branch.formula(ctx.norm.formula(x, weight, bias).to(ctx.dtype), weights)
    wanted = [view for view in views if view.requires_grad]
    found = iter(torch.autograd.grad(result, wanted, gradient, create_graph=create_graph))
    return [next(found) if view.requires_grad else None for view in views]


def _images_a_piece(x: Tensor, dtype: torch.dtype) -> int:
    # A GPU wants large products, and adding up many pieces' gradients in 16 bits would lose precision.
    if not x.is_cpu or dtype.itemsize < 4:
        return len(x)
    pieces = max(1, x[..., 0].numel() // (_POSITIONS_A_THREAD * torch.get_num_threads()))
    return -(-len(x) // pieces)


def _without_autocast(device: str) -> AbstractContextManager[Any]:
    return nullcontext() if device == "meta" else torch.autocast(device, enabled=False)
