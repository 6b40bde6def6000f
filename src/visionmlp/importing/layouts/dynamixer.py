"""DynaMixer, as in models/dynamixer.py of github.com/ziyuwwang/DynaMixer."""

import math
from collections.abc import Mapping
from typing import Any

from visionmlp.importing.layout import Layout, Reading
from visionmlp.importing.layouts.three_branch import FIRST_MIXER, LAYER_NORMS, read_two_stages
from visionmlp.importing.layouts.vip import crop_of
from visionmlp.importing.renaming import Renamer

_BLOCK = {
    **LAYER_NORMS,
    "attn.mix_h.compress": "along_height.summarise",
    "attn.mix_h.generate": "along_height.generate",
    "attn.mix_h.out": "along_height.project",
    "attn.mix_w.compress": "along_width.summarise",
    "attn.mix_w.generate": "along_width.generate",
    "attn.mix_w.out": "along_width.project",
    "attn.mlp_c": "along_channels",
}


def _read(tensors: Renamer, given: Mapping[str, Any]) -> Reading:
    # This layer makes a side × side matrix from the summaries of a line's tokens.
    matrix, summaries = tensors.shape(f"{FIRST_MIXER}.mix_h.generate.weight", axes=2)
    side = math.isqrt(matrix)
    summary_size = max(1, summaries // side)
    arguments = read_two_stages(tensors, _BLOCK)
    arguments["img_size"] = side * arguments["strides"][0]
    arguments["summary_size"] = summary_size
    arguments["heads"] = [
        tensors.outputs(f"stages.{stage}.blocks.0.along_height.summarise") // summary_size
        for stage in range(len(arguments["depths"]))
    ]
    return Reading(arguments, crop_of(arguments))


LAYOUT = Layout("DynaMixer", r"network\.\d+\.\d+\.attn\.mix_h\.", "dynamixer_s", _read)
