"""Wave-MLP, as in wavemlp_pytorch/models/wavemlp.py of github.com/huawei-noah/Efficient-AI-Backbones."""

from collections.abc import Mapping
from typing import Any

from visionmlp.importing.layout import Layout, Reading
from visionmlp.importing.layouts.three_branch import FIRST_MIXER, MAP_NORMS, read_four_stages, uncross_gates
from visionmlp.importing.renaming import Renamer

# The published names are crossed.
_BLOCK = {
    **MAP_NORMS,
    "attn.theta_h_conv.1": "along_width.phase.norm.0",
    "attn.fc_h": "along_width.amplitude",
    "attn.tfc_h": "along_width.superpose.0",
    "attn.theta_w_conv.1": "along_height.phase.norm.0",
    "attn.fc_w": "along_height.amplitude",
    "attn.tfc_w": "along_height.superpose.0",
    "attn.fc_c": "along_channels",
}
_PHASES = {
    "linear": {"attn.theta_h_conv.0": "along_width.phase.linear", "attn.theta_w_conv.0": "along_height.phase.linear"},
    "depthwise": {
        "attn.theta_h_conv.0": "along_width.phase.depthwise.conv",
        "attn.theta_w_conv.0": "along_height.phase.depthwise.conv",
    },
}
_BASE_DEPTHS = [2, 2, 18, 2]


def _read(tensors: Renamer, given: Mapping[str, Any]) -> Reading:
    phase = "linear" if tensors.shape(f"{FIRST_MIXER}.theta_h_conv.0.weight")[-1] == 1 else "depthwise"
    norm = "batch" if "norm.running_mean" in tensors.published else "group"
    entry_norm = tensors.has("patch_embed.norm")
    arguments = read_four_stages(tensors, _BLOCK | _PHASES[phase], given)
    uncross_gates(tensors)
    arguments |= {"phase": phase, "norm": norm, "entry_norm": entry_norm}
    return Reading(arguments, crop_fraction=0.875 if arguments["depths"] == _BASE_DEPTHS else 0.9)


LAYOUT = Layout("Wave-MLP", r"network\.\d+\.\d+\.attn\.tfc_h\.", "wavemlp_t", _read, ("img_size",))
