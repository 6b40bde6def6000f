"""Vision Permutator (Hou et al., 2021)."""

from torch import Tensor, nn

from visionmlp.models.architecture import Variant
from visionmlp.models.comparison.three_branch import Branches, TwoStageFrame


class Permutator(nn.Module):
    """Mixes the R positions of a line together with one segment of S = C/R channels.

    For each line and segment g, one linear map acts on v[i·S + s] = U[i, g·S + s].
    Where R does not divide C, which ViP leaves undefined, S is the divisor of C that is nearest to C/R.
    """

    def __init__(self, channels: int, length: int, axis: int) -> None:
        super().__init__()
        divisors = (size for size in range(1, channels + 1) if channels % size == 0)
        self.segment = min(divisors, key=lambda size: abs(size * length - channels))
        self.axis = axis
        self.linear = nn.Linear(length * self.segment, length * self.segment, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        lines = x.unflatten(-1, (-1, self.segment)).transpose(self.axis, 3)  # (..., R, S)
        mixed = self.linear(lines.flatten(-2)).unflatten(-1, (-1, self.segment))
        return mixed.transpose(self.axis, 3).flatten(-2)


class ViP(TwoStageFrame):
    def branches(self, stage: int, index: int) -> Branches:
        channels, (height, width) = self.widths[stage], self.map_size(stage)
        return Branches(
            Permutator(channels, height, axis=1),
            Permutator(channels, width, axis=2),
            nn.Linear(channels, channels, bias=False),
        )


VARIANTS = {
    "vip_s7": Variant(ViP, {"width": 192, "depths": (4, 14)}),
    "vip_m7": Variant(ViP, {"width": 256, "depths": (7, 17)}),
    "vip_l7": Variant(ViP, {"width": 256, "depths": (8, 28)}),
}
