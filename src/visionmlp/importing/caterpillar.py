"""The published layouts of Caterpillar, ResNet-SPC and sMLPNet."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

import torch

from visionmlp.core.naming import option
from visionmlp.importing.layout import (
    IMAGENET_SIZE,
    Layout,
    LayoutError,
    Reading,
    Renamer,
    deit_preprocessing,
    stage_arguments,
)
from visionmlp.models.architecture import IMAGENET_STEM_STRIDE

# Caterpillar, as in caterpillar.py of github.com/sunjin19126/Caterpillar.

_DIRECTIONS = "tbrl"  # up, down, right, left: the order of SPC's quarters
_MORE_DIRECTIONS = re.compile(r"\.localMix\.fuse_(c|[tb][rl])\.")
_CATERPILLAR_BLOCK = {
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
_ABLATIONS: dict[str, dict[str, Any]] = {
    "_0000$": {"shift": 0},
    "_2222$": {"shift": 2},
    "_Ref$": {"padding": "reflect"},
    "_Rep$": {"padding": "replicate"},
    "_Cir$": {"padding": "circular"},
    "_2Res_": {"combine": "two_residual"},
    "_G_L_": {"combine": "global_local"},
    "_Sum_": {"combine": "sum"},
}


def _read_caterpillar(tensors: Renamer, given: Mapping[str, Any]) -> Reading:
    if any(map(_MORE_DIRECTIONS.search, tensors.published)):
        raise LayoutError(
            "it is their ablation with 5, 8 or 9 directions, which shifts otherwise than their main model and ours"
        )
    if str(given.get("shift", 1)) not in ("0", "1") and "padding" not in given:
        raise LayoutError(
            "the authors' ablation with a longer shift has another border than their main model and ours, and tensors "
            f"do not show which this is. If it is the main model, add padding=zeros to {option('model_args')}"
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
            _join_projections(tensors, f"{theirs}.localMix.proj", f"{ours}.local_mix.mix")
            tensors.layers(_CATERPILLAR_BLOCK, theirs, ours)
            if padding == "circular":
                _exchange_up_and_down(tensors, f"{ours}.local_mix.mix")
            depths[-1] += 1
    tensors.layer("norm", "norm")
    tensors.layer("head", "head.fc")

    arguments = stage_arguments(tensors, entries, depths)
    arguments["img_size"] = _sparse_mlp_image_size(tensors, entries[0][-1])
    return Reading(arguments)


def _join_projections(tensors: Renamer, theirs: str, spc: str) -> None:
    """The four layers `theirs`_t, _b, _r and _l become the quarters of our SPC's one."""
    for name, axes in (("weight", 4), ("bias", 1)):
        quarters = [tensors.take(f"{theirs}_{direction}.{name}", axes) for direction in _DIRECTIONS]
        if len({quarter.shape for quarter in quarters}) > 1:
            raise LayoutError(f"the four projections {theirs}_* differ in shape")
        tensors.state[f"{spc}.reduce.{name}"] = torch.cat(quarters)


def _sparse_mlp_image_size(tensors: Renamer, patch: int) -> list[int]:
    return [patch * tensors.outputs(f"stages.0.blocks.0.global_mix.mix.along_{axis}") for axis in ("height", "width")]


def _exchange_up_and_down(tensors: Renamer, spc: str) -> None:
    """With circular padding alone, the authors' `proj_t` moves down and their `proj_b` up."""
    for name, axis in (("reduce.weight", 0), ("reduce.bias", 0), ("fuse.weight", 1)):
        tensor = tensors.state[f"{spc}.{name}"]
        if tensor.ndim > axis:  # Otherwise it is refused later, for its shape.
            up, down, right, left = tensor.tensor_split(4, axis)
            tensors.state[f"{spc}.{name}"] = torch.cat([down, up, right, left], axis)


# ResNet-SPC, as in resnet_spc.py of github.com/sunjin19126/Caterpillar.

_STEM_KERNEL = 7
_UNCERTAIN_STEM = (
    "The stem is padded as in the authors' resnet_spc.py. That file does not run as published, so it may not be the "
    "code that trained these weights, and tensors do not show padding. Check the accuracy on labelled images."
)


def _read_resnet_spc(tensors: Renamer, given: Mapping[str, Any]) -> Reading:
    stem = tensors.convolution("conv1", "stem.conv")
    if stem[-1] != _STEM_KERNEL:
        raise LayoutError("its stem is not the 7×7 one, and the authors' code does not give the strides of any other")
    tensors.layer("bn1", "stem.bn")
    # The authors' file has SPC in the shortcuts, and in a comment the convolution that gives the paper's counts.
    shortcut = "conv" if tensors.has("features.1.0.residual.0") else "spc"

    depths = []
    for stage in range(len(tensors.indices("features"))):
        depths.append(len(tensors.indices(f"features.{stage}")))
        for index in range(depths[-1]):
            theirs, ours = f"features.{stage}.{index}", f"stages.{stage}.blocks.{index}"
            for number in (1, 2):
                _move_unit(tensors, f"{theirs}.conv{number}", f"{ours}.branch.spc{number}")
                tensors.layer(f"{theirs}.bn{number}", f"{ours}.branch.bn{number}")
            if stage > 0 and index == 0:
                if shortcut == "spc":
                    _move_unit(tensors, f"{theirs}.residual.0", f"{ours}.shortcut.unit")
                else:
                    tensors.layer(f"{theirs}.residual.0", f"{ours}.shortcut.conv")
                tensors.layer(f"{theirs}.residual.1", f"{ours}.shortcut.bn")
    tensors.layer("head", "head.fc")

    arguments = stage_arguments(tensors, [stem], depths, fc1=None)
    arguments["widths"] = [tensors.outputs(f"stages.{stage}.blocks.0.branch.bn1") for stage in range(len(depths))]
    arguments["strides"] = [IMAGENET_STEM_STRIDE] + [2] * (len(depths) - 1)
    return Reading({**arguments, "img_size": IMAGENET_SIZE, "shortcut": shortcut}, warning=_UNCERTAIN_STEM)


def _move_unit(tensors: Renamer, theirs: str, ours: str) -> None:
    _join_projections(tensors, f"{theirs}.fuse", f"{ours}.spc")
    tensors.layers({"BN": "norm.bn", "fuse1": "spc.fuse"}, theirs, ours)


# sMLPNet, as in models/smlp.py of github.com/microsoft/SPACH.

_TOKEN_MIX = {
    "0.conv_merge.BN": "local_mix.norm.bn",
    "0.conv_merge.Conv": "local_mix.mix.conv",
    "1.BN": "global_mix.norm.bn",
    # The published names are crossed.
    "1.proj_h": "global_mix.mix.along_width",
    "1.proh_w": "global_mix.mix.along_height",
    "1.fuse": "global_mix.mix.fuse",
}
_CHANNEL_MIX = {"1": "mlp.norm", "2.net.0": "mlp.fc1", "2.net.3": "mlp.fc2"}


def _read_smlpnet(tensors: Renamer, given: Mapping[str, Any]) -> Reading:
    tensors.respell(r"\.proj_w\.", ".proh_w.")  # The Caterpillar authors' copy corrects the misspelt name.
    entries = [tensors.convolution("to_patch_embedding.0.0", "stem.conv")]
    for stage in tensors.indices("to_patch_embedding"):
        entries.append(tensors.convolution(f"to_patch_embedding.{stage}.0", f"stages.{stage}.entry"))
    widths = [entry[0] for entry in entries]

    # The blocks of all stages are in one list, so only a block's width tells its stage.
    if len(set(widths)) < len(widths):
        raise LayoutError("two of its stages have the same width")
    depths: Counter[int] = Counter()
    for index in tensors.indices("token_mix"):
        (width,) = tensors.shape(f"token_mix.{index}.1.BN.weight", axes=1)
        if width not in widths:
            raise LayoutError(f"token_mix.{index} has a width of {width}, which no stage has")
        ours = f"stages.{widths.index(width)}.blocks.{depths[width]}"
        tensors.layers(_TOKEN_MIX, f"token_mix.{index}", ours)
        tensors.layers(_CHANNEL_MIX, f"channel_mix.{index}", ours)
        depths[width] += 1
    tensors.layer("batch_norm", "norm")
    tensors.layer("mlp_head.0", "head.fc")

    arguments = stage_arguments(tensors, entries, [depths[width] for width in widths])
    arguments["img_size"] = _sparse_mlp_image_size(tensors, entries[0][-1])
    return Reading(arguments, own_script=deit_preprocessing(arguments["img_size"]))


LAYOUTS = [
    Layout(
        "Caterpillar",
        r"blocks\.\d+\.0\.(local|global)Mix\.",
        "caterpillar_t",
        _read_caterpillar,
        ("shift", "padding", "combine"),
        named=_ABLATIONS,
    ),
    Layout(
        "ResNet-SPC", r"features\.\d+\.\d+\.conv1\.fuse_t\.", "resnet18_spc_published", _read_resnet_spc, ("img_size",)
    ),
    Layout("sMLPNet", r"token_mix\.\d+\.0\.conv_merge\.", "smlpnet_t", _read_smlpnet, weights="plain"),
]
