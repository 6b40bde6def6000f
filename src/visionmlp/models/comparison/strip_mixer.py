"""Strip-MLP's token mixer, on (B, H, W, C)."""

import torch
from torch import Tensor, nn

from visionmlp.models.comparison.three_branch import OnChannelsLast
from visionmlp.models.parts import BranchGate, DepthwiseConv, NormAct, named


def depthwise(channels: int, rows: int, columns: int) -> nn.Module:
    """Keeps the map's size. An even extent reaches one position further after than before."""
    extra = (0, 1 - columns % 2, 0, 1 - rows % 2)
    padding = ((rows - 1) // 2, (columns - 1) // 2)
    conv = nn.Conv2d(channels, channels, (rows, columns), padding=padding, groups=channels, bias=False)
    return OnChannelsLast(nn.ZeroPad2d(extra), conv) if any(extra) else OnChannelsLast(conv)


class Strip(nn.Module):
    """Mixes a whole line and its two neighbours into that line. Channel c has the weights of group γ = c mod Γ.

    For rows: Y[i, j, c] = β[γ, j] + Σ_{t=−1,0,1} Σ_{j'} ω[γ, j, j', t]·X[i + t, j', c]
    """

    def __init__(self, groups: int, length: int, axis: int) -> None:
        super().__init__()
        self.groups, self.axis = groups, axis
        self.conv = nn.Conv2d(groups * length, groups * length, (1, 3), padding=(0, 1), groups=groups)

    def forward(self, x: Tensor) -> Tensor:
        # The convolution's channels are the positions along a line: (B, Γ·length, C/Γ, lines).
        strips = x.transpose(self.axis, 2).unflatten(-1, (-1, self.groups)).permute(0, 4, 2, 3, 1).flatten(1, 2)
        mixed = self.conv(strips).unflatten(1, (self.groups, -1))
        return mixed.permute(0, 4, 2, 3, 1).flatten(-2).transpose(self.axis, 2)


class DiagonalPositions(nn.Module):
    """Adds table[j − i + H] at row i and column j. The first and last entries are never read, as in the paper's."""

    def __init__(self, channels: int, height: int, width: int) -> None:
        super().__init__()
        self.table = nn.Parameter(nn.init.trunc_normal_(torch.empty(height + width + 1, channels), std=0.02))

    def forward(self, x: Tensor) -> Tensor:
        return x + _by_diagonal(self.table, x.shape[1], x.shape[2])


def _by_diagonal(table: Tensor, height: int, width: int) -> Tensor:
    rows, columns = torch.arange(height, device=table.device), torch.arange(width, device=table.device)
    return table[columns - rows[:, None] + height]


torch.fx.wrap("_by_diagonal")


class GlobalStrips(nn.Module):
    """B = GELU(BN(Linear([rows(U + Π₁) ; U]))) + Π₂, and the result is Linear([U ; columns(B)])."""

    def __init__(self, channels: int, size: tuple[int, int], groups: int) -> None:
        super().__init__()
        self.rows = named(positions=DiagonalPositions(channels, *size), strip=Strip(groups, size[1], axis=2))
        self.between = named(fuse=nn.Linear(2 * channels, channels, bias=False), norm=NormAct(channels))
        self.columns = named(positions=DiagonalPositions(channels, *size), strip=Strip(groups, size[0], axis=1))
        self.fuse = nn.Linear(2 * channels, channels, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        between = self.between(torch.cat([self.rows(x), x], dim=-1))
        return self.fuse(torch.cat([x, self.columns(between)], dim=-1))


class LocalStrips(nn.Module):
    """Gate(a k×3 depthwise convolution, a 3×k one, the input)."""

    def __init__(self, channels: int, extent: int) -> None:
        super().__init__()
        self.tall, self.wide = depthwise(channels, extent, 3), depthwise(channels, 3, extent)
        self.gate = BranchGate(channels, 3)
        # Twice as wide as the other families' gates.
        hidden = max(1, channels // 2)
        self.gate.scores.fc1, self.gate.scores.fc2 = nn.Linear(channels, hidden), nn.Linear(hidden, 3 * channels)

    def forward(self, x: Tensor) -> Tensor:
        return self.gate(self.tall(x), self.wide(x), x)


class StripMixer(nn.Module):
    """After a separable convolution, the first half of the channels is mixed globally and the second locally."""

    def __init__(self, channels: int, size: tuple[int, int], strip_channels: int, extent: int) -> None:
        super().__init__()
        self.prepare = named(
            norm1=NormAct(channels),
            depthwise=DepthwiseConv(channels),
            linear=nn.Linear(channels, channels),
            norm2=NormAct(channels),
        )
        self.split = channels // 2
        self.global_mix = GlobalStrips(self.split, size, self.split // strip_channels)
        self.local_mix = LocalStrips(self.split, extent)
        self.fuse = nn.Linear(channels, channels, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        x = self.prepare(x)
        halves = [self.global_mix(x[..., : self.split]), self.local_mix(x[..., self.split :])]
        return self.fuse(torch.cat(halves, dim=-1))
