"""The sparse MLP of sMLPNet, which is Caterpillar's global mixer."""

import torch
from torch import Tensor, nn


class SparseMLP(nn.Module):
    """Mixes each position with its whole row and column. Maps are (B, height, width, channels).

        sMLP(U) = fuse([U ; along_width(U) ; along_height(U)])

    Each of the two matrices is shared by all channels and lines. Nothing is transposed or concatenated: the
    mixes are batched products on views, and the three thirds of `fuse` accumulate into one result.
    """

    def __init__(self, channels: int, height: int, width: int) -> None:
        super().__init__()
        self.along_width = nn.Linear(width, width)
        self.along_height = nn.Linear(height, height)
        self.fuse = nn.Linear(3 * channels, channels, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return sparse_mlp(x, *self._weights())

    def _weights(self) -> tuple[Tensor, ...]:
        width, height = self.along_width, self.along_height
        return width.weight, width.bias, height.weight, height.bias, self.fuse.weight


def sparse_mlp(x: Tensor, *weights: Tensor) -> Tensor:
    along_width, width_bias, along_height, height_bias, fuse = weights
    batch, height, width, channels = x.shape
    x = x.contiguous()
    rows = mix_middle_axis(x.view(batch * height, width, channels), along_width, width_bias)
    columns = mix_middle_axis(x.view(batch, height, width * channels), along_height, height_bias)
    for_input, for_rows, for_columns = fuse.t().chunk(3)
    fused = x.view(-1, channels) @ for_input
    fused = torch.addmm(fused, rows.view(-1, channels), for_rows)
    fused = torch.addmm(fused, columns.view(-1, channels), for_columns)
    return fused.view(batch, height, width, channels)


def mix_middle_axis(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return torch.baddbmm(bias.unsqueeze(1), weight.expand(x.shape[0], -1, -1), x)
