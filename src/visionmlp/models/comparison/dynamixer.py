"""DynaMixer (Wang et al., 2022)."""

import math
from typing import ClassVar, Self

from pydantic import PositiveInt
from torch import Tensor, nn

from visionmlp.models.architecture import StageInts, Variant
from visionmlp.models.comparison.three_branch import Branches, TwoStageFrame


class LineMixer(nn.Module):
    """Mixes the R tokens of each line by matrices that it computes from those tokens, one for each head:

    P_h = softmax over i of generate(the line's R summaries for head h)[i, t]
    y_t = project(Σ_i P_h[i, t]·u_i), with each channel mixed by its own head's matrix
    """

    def __init__(self, channels: int, length: int, heads: int, summary_size: int, axis: int) -> None:
        super().__init__()
        self.length, self.heads, self.axis = length, heads, axis
        self.summarise = nn.Linear(channels, summary_size * heads)
        self.generate = nn.Linear(summary_size * length, length * length)
        self.project = nn.Linear(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        lines = x.transpose(self.axis, 2)  # (B, lines, R, C)
        scores = self.generate(self._by_head(self.summarise(lines)).flatten(-2))
        mixing = scores.unflatten(-1, (self.length, self.length)).softmax(dim=-2)  # (B, lines, heads, from, to)
        mixed = mixing.transpose(-1, -2) @ self._by_head(lines)
        return self.project(mixed.transpose(2, 3).flatten(-2)).transpose(self.axis, 2)

    def _by_head(self, lines: Tensor) -> Tensor:
        """(B, lines, R, heads·n) to (B, lines, heads, R, n)."""
        return lines.unflatten(-1, (self.heads, -1)).transpose(2, 3)


class DynaMixer(TwoStageFrame):
    per_stage: ClassVar[tuple[str, ...]] = (*TwoStageFrame.per_stage, "heads")

    heads: StageInts = ()
    summary_size: PositiveInt = 2  # numbers for each token and head

    def resolved(self, map_side: int) -> Self:
        resolved = super().resolved(map_side)
        heads = resolved.heads or tuple(_default_heads(width, stage) for stage, width in enumerate(resolved.widths))
        resolved.check_widths_divide("heads", heads)
        return resolved.model_copy(update={"heads": heads})

    def branches(self, stage: int, index: int) -> Branches:
        channels, heads, (height, width) = self.widths[stage], self.heads[stage], self.map_size(stage)
        return Branches(
            LineMixer(channels, height, heads, self.summary_size, axis=1),
            LineMixer(channels, width, heads, self.summary_size, axis=2),
            nn.Linear(channels, channels, bias=False),
        )


def _default_heads(width: int, stage: int) -> int:
    """8 and 16, or 7 and 14 in the widened models."""
    return max(math.gcd(width, heads * 2**stage) for heads in (7, 8))


VARIANTS = {"dynamixer_s": Variant(DynaMixer, {"width": 192, "depths": (4, 14)})}
