"""The layout of the Caterpillar authors' checkpoints, and its translation to ours."""

import re
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from visionmlp.core.errors import UserError

_STEM = "patch_embed.proj.weight"
_SPC_PROJECTIONS = ("proj_t", "proj_b", "proj_r", "proj_l")  # up, down, right, left: the order of SPC's quarters
# The authors' transfer script has other names for the same layers.
_OTHER_SPELLINGS = {r"(?<=\.localMix\.)fuse_(?=[tbrl]\.)": "proj_", r"^head_\d+(?=\.)": "head"}
_MORE_DIRECTIONS = re.compile(r"\.localMix\.fuse_(c|[tb][rl])\.")
_BLOCK_LAYERS = {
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


def translate(published: Mapping[str, Tensor], is_circular: bool) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Our state, and the arguments of the architecture that its shapes imply. Every tensor must find a place."""
    if any(map(_MORE_DIRECTIONS.search, published)):
        raise UserError(
            "it is their ablation with 5, 8 or 9 directions, which shifts otherwise than their main model and ours"
        )
    rest = _respelt(published)
    state = {"stem.conv.weight": _take(rest, _STEM, axes=4)}
    depths = [0]
    # One flat list holds the blocks, and between the stages their transitions.
    for entry in sorted({int(match[1]) for key in rest if (match := re.match(r"blocks\.(\d+)\.", key))}):
        if f"blocks.{entry}.weight" in rest:
            state[f"stages.{len(depths)}.entry.weight"] = _take(rest, f"blocks.{entry}.weight", axes=4)
            depths.append(0)
        else:
            block = f"stages.{len(depths) - 1}.blocks.{depths[-1]}"
            state |= _take_block(rest, f"blocks.{entry}.0", block)
            if is_circular:
                _exchange_up_and_down(state, f"{block}.local_mix.mix")
            depths[-1] += 1
    state |= _take_layer(rest, "norm", "norm") | _take_layer(rest, "head", "head.fc")
    if rest:
        raise UserError(f"it has a tensor {min(rest)}, which a Caterpillar has not")
    if not all(depths):
        raise UserError(f"its stage {depths.index(0) + 1} has no blocks")
    return state, _implied_arguments(state, depths)


def _respelt(published: Mapping[str, Tensor]) -> dict[str, Tensor]:
    respelt = {}
    for key, tensor in published.items():
        for pattern, spelling in _OTHER_SPELLINGS.items():
            key = re.sub(pattern, spelling, key)
        if key in respelt:
            raise UserError(f"it has {key} under two names")
        respelt[key] = tensor
    return respelt


def _exchange_up_and_down(state: dict[str, Tensor], spc: str) -> None:
    """With circular padding alone, the authors' `proj_t` moves down and their `proj_b` up."""
    for name, axis in (("reduce.weight", 0), ("reduce.bias", 0), ("fuse.weight", -1)):
        up, down, right, left = state[f"{spc}.{name}"].tensor_split(4, axis)
        state[f"{spc}.{name}"] = torch.cat([down, up, right, left], axis)


def _take(rest: dict[str, Tensor], key: str, axes: int | None = None) -> Tensor:
    if key not in rest:
        raise UserError(f"it has no tensor {key}")
    if rest[key].numel() == 0 or rest[key].ndim == 0 or axes not in (None, rest[key].ndim):
        raise UserError(f"{key} has the shape {tuple(rest[key].shape)}")
    return rest.pop(key)


def _take_layer(rest: dict[str, Tensor], theirs: str, ours: str) -> dict[str, Tensor]:
    layer = {f"{ours}.weight": _as_matrix(_take(rest, f"{theirs}.weight"))}
    if f"{theirs}.running_mean" in rest:
        # The counter plays no part in the result, and some converters drop it or cast it.
        rest.pop(f"{theirs}.num_batches_tracked", None)
        layer[f"{ours}.num_batches_tracked"] = torch.tensor(0)
    for name in ("bias", "running_mean", "running_var"):
        if f"{theirs}.{name}" in rest:
            layer[f"{ours}.{name}"] = rest.pop(f"{theirs}.{name}")
    return layer


def _take_block(rest: dict[str, Tensor], theirs: str, ours: str) -> dict[str, Tensor]:
    block = {}
    for name, axes in (("weight", 4), ("bias", 1)):
        quarters = [_take(rest, f"{theirs}.localMix.{projection}.{name}", axes) for projection in _SPC_PROJECTIONS]
        if len({quarter.shape for quarter in quarters}) > 1:
            raise UserError(f"the four projections of {theirs}.localMix differ in shape")
        block[f"{ours}.local_mix.mix.reduce.{name}"] = _as_matrix(torch.cat(quarters))
    for their_layer, our_layer in _BLOCK_LAYERS.items():
        block |= _take_layer(rest, f"{theirs}.{their_layer}", f"{ours}.{our_layer}")
    return block


def _as_matrix(weight: Tensor) -> Tensor:
    """Per-position layers are published as 1×1 convolutions."""
    return weight.flatten(1) if weight.shape[2:] == (1, 1) else weight


def _implied_arguments(state: Mapping[str, Tensor], depths: list[int]) -> dict[str, Any]:
    stem = state["stem.conv.weight"]
    entries = [stem, *(state[f"stages.{stage}.entry.weight"] for stage in range(1, len(depths)))]
    sides = [len(state[f"stages.0.blocks.0.global_mix.mix.along_{axis}.weight"]) for axis in ("height", "width")]
    hidden = [len(state[f"stages.{stage}.blocks.0.mlp.fc1.weight"]) for stage in range(len(depths))]
    return {
        "img_size": [side * stem.shape[-1] for side in sides],
        "in_chans": stem.shape[1],
        "num_classes": len(state["head.fc.weight"]),
        "widths": [len(kernel) for kernel in entries],
        "depths": depths,
        "strides": [kernel.shape[-1] for kernel in entries],
        "mlp_ratio": [size / len(kernel) for size, kernel in zip(hidden, entries, strict=True)],
    }
