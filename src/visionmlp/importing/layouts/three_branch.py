"""The part of the layout that DynaMixer, CycleMLP, Hire-MLP and Wave-MLP took over from ViP."""

from collections.abc import Mapping
from typing import Any

from visionmlp.importing.layout import IMAGENET_SIZE, check_whole_patches, stage_arguments
from visionmlp.importing.renaming import LayoutError, Renamer
from visionmlp.models.architecture import IMAGENET_STEM_STRIDE

FIRST_MIXER = "network.0.0.attn"

_SHARED = {
    "attn.reweight.fc1": "gate.scores.fc1",
    "attn.reweight.fc2": "gate.scores.fc2",
    "attn.proj": "project",
    "mlp.fc1": "mlp.fc1",
    "mlp.fc2": "mlp.fc2",
}
LAYER_NORMS = {"norm1": "norm", "norm2": "mlp.norm"}
MAP_NORMS = {"norm1": "norm.0", "norm2": "mlp.norm.0"}  # BatchNorm or GroupNorm
_STRIDE_OF_KERNEL = {3: 2, 1: 1}  # in the transitions of the four-stage families
_STEM_KERNEL = 7


def read_two_stages(tensors: Renamer, block: Mapping[str, str]) -> dict[str, Any]:
    """ViP and DynaMixer, whose stem and transitions take patches that do not overlap."""
    arguments = _read_network(tensors, block, entry="entry")
    if max(arguments["strides"][1:], default=1) > 2:
        raise LayoutError("its transitions overlap, as in no published model")
    return arguments


def read_four_stages(tensors: Renamer, block: Mapping[str, str], given: Mapping[str, Any]) -> dict[str, Any]:
    """CycleMLP, Hire-MLP and Wave-MLP, whose stem and transitions overlap."""
    arguments = _read_network(tensors, block, entry="entry.conv")
    stem, *transitions = arguments["strides"]  # So far, these are the kernels' sides.
    if stem != _STEM_KERNEL or not set(transitions) <= _STRIDE_OF_KERNEL.keys():
        raise LayoutError(f"its stem and transitions have kernels of {arguments['strides']}, which hide their strides")
    size = given.get("img_size", IMAGENET_SIZE)
    check_whole_patches(size, IMAGENET_STEM_STRIDE)
    strides = [IMAGENET_STEM_STRIDE, *(_STRIDE_OF_KERNEL[kernel] for kernel in transitions)]
    return {**arguments, "img_size": size, "strides": strides, "stem_type": "stride4"}


def uncross_gates(tensors: Renamer) -> None:
    """For a family whose first branch works along the width: exchange each channel's first two scores."""
    for key, tensor in tensors.state.items():
        if ".gate.scores.fc2." in key and len(tensor) % 3 == 0:
            tensors.state[key] = tensor.unflatten(0, (-1, 3))[:, [1, 0, 2]].flatten(0, 1)


def _read_network(tensors: Renamer, block: Mapping[str, str], entry: str) -> dict[str, Any]:
    entries, depths = [tensors.convolution("patch_embed.proj", "stem.conv")], [0]
    if tensors.has("patch_embed.norm"):
        tensors.layer("patch_embed.norm", "stem.norm")
    # The list holds groups of blocks, and transitions. Groups with no transition between them are one stage of ours.
    groups = tensors.indices("network")
    if missing := set(range(len(groups))) - set(groups):
        raise LayoutError(f"it has nothing under network.{min(missing)}")
    for group in groups:
        theirs = f"network.{group}"
        if tensors.has(f"{theirs}.proj"):
            entries.append(tensors.convolution(f"{theirs}.proj", f"stages.{len(depths)}.{entry}"))
            if tensors.has(f"{theirs}.norm"):
                tensors.layer(f"{theirs}.norm", f"stages.{len(depths)}.entry.norm")
            depths.append(0)
        for index in range(len(tensors.indices(theirs))):
            tensors.layers({**block, **_SHARED}, f"{theirs}.{index}", f"stages.{len(depths) - 1}.blocks.{depths[-1]}")
            depths[-1] += 1
    tensors.layer("norm", "norm")
    tensors.layer("head", "head.fc")
    return stage_arguments(tensors, entries, depths)
