"""Moving each group of a map's channels by its own offset."""

from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

from visionmlp.core.errors import UserError

Padding = Literal["zeros", "replicate", "circular", "reflect"]
Offsets = tuple[tuple[int, int], ...]


def shift_groups(x: Tensor, offsets: Offsets, padding: Padding) -> Tensor:
    """Cut the channels of (B, H, W, C) into one group an offset: y[i, j] = x[i + down, j + across] in each."""
    groups = x.chunk(len(offsets), dim=-1)
    return torch.cat([shift_map(group, offset, padding) for group, offset in zip(groups, offsets, strict=True)], dim=-1)


def crop_groups(framed: Tensor, offsets: Offsets, frame: int) -> Tensor:
    """`shift_groups` for a map that comes with its padding, `frame` positions on every side."""
    height, width = framed.shape[1] - 2 * frame, framed.shape[2] - 2 * frame
    windows = []
    for group, (down, across) in zip(framed.chunk(len(offsets), dim=-1), offsets, strict=True):
        windows.append(group.narrow(1, frame + down, height).narrow(2, frame + across, width))
    return torch.cat(windows, dim=-1)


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
