"""Carrying a model's weights to another image size, number of channels or set of classes."""

from typing import Any

import torch
from torch import Tensor, nn

from visionmlp.core.errors import UserError
from visionmlp.core.terminal import log
from visionmlp.models.factory import check_arguments, create_model, create_timm_model, spec_of, timm_config
from visionmlp.models.pyramid import Pyramid
from visionmlp.models.resample import remix_channels, resample_spatial

_REGULARISATION = ("drop_rate", "drop_path_rate", "attn_drop_rate")
# What the weights can follow. Any other argument changes which weights there are, or what they mean.
_FOLLOWED = ("img_size", "in_chans", "num_classes", "strides", "groups", "bases", "shift", "padding", "global_pool")
_STEM = "stem.conv.weight"


def adapt(
    model: nn.Module,
    *,
    img_size: int | tuple[int, int],
    in_chans: int,
    num_classes: int,
    keep_head: bool,
    **arguments: Any,
) -> nn.Module:
    """A new model on the CPU with `model`'s weights, resampled where they no longer fit.

    The strides stay unless `arguments` change them. The rates of dropout and stochastic depth are not inherited.
    """
    spec = spec_of(model)
    check_arguments(spec.name, arguments)
    if keep_head and num_classes != spec.arguments["num_classes"]:
        raise UserError(f"A head for {spec.arguments['num_classes']} classes cannot be kept for {num_classes}.")
    arguments = {key: value for key, value in arguments.items() if value is not None}
    inherited = dict(spec.arguments)
    for key in ("img_size", *_REGULARISATION):
        inherited.pop(key, None)
    if "width" in arguments:
        inherited.pop("widths", None)
    arguments = {**inherited, **arguments, "in_chans": in_chans, "num_classes": num_classes}
    state = {key: value.detach().cpu() for key, value in model.state_dict().items()}
    size = (img_size, img_size) if isinstance(img_size, int) else (img_size[0], img_size[1])

    if isinstance(model, Pyramid):
        model.check_weights_follow(size)
        adapted = create_model(spec.name, img_size=size, **arguments)
        _check_same_weights(model, adapted)
        _load_resampled(adapted, state, keep_head)
    else:
        adapted = _adapt_timm_model(model, state, size, arguments, keep_head)
    if in_chans != spec.arguments["in_chans"]:
        log.info(f"Converted the first layer from {spec.arguments['in_chans']} to {in_chans} channels.")
    if num_classes and not keep_head:
        log.info(f"The head is new, for {num_classes} classes.")
    return adapted


def _check_same_weights(model: Pyramid, adapted: nn.Module) -> None:
    old, new = spec_of(model), spec_of(adapted)
    followed = {*_FOLLOWED, *_REGULARISATION, "dynamic_img_size"}
    if not model.architecture.weights_follow_size:
        followed.remove("strides")
    for key in old.arguments | new.arguments:
        before, after = old.arguments.get(key), new.arguments.get(key)
        if key not in followed and after != before:
            raise UserError(
                f"The weights of this {old.name} are for {key}={before}, and cannot serve {key}={after}. "
                "Leave that argument out, or train from scratch."
            )
    # A model with no classes has no last layer, and gets one here.
    unmatched = (model.state_dict().keys() ^ adapted.state_dict().keys()) - {"head.fc.weight", "head.fc.bias"}
    if unmatched:
        raise UserError(f"These arguments add or remove a layer of {old.name} ({min(unmatched)}). Leave them out.")


def _load_resampled(adapted: nn.Module, state: dict[str, Tensor], keep_head: bool) -> None:
    fresh = adapted.state_dict()
    resampled = resample_spatial(state, adapted)
    kinds = {"row and column matrices": ".mix.along_", "AdaFC bases": ".basis"}
    kinds |= {"stem kernel": _STEM, "transition kernels": ".entry."}
    for kind, mark in kinds.items():
        keys = [key for key in resampled if mark in key and not key.endswith(".bias")]
        if keys:
            shapes = dict.fromkeys(f"{_extent(state[key])} to {_extent(resampled[key])}" for key in keys)
            log.info(f"Resampled the {kind}: {', '.join(shapes)}.")
    state = {**state, **resampled}
    state[_STEM] = remix_channels(state[_STEM], fresh[_STEM].shape[1])
    if not keep_head:
        state = {key: value for key, value in state.items() if not key.startswith("head.fc.")}
    adapted.load_state_dict({**fresh, **state})


def _extent(weight: Tensor) -> str:
    return "×".join(map(str, weight.shape[-2:]))


def _adapt_timm_model(
    model: nn.Module, state: dict[str, Tensor], size: tuple[int, int], arguments: dict[str, Any], keep_head: bool
) -> nn.Module:
    """Hand the weights to timm's loader, which knows how each of its families resamples position embeddings."""
    spec = spec_of(model)
    old_size = spec.arguments.get("img_size", size)
    if isinstance(old_size, int):
        old_size = (old_size, old_size)
    old_classes = spec.arguments["num_classes"]
    if not keep_head and old_classes == arguments["num_classes"]:
        # The loader drops only a head for another number of classes. Drawing this one uses up no random numbers.
        with torch.random.fork_rng(devices=[]):
            fresh = create_timm_model(spec.name, size, arguments, pretrained=False)
        layers = timm_config(fresh).get("classifier", ())
        if isinstance(layers, str):
            layers = [layers]
        state = state | {key: value for key, value in fresh.state_dict().items() if key.rpartition(".")[0] in layers}
    input_size = (spec.arguments["in_chans"], *old_size)
    weights = {"state_dict": state, "input_size": input_size, "num_classes": old_classes, "label_offset": 0}
    adapted = create_timm_model(spec.name, size, arguments, pretrained=True, weights=weights)
    del timm_config(adapted)["state_dict"]
    reshaped = [key for key, value in adapted.state_dict().items() if key in state and value.shape != state[key].shape]
    if reshaped:
        names = ", ".join(reshaped[:4])
        if len(reshaped) > 4:
            names += " and others"
        log.info(f"Changed the shape of {names}.")
    return adapted
