"""DINOv2's published weights in timm's networks. Meta's own repositories are laid out for transformers."""

import re

import torch
from safetensors.torch import load_file
from timm.layers import resample_abs_pos_embed
from timm.models import get_pretrained_cfg_value
from torch import Tensor

from visionmlp.models.baselines.timm_models import download_error

TIMM_NAMES = {f"facebook/dinov2-{size}": f"vit_{size}_patch14_dinov2" for size in ("small", "base", "large")}

_RENAMED = {
    r"^embeddings\.cls_token": "cls_token",
    r"^embeddings\.position_embeddings": "pos_embed",
    r"^embeddings\.patch_embeddings\.projection": "patch_embed.proj",
    r"^encoder\.layer": "blocks",
    r"attention\.output\.dense": "attn.proj",
    r"layer_scale(\d)\.lambda1": r"ls\1.gamma",
    r"^layernorm": "norm",
}
_QUERY = "attention.attention.query"
_PATCH = 14
_FILE = "model.safetensors"
_SECONDS_FOR_HUB = 3


def is_dinov2(name: str) -> bool:
    """Without registers. For the models that have them, Meta resamples the position table as timm does."""
    return name in TIMM_NAMES or name.partition(".")[0].endswith("_patch14_dinov2")


def can_be_had(repository: str) -> bool:
    """Whether the weights are in the Hub's cache, or the Hub offers them within seconds."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_url, try_to_load_from_cache

    if isinstance(try_to_load_from_cache(repository, _FILE), str):
        return True
    try:
        get_hf_file_metadata(hf_hub_url(repository, _FILE), timeout=_SECONDS_FOR_HUB)
    except Exception:  # The Hub's client raises its own errors, and those of its HTTP library.
        return False
    return True


def published_weights(name: str, size: tuple[int, int] | None) -> dict[str, Tensor]:
    """For images of `size`. They are fetched into the Hub's own cache."""
    from huggingface_hub import hf_hub_download

    repository = name
    if name not in TIMM_NAMES:
        repository = str(get_pretrained_cfg_value(name, "hf_hub_id"))
    try:
        file = hf_hub_download(repository, _FILE)
    except Exception as error:  # The Hub's client raises its own errors, and those of its HTTP library.
        raise download_error(repository, error) from error
    state = in_timm_layout(load_file(file))
    if size and min(size) >= _PATCH:
        # timm's loader would antialias the table, which the network was not trained with.
        grid = [side // _PATCH for side in size]
        state["pos_embed"] = resample_abs_pos_embed(state["pos_embed"], grid, antialias=False)
    return state


def in_timm_layout(state: dict[str, Tensor]) -> dict[str, Tensor]:
    converted = {}
    for name, tensor in state.items():
        if _QUERY in name:  # timm computes the queries, keys and values in one layer.
            tensor = torch.cat([state[name.replace("query", part)] for part in ("query", "key", "value")])
            name = name.replace(_QUERY, "attn.qkv")
        elif "attention.attention." in name or name == "embeddings.mask_token":
            continue
        for pattern, replacement in _RENAMED.items():
            name = re.sub(pattern, replacement, name)
        converted[name] = tensor
    return converted
