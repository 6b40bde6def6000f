"""Wave-MLP (Tang et al., 2022)."""

from typing import Literal

import torch
from torch import Tensor, nn

from visionmlp.models.architecture import Variant
from visionmlp.models.comparison.three_branch import Branches, FourStageFrame, OnChannelsLast, four_stages
from visionmlp.models.parts import DepthwiseConv, named

Phase = Literal["linear", "depthwise"]

_WINDOW = 7


class WaveMixer(nn.Module):
    """Takes each token as a wave with amplitude A and phase θ, and sums [A·cos θ ; A·sin θ] over a window.

    Output channel c reads channels 2c and 2c + 1 of that concatenation, not its own cosine and sine: so it is in the
    published models.
    """

    def __init__(self, channels: int, window: tuple[int, int], phase: Phase) -> None:
        super().__init__()
        estimate = nn.Linear(channels, channels) if phase == "linear" else DepthwiseConv(channels)
        self.phase = named(**{phase: estimate}, norm=OnChannelsLast(nn.BatchNorm2d(channels)), act=nn.ReLU())
        self.amplitude = nn.Linear(channels, channels, bias=False)
        padding = (window[0] // 2, window[1] // 2)
        self.superpose = OnChannelsLast(nn.Conv2d(2 * channels, channels, window, 1, padding, 1, channels, bias=False))

    def forward(self, x: Tensor) -> Tensor:
        phase, amplitude = self.phase(x), self.amplitude(x)
        return self.superpose(torch.cat([amplitude * phase.cos(), amplitude * phase.sin()], dim=-1))


class WaveMLP(FourStageFrame):
    norm: Literal["batch", "group"] = "batch"
    phase: Phase = "linear"
    entry_norm: bool = True  # after the stem's convolution and each transition's

    def map_norm(self, channels: int) -> nn.Module:
        return nn.BatchNorm2d(channels) if self.norm == "batch" else nn.GroupNorm(1, channels)

    def after_convolution(self, channels: int) -> dict[str, nn.Module]:
        return {"norm": self.map_norm(channels)} if self.entry_norm else {}

    def branches(self, stage: int, index: int) -> Branches:
        channels = self.widths[stage]
        return Branches(
            WaveMixer(channels, (_WINDOW, 1), self.phase),
            WaveMixer(channels, (1, _WINDOW), self.phase),
            nn.Linear(channels, channels, bias=False),
        )


VARIANTS = {
    "wavemlp_t_dw": Variant(WaveMLP, {**four_stages(2, 2, 4, 2), "phase": "depthwise"}),
    "wavemlp_t": Variant(WaveMLP, four_stages(2, 2, 4, 2)),
    "wavemlp_s": Variant(WaveMLP, {**four_stages(2, 3, 10, 3), "norm": "group"}),
    "wavemlp_m": Variant(
        WaveMLP, {**four_stages(3, 4, 18, 3), "mlp_ratio": (8, 8, 4, 4), "norm": "group", "entry_norm": False}
    ),
}
