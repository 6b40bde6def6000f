"""Moving each group of a map's channels by its own offset."""

from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional

from visionmlp.core.errors import UserError

Padding = Literal["zeros", "replicate", "circular", "reflect"]
Offsets = tuple[tuple[int, int], ...]


def shift_groups(x: Tensor, offsets: Offsets, padding: Padding) -> Tensor:
    """Cut the channels of (B, H, W, C) into one group an offset: y[i, j] = x[i + down, j + across] in each."""
    if padding == "zeros" and not (torch.compiler.is_compiling() or torch.jit.is_tracing()):
        return _ZeroFilledShift.apply(x, offsets)
    # Compilers and exporters do better with pure operations than with writes into a buffer.
    groups = x.chunk(len(offsets), dim=-1)
    return torch.cat([shift_map(group, offset, padding) for group, offset in zip(groups, offsets, strict=True)], dim=-1)


def shift_map(x: Tensor, offset: tuple[int, int], padding: Padding) -> Tensor:
    """y[i, j] = x[i + down, j + across] for all channels, with `padding` outside the map."""
    down, across = offset
    if padding == "zeros":
        height, width = x.shape[1:3]
        padded = functional.pad(x, (0, 0, max(-across, 0), max(across, 0), max(-down, 0), max(down, 0)))
        return padded.narrow(1, max(down, 0), height).narrow(2, max(across, 0), width)
    for axis, step in ((1, down), (2, across)):
        if step:
            x = x.index_select(axis, _source_positions(x.shape[axis], step, padding, x.device))
    return x


def _source_positions(length: int, step: int, padding: Padding, device: torch.device) -> Tensor:
    positions = torch.arange(length, device=device) + step
    if padding == "circular":
        return positions % length
    if padding == "replicate":
        return positions.clamp(0, length - 1)
    if abs(step) >= length:
        raise UserError(f"Reflect padding needs sides longer than the shift of {abs(step)}, and one is {length}.")
    return length - 1 - (length - 1 - positions.abs()).abs()


def shift_into_zeros(x: Tensor, offsets: Offsets) -> Tensor:
    """`shift_groups` with zero padding, by writing every group into one buffer."""
    _, height, width, channels = x.shape
    size = channels // len(offsets)
    shifted = torch.zeros_like(x)
    for index, (down, across) in enumerate(offsets):
        group = slice(index * size, (index + 1) * size)
        source = x[:, _overlap(height, down), _overlap(width, across), group]
        shifted[:, _overlap(height, -down), _overlap(width, -across), group] = source
    return shifted


def opposite(offsets: Offsets) -> Offsets:
    return tuple((-down, -across) for down, across in offsets)


class _ZeroFilledShift(torch.autograd.Function):
    """The gradient is the opposite shift, so nothing is kept for it."""

    generate_vmap_rule = True

    @staticmethod
    def forward(x: Tensor, offsets: Offsets) -> Tensor:
        return shift_into_zeros(x, offsets)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, Offsets], output: Tensor) -> None:
        ctx.offsets = inputs[1]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _ZeroFilledShift.apply(gradient, opposite(ctx.offsets)), None

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, _: None) -> Tensor:
        return _ZeroFilledShift.apply(tangent, ctx.offsets)


def _overlap(length: int, step: int) -> slice:
    """The positions of an axis that are still read after a shift by `step`."""
    return slice(max(step, 0), max(length + min(step, 0), 0))
