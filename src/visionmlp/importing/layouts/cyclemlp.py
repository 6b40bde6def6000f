"""CycleMLP, as in cycle_mlp.py of github.com/ShoufaChen/CycleMLP."""

import re
from collections.abc import Mapping
from typing import Any

import torch

from visionmlp.importing.layout import Layout, Reading, deit_preprocessing
from visionmlp.importing.layouts.three_branch import LAYER_NORMS, read_four_stages, uncross_gates
from visionmlp.importing.renaming import LayoutError, Renamer

_BLOCK = {
    **LAYER_NORMS,
    # The published names are crossed.
    "attn.sfc_h": "along_width.linear",
    "attn.sfc_w": "along_height.linear",
    "attn.mlp_c": "along_channels",
}
_LARGE_DEPTHS = ([3, 8, 27, 3], [3, 4, 24, 3])  # B4 and B5
_OFFSETS = re.compile(r".*\.sfc_([hw])\.offset")
_DRIFT = 0.01  # A moving average of the constant offsets gathers rounding errors.


def _read(tensors: Renamer, given: Mapping[str, Any]) -> Reading:
    _take_offsets(tensors)
    arguments = read_four_stages(tensors, _BLOCK, given)
    uncross_gates(tensors)
    crop_fraction = 0.875 if arguments["depths"] in _LARGE_DEPTHS else 0.9
    return Reading(arguments, crop_fraction, own_script=deit_preprocessing(arguments["img_size"]))


def _take_offsets(tensors: Renamer) -> None:
    """The authors store each channel's shift in rows and columns. Ours are fixed, so theirs must be the same."""
    for key in list(tensors.published):
        if match := _OFFSETS.fullmatch(key):
            stored = tensors.take(key).flatten().float()
            expected = torch.zeros(len(stored) // 2, 2)
            expected[:, 1 if match[1] == "h" else 0] = (torch.arange(len(expected)) + 1) % 3 - 1
            if len(stored) % 2 or not torch.allclose(stored, expected.flatten(), atol=_DRIFT):
                raise LayoutError(f"{key} holds other shifts than 0, +1, −1 in turn")


LAYOUT = Layout("CycleMLP", r"network\.\d+\.\d+\.attn\.sfc_h\.", "cyclemlp_b1", _read, ("img_size",), "plain")
