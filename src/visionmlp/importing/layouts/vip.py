"""ViP, as in models/vip.py of github.com/houqb/VisionPermutator."""

import math
from collections.abc import Mapping
from typing import Any

from visionmlp.importing.layout import IMAGENET_SIZE, Layout, Reading, check_whole_patches, question
from visionmlp.importing.layouts.three_branch import LAYER_NORMS, read_two_stages
from visionmlp.importing.renaming import Renamer

_BLOCK = {
    **LAYER_NORMS,
    "attn.mlp_h": "along_height.linear",
    "attn.mlp_w": "along_width.linear",
    "attn.mlp_c": "along_channels",
}
_PUBLISHED_PATCHES = (7, 14)
_LARGE_DEPTHS = [8, 28]
_OTHER_SIZE = "The published ViPs are for 224 px. A ViP gives wrong logits at any size but the one it was trained at."


def _read(tensors: Renamer, given: Mapping[str, Any]) -> Reading:
    arguments = read_two_stages(tensors, _BLOCK)
    patch = arguments["strides"][0]
    # A mixing matrix is C×C at any size, yet the size decides how it cuts the channels into segments.
    if "img_size" not in given and patch not in _PUBLISHED_PATCHES:
        raise question("img_size", 32, f"no published ViP has patches of {patch} px")
    arguments["img_size"] = given.get("img_size", IMAGENET_SIZE)
    check_whole_patches(arguments["img_size"], math.prod(arguments["strides"]))
    is_unusual = patch in _PUBLISHED_PATCHES and arguments["img_size"] != IMAGENET_SIZE
    return Reading(arguments, crop_of(arguments), warning=_OTHER_SIZE if is_unusual else None)


def crop_of(arguments: Mapping[str, Any]) -> float:
    """DynaMixer's too."""
    return 0.875 if arguments["depths"] == _LARGE_DEPTHS else 0.9


LAYOUT = Layout("ViP", r"network\.\d+\.\d+\.attn\.mlp_h\.", "vip_s7", _read, ("img_size",))
