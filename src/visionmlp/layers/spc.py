"""Shifted-Pillars-Concatenation, the local mixer of Caterpillar (Sun et al., arXiv 2305.17644)."""

from collections.abc import Collection
from typing import Literal, get_args

import torch
from torch import Tensor, nn
from torch.nn import functional

from visionmlp.core.errors import UserError

Merge = Literal["reduce_concat_fuse", "reduce_concat", "concat_fuse", "sum_fuse", "sum", "depthwise", "depthwise_fuse"]
Padding = Literal["zeros", "replicate", "circular", "reflect"]
Offsets = tuple[tuple[int, int], ...]
Directions = int | Collection[str]

# The directions in which SPC moves a map: `dir` in equation 1 of the paper.
# (rows, columns) from a position to the one that it reads. A map that moves up reads the row below.
# Stored weights hold their directions in this order.
STEPS = {
    "up": (1, 0),
    "down": (-1, 0),
    "right": (0, -1),
    "left": (0, 1),
    "up-left": (1, 1),
    "up-right": (1, -1),
    "down-left": (-1, 1),
    "down-right": (-1, -1),
    "center": (0, 0),
}
_ALL = tuple(STEPS)
_PAPER_SETS = {4: _ALL[:4], 5: (*_ALL[:4], "center"), 8: _ALL[:8], 9: _ALL}


class SPC(nn.Module):
    """Mixes each position with its neighbours: (B, H, W, in_channels) to (B, H, W, out_channels).

        SPC(U) = fuse([A_up ; A_down ; A_right ; A_left]),    A_d = reduce_d(shift_d(U))

    A shift commutes with a per-position layer. So the four `reduce_d` are the quarters of one layer, `reduce`, and
    each quarter of its result is shifted. With zero padding, `reduce` is given the map in a frame of zeros, because
    a border position gets what it makes of a zero: its bias.

    The depth-wise form is ours: the paper only names it as future work. Each channel weighs its own neighbours,

        DWSPC(U)_c = Σ_d weight_cd · shift_d(U)_c

    Args:
        directions: 4; 5 adds the centre; 8 the diagonals; 9 both. Or the names of any set, in any order: up, down,
            right, left, up-left, up-right, down-left, down-right, center. Each of N gets ⌊in_channels / N⌋ channels.
        shift: how many positions the map moves.
        padding: what lies outside the map, as in `torch.nn.Conv2d`'s `padding_mode`.
        merge: which of the steps are taken, and whether the shifted maps are concatenated or summed.
            `depthwise` is the depth-wise form, and `depthwise_fuse` follows it with `fuse`.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int | None = None,
        *,
        directions: Directions = 4,
        shift: int = 1,
        padding: Padding = "zeros",
        merge: Merge = "reduce_concat_fuse",
    ) -> None:
        super().__init__()
        steps = [STEPS[name] for name in direction_names(directions)]
        count = len(steps)
        _check_choice("padding", padding, get_args(Padding))
        _check_choice("merge", merge, get_args(Merge))
        if shift < 0:
            raise UserError(f"shift cannot be {shift}: it must be 0 or more.")
        self.shift, self.padding, self.merge = shift, padding, merge
        self.offsets = tuple((down * shift, across * shift) for down, across in steps)

        out_channels = in_channels if out_channels is None else out_channels
        reduces = merge.startswith("reduce")
        merged = in_channels * count if merge == "concat_fuse" else in_channels
        if reduces:
            merged -= in_channels % count
        if merged < 1:
            raise UserError(f"SPC needs a channel for each of its {count} directions, and has {in_channels}.")
        if not merge.endswith("fuse") and merged != out_channels:
            raise UserError(
                f"merge={merge} with {count} directions turns {in_channels} channels into {merged}, "
                f"not {out_channels}. Change the width, or choose a merge that ends in fuse."
            )
        if merge.startswith("depthwise"):
            # It has the axes and the first values of a depth-wise kernel, so that optimisers treat the two alike.
            self.weight = nn.Parameter(torch.empty(in_channels, 1, count))
            self.reset_parameters()
        self.reduce = nn.Linear(in_channels, merged) if reduces else None
        self.fuse = nn.Linear(merged, out_channels) if merge.endswith("fuse") else None

    def reset_parameters(self) -> None:
        """Of this module itself, as in PyTorch: `reduce` and `fuse` reset their own."""
        if self.merge.startswith("depthwise"):
            bound = len(self.offsets) ** -0.5
            nn.init.uniform_(self.weight, -bound, bound)

    def forward(self, x: Tensor) -> Tensor:
        if self.reduce is None:
            maps = [shift_map(x, offset, self.padding) for offset in self.offsets]
            if self.merge.startswith("depthwise"):
                weight = self.weight.to(x.dtype).permute(2, 1, 0).contiguous()  # (directions, 1, C)
                maps = [shifted * weight[index] for index, shifted in enumerate(maps)]
            x = torch.cat(maps, dim=-1) if self.merge == "concat_fuse" else sum(maps[1:], maps[0])
        elif self.padding == "zeros":
            framed = functional.pad(x, (0, 0, *[self.shift] * 4))  # (B, H + 2·shift, W + 2·shift, C)
            x = crop_groups(self.reduce(framed), self.offsets, self.shift)
        else:
            x = shift_groups(self.reduce(x), self.offsets, self.padding)
        return x if self.fuse is None else self.fuse(x)

    def extra_repr(self) -> str:
        return f"directions={len(self.offsets)}, shift={self.shift}, padding={self.padding}, merge={self.merge}"


def _check_choice(name: str, value: object, choices: tuple[object, ...]) -> None:
    if value not in choices:
        raise UserError(f"{name} cannot be {value!r}: choose one of {', '.join(map(str, choices))}.")


def direction_names(directions: Directions) -> tuple[str, ...]:
    """The names in one of the paper's sets, or the given ones, in the order of `STEPS`."""
    if isinstance(directions, str):
        directions = directions.split(",")
    if not isinstance(directions, Collection):
        if directions not in _PAPER_SETS:
            raise UserError(
                f"directions cannot be {directions!r}: choose one of 4, 5, 8, 9, or give names such as up,left."
            )
        return _PAPER_SETS[directions]
    names = [str(name).strip().replace("centre", "center") for name in directions]
    for name in names:
        if name not in STEPS:
            raise UserError(f"{name!r} is not a direction. Choose among {', '.join(STEPS)}.")
        if names.count(name) > 1:
            raise UserError(f"directions has {name} twice. Give each direction once.")
    if not names:
        raise UserError(f"directions is empty. Choose among {', '.join(STEPS)}.")
    return tuple(name for name in STEPS if name in names)


def shortest_form(directions: Directions) -> int | tuple[str, ...]:
    """One spelling for each set: its number if it is one of the paper's, else its names."""
    names = direction_names(directions)
    return len(names) if names in _PAPER_SETS.values() else names


def shift_groups(x: Tensor, offsets: Offsets, padding: Padding) -> Tensor:
    """Cut the channels of (B, H, W, C) into one group an offset: y[i, j] = x[i + down, j + across] in each."""
    shifted = []
    for group, offset in zip(x.chunk(len(offsets), dim=-1), offsets, strict=True):
        shifted.append(shift_map(group, offset, padding))
    return torch.cat(shifted, dim=-1)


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


torch.fx.wrap("crop_groups")
torch.fx.wrap("shift_groups")
torch.fx.wrap("shift_map")
