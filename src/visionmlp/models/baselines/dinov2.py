"""Meta's own DINOv2 repositories, whose weights are laid out for transformers, as timm models."""

import re

import torch
from safetensors.torch import load_file
from torch import Tensor

from visionmlp.core.errors import UserError, first_line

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


def published_weights(repository: str) -> dict[str, Tensor]:
    """They are fetched into the Hub's own cache."""
    from huggingface_hub import hf_hub_download

    try:
        file = hf_hub_download(repository, "model.safetensors")
    except Exception as error:  # The Hub's client raises its own errors, and those of its HTTP library.
        raise UserError(
            f"Cannot download the weights of {repository}: {first_line(error)}. Check the connection to huggingface.co."
        ) from error
    return in_timm_layout(load_file(file))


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
