"""CycleMLP (Chen et al., 2022)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from visionmlp.models.architecture import Variant
from visionmlp.models.comparison.three_branch import Branches, FourStageFrame, four_stages


class CycleFC(nn.Module):
    """A linear map of V[i, c] = U[i + δ(c), c] along one axis, with δ = 0, +1, −1, 0, ... and zeros outside."""

    def __init__(self, channels: int, axis: int) -> None:
        super().__init__()
        self.axis = axis
        self.linear = nn.Linear(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        return self.linear(_cycled(x.transpose(self.axis, 2)).transpose(self.axis, 2))


def _cycled(lines: Tensor) -> Tensor:
    padded = functional.pad(lines, (0, 0, 1, 1))
    turn = torch.arange(lines.shape[-1], device=lines.device) % 3
    return torch.where(turn == 0, lines, torch.where(turn == 1, padded[:, :, 2:], padded[:, :, :-2]))


torch.fx.wrap("_cycled")


class CycleMLP(FourStageFrame):
    def branches(self, stage: int, index: int) -> Branches:
        channels = self.widths[stage]
        return Branches(CycleFC(channels, axis=1), CycleFC(channels, axis=2), nn.Linear(channels, channels, bias=False))


VARIANTS = {
    "cyclemlp_b1": Variant(CycleMLP, four_stages(2, 2, 4, 2)),
    "cyclemlp_b2": Variant(CycleMLP, four_stages(2, 3, 10, 3)),
    "cyclemlp_b3": Variant(CycleMLP, {**four_stages(3, 4, 18, 3), "mlp_ratio": (8, 8, 4, 4)}),
    "cyclemlp_b4": Variant(CycleMLP, {**four_stages(3, 8, 27, 3), "mlp_ratio": (8, 8, 4, 4)}),
    "cyclemlp_b5": Variant(CycleMLP, four_stages(3, 4, 24, 3, widths=(96, 192, 384, 768))),
}
