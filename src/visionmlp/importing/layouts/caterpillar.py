"""Caterpillar, as in caterpillar.py of github.com/sunjin19126/Caterpillar."""

import re
from collections.abc import Mapping
from typing import Any

import torch

from visionmlp.importing.layout import Layout, Reading, stage_arguments
from visionmlp.importing.renaming import LayoutError, Renamer

_DIRECTIONS = "tbrl"  # up, down, right, left: the order of SPC's quarters
_MORE_DIRECTIONS = re.compile(r"\.localMix\.fuse_(c|[tb][rl])\.")
_BLOCK = {
    "localMix.BN": "local_mix.norm.bn",
    "localMix.fuse": "local_mix.mix.fuse",
    "globalMix.BN": "global_mix.norm.bn",
    # The published names are crossed.
    "globalMix.proj_h": "global_mix.mix.along_width",
    "globalMix.proj_w": "global_mix.mix.along_height",
    "globalMix.fuse": "global_mix.mix.fuse",
    "channelMix.LN": "mlp.norm",
    "channelMix.FeedForward.fc1": "mlp.fc1",
    "channelMix.FeedForward.fc2": "mlp.fc2",
}
_LONGER_SHIFT = (
    "This gives the logits of the authors' main model with a longer shift. Their ablation of the shift "
    "(caterpillar_PS_step.py) has the same tensors but another border, and its logits differ from these."
)


def _read(tensors: Renamer, given: Mapping[str, Any]) -> Reading:
    if any(map(_MORE_DIRECTIONS.search, tensors.published)):
        raise LayoutError(
            "it is their ablation with 5, 8 or 9 directions, which shifts otherwise than their main model and ours"
        )
    # The authors' transfer script has other names for the same layers.
    tensors.respell(r"(?<=\.localMix\.)fuse_(?=[tbrl]\.)", "proj_")
    tensors.respell(r"^head_\d+(?=\.)", "head")
    padding = given.get("padding", "zeros")

    entries, depths = [tensors.convolution("patch_embed.proj", "stem.conv")], [0]
    # One flat list holds the blocks, and between the stages their transitions.
    for index in tensors.indices("blocks"):
        if tensors.has(f"blocks.{index}"):
            entries.append(tensors.convolution(f"blocks.{index}", f"stages.{len(depths)}.entry"))
            depths.append(0)
        else:
            theirs, ours = f"blocks.{index}.0", f"stages.{len(depths) - 1}.blocks.{depths[-1]}"
            join_projections(tensors, f"{theirs}.localMix.proj", f"{ours}.local_mix.mix")
            tensors.layers(_BLOCK, theirs, ours)
            if padding == "circular":
                _exchange_up_and_down(tensors, f"{ours}.local_mix.mix")
            depths[-1] += 1
    tensors.layer("norm", "norm")
    tensors.layer("head", "head.fc")

    arguments = stage_arguments(tensors, entries, depths)
    arguments["img_size"] = sparse_mlp_image_size(tensors, entries[0][-1])
    has_longer_shift = str(given.get("shift", 1)) not in ("0", "1")
    return Reading(arguments, warning=_LONGER_SHIFT if has_longer_shift and padding == "zeros" else None)


def join_projections(tensors: Renamer, theirs: str, spc: str) -> None:
    """The four layers `theirs`_t, _b, _r and _l become the quarters of our SPC's one."""
    for name, axes in (("weight", 4), ("bias", 1)):
        quarters = [tensors.take(f"{theirs}_{direction}.{name}", axes) for direction in _DIRECTIONS]
        if len({quarter.shape for quarter in quarters}) > 1:
            raise LayoutError(f"the four projections {theirs}_* differ in shape")
        tensors.state[f"{spc}.reduce.{name}"] = torch.cat(quarters)


def sparse_mlp_image_size(tensors: Renamer, patch: int) -> list[int]:
    return [patch * tensors.outputs(f"stages.0.blocks.0.global_mix.mix.along_{axis}") for axis in ("height", "width")]


def _exchange_up_and_down(tensors: Renamer, spc: str) -> None:
    """With circular padding alone, the authors' `proj_t` moves down and their `proj_b` up."""
    for name, axis in (("reduce.weight", 0), ("reduce.bias", 0), ("fuse.weight", 1)):
        tensor = tensors.state[f"{spc}.{name}"]
        if tensor.ndim > axis:  # Otherwise it is refused later, for its shape.
            up, down, right, left = tensor.tensor_split(4, axis)
            tensors.state[f"{spc}.{name}"] = torch.cat([down, up, right, left], axis)


LAYOUT = Layout(
    "Caterpillar", r"blocks\.\d+\.0\.(local|global)Mix\.", "caterpillar_t", _read, ("shift", "padding", "combine")
)
