"""sMLPNet, as in models/smlp.py of github.com/microsoft/SPACH."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from visionmlp.importing.layout import Layout, Reading, deit_preprocessing, stage_arguments
from visionmlp.importing.layouts.caterpillar import sparse_mlp_image_size
from visionmlp.importing.renaming import LayoutError, Renamer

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


def _read(tensors: Renamer, given: Mapping[str, Any]) -> Reading:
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
    arguments["img_size"] = sparse_mlp_image_size(tensors, entries[0][-1])
    return Reading(arguments, own_script=deit_preprocessing(arguments["img_size"]))


LAYOUT = Layout("sMLPNet", r"token_mix\.\d+\.0\.conv_merge\.", "smlpnet_t", _read, weights="plain")
