"""The sparse MLP of sMLPNet, which is Caterpillar's global mixer."""

import torch
from torch import Tensor, nn


class SparseMLP(nn.Module):
    """Mixes each position with its whole row and column. Maps are (B, height, width, channels).

        sMLP(U) = fuse([U ; along_width(U) ; along_height(U)])

    Each of the two matrices is shared by all channels and lines.
    """

    def __init__(self, channels: int, height: int, width: int) -> None:
        super().__init__()
        self.along_width = nn.Linear(width, width)
        self.along_height = nn.Linear(height, height)
        self.fuse = nn.Linear(3 * channels, channels, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        rows = self.along_width(x.transpose(2, 3)).transpose(2, 3)  # on (B, H, C, W)
        columns = self.along_height(x.transpose(1, 3)).transpose(1, 3)  # on (B, C, W, H)
        return self.fuse(torch.cat([x, rows, columns], dim=-1))
