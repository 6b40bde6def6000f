"""Richer features from a vision transformer, for a new linear head."""

from typing import Any

import torch
from timm.models.vision_transformer import VisionTransformer, checkpoint_filter_fn
from torch import Tensor, nn

# Weights are fitted to a network by the function of this name in the module of the network's class.
__all__ = ["ARGUMENT", "MEAN", "can_pool_tokens", "checkpoint_filter_fn", "pool_tokens"]

# An argument of our own for timm's vision transformers.
ARGUMENT = "pool_tokens"
MEAN = "mean"  # As its value, this gives MeanPooling. True gives TokenPooling.
_DEPTHS, _SUMMARIES = 2, 3


class MeanPooling(VisionTransformer):
    """The head takes the first token and the mean of the patches, as DINOv2's own classifiers do."""

    def forward_head(self, x: Tensor, pre_logits: bool = False) -> Tensor:
        features = torch.cat([x[:, 0], x[:, self.num_prefix_tokens :].mean(dim=1)], dim=1)
        return features if pre_logits else self.head(features)

    def reset_classifier(self, num_classes: int, global_pool: str | None = None) -> None:
        self.num_classes = num_classes
        self.head = nn.Linear(self.head_hidden_size, num_classes) if num_classes else nn.Identity()


class TokenPooling(MeanPooling):
    """The head takes the first token, and the mean and maximum of the patches, from the middle and the last block.

    The first token sums up the picture, and the maximum keeps a sign that fills one patch. The middle block knows
    textures that the last has learnt to overlook.
    """

    def forward_features(self, x: Tensor, attn_mask: Tensor | None = None, is_causal: bool = False) -> Tensor:
        """Tokens (B, N, 2·C): those of both blocks, side by side."""
        count = len(self.blocks)
        outputs: Any = self.forward_intermediates(
            x,
            [(count - 1) // 2, count - 1],
            return_prefix_tokens=True,
            norm=True,
            output_fmt="NLC",
            intermediates_only=True,
            attn_mask=attn_mask,
            is_causal=is_causal,
        )
        tokens = [torch.cat([prefix, patches], dim=1) for patches, prefix in (outputs[0], outputs[-1])]
        return torch.cat(tokens, dim=2)

    def forward_head(self, x: Tensor, pre_logits: bool = False) -> Tensor:
        patches = x[:, self.num_prefix_tokens :]
        features = torch.cat([x[:, 0], patches.mean(dim=1), patches.amax(dim=1)], dim=1)
        return features if pre_logits else self.head(features)


def can_pool_tokens(model: nn.Module) -> bool:
    """Subclasses and other poolings have heads of their own."""
    return type(model) is VisionTransformer and model.global_pool == "token"


def pool_tokens(model: Any, how: bool | str = True) -> None:
    """In place, with a new head."""
    if not how:
        return
    if not can_pool_tokens(model):
        raise ValueError(f"{ARGUMENT} needs a vision transformer that classifies by its first token")
    if how == MEAN:
        model.__class__, model.head_hidden_size = MeanPooling, 2 * model.embed_dim
    else:
        model.__class__, model.num_features = TokenPooling, _DEPTHS * model.embed_dim
        model.head_hidden_size = _SUMMARIES * model.num_features
    model.reset_classifier(model.num_classes)
