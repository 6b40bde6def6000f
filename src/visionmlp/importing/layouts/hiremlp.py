"""Hire-MLP, as in mlp_based/hire_mlp.py of github.com/ggjy/Hire-Wave-MLP.pytorch."""

from collections.abc import Mapping
from typing import Any

from visionmlp.importing.layout import Layout, Reading, deit_preprocessing
from visionmlp.importing.layouts.three_branch import MAP_NORMS, read_four_stages
from visionmlp.importing.renaming import Renamer

_BLOCK = {
    **MAP_NORMS,
    "attn.mlp_h1": "along_height.bottleneck.fc1",
    "attn.mlp_h1_norm": "along_height.bottleneck.norm.0",
    "attn.mlp_h2": "along_height.bottleneck.fc2",
    "attn.mlp_w1": "along_width.bottleneck.fc1",
    "attn.mlp_w1_norm": "along_width.bottleneck.norm.0",
    "attn.mlp_w2": "along_width.bottleneck.fc2",
    "attn.mlp_c": "along_channels",
}


def _read(tensors: Renamer, given: Mapping[str, Any]) -> Reading:
    # Tensors do not show the regions' shifts. All four published models have the same, which are ours.
    arguments = read_four_stages(tensors, _BLOCK, given)
    return Reading(arguments, crop_fraction=0.9, own_script=deit_preprocessing(arguments["img_size"]))


LAYOUT = Layout("Hire-MLP", r"network\.\d+\.\d+\.attn\.mlp_h1\.", "hiremlp_t", _read, ("img_size",), "plain")
