"""ResNet-SPC, as in resnet_spc.py of github.com/sunjin19126/Caterpillar."""

from collections.abc import Mapping
from typing import Any

from visionmlp.importing.layout import IMAGENET_SIZE, Layout, Reading, stage_arguments
from visionmlp.importing.layouts.caterpillar import join_projections
from visionmlp.importing.renaming import LayoutError, Renamer
from visionmlp.models.architecture import IMAGENET_STEM_STRIDE

_STEM_KERNEL = 7
_UNITS = {"conv1": "branch.spc1", "conv2": "branch.spc2"}
_UNIT = {"BN": "norm.bn", "fuse1": "spc.fuse"}
_BLOCK = {"bn1": "branch.bn1", "bn2": "branch.bn2"}
_UNCERTAIN_STEM = (
    "The stem is padded as in the authors' resnet_spc.py. That file does not run as published, so it may not be the "
    "code that trained these weights, and tensors do not show padding. Check the accuracy on labelled images."
)


def _read(tensors: Renamer, given: Mapping[str, Any]) -> Reading:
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
            for their_unit, our_unit in _UNITS.items():
                _move_unit(tensors, f"{theirs}.{their_unit}", f"{ours}.{our_unit}")
            tensors.layers(_BLOCK, theirs, ours)
            if stage > 0 and index == 0:
                _move_shortcut(tensors, f"{theirs}.residual", f"{ours}.shortcut", shortcut)
    tensors.layer("head", "head.fc")

    arguments = stage_arguments(tensors, [stem], depths, fc1=None)
    arguments["widths"] = [tensors.outputs(f"stages.{stage}.blocks.0.branch.bn1") for stage in range(len(depths))]
    arguments["strides"] = [IMAGENET_STEM_STRIDE] + [2] * (len(depths) - 1)
    return Reading({**arguments, "img_size": IMAGENET_SIZE, "shortcut": shortcut}, warning=_UNCERTAIN_STEM)


def _move_unit(tensors: Renamer, theirs: str, ours: str) -> None:
    join_projections(tensors, f"{theirs}.fuse", f"{ours}.spc")
    tensors.layers(_UNIT, theirs, ours)


def _move_shortcut(tensors: Renamer, theirs: str, ours: str, kind: str) -> None:
    if kind == "spc":
        _move_unit(tensors, f"{theirs}.0", f"{ours}.unit")
    else:
        tensors.layer(f"{theirs}.0", f"{ours}.conv")
    tensors.layer(f"{theirs}.1", f"{ours}.bn")


LAYOUT = Layout("ResNet-SPC", r"features\.\d+\.\d+\.conv1\.fuse_t\.", "resnet18_spc_published", _read, ("img_size",))
