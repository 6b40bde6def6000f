"""timm's own models, as baselines: building them from a user's words, with errors that say what to change."""

import ast
import inspect
import re
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import timm
import torch
from timm.layers import PatchEmbed
from timm.models import PretrainedCfg, build_model_with_cfg, load_pretrained
from timm.models.mlp_mixer import MlpMixer
from torch import Tensor, nn

from visionmlp.core.errors import UserError, first_line
from visionmlp.core.naming import command, option
from visionmlp.models.baselines import token_pooling
from visionmlp.models.baselines.small_images import (
    CONSTRUCTORS,
    SMALLEST_SIDE,
    SWITCH,
    changes_of,
    family_of,
    with_rule,
)
from visionmlp.models.resample import resample_token_mixing

_SMALLEST_SIDE = 32
_WORDS = {"true": True, "false": False}
# timm's models have no error of their own for arguments that they cannot work with.
_REFUSALS = (TypeError, ValueError, AssertionError, RuntimeError, LookupError, ArithmeticError, AttributeError)


def published_config(name: str) -> PretrainedCfg:
    return timm.models.get_pretrained_cfg(name) or PretrainedCfg()


def size_range(name: str) -> tuple[int, int]:
    config = published_config(name)
    side = max(config.input_size[1:])
    if family_of(name):
        return SMALLEST_SIDE, side
    if config.fixed_input_size:
        return side, side
    smallest = _SMALLEST_SIDE
    if config.min_input_size:
        smallest = max(config.min_input_size[1:])
    return min(side, smallest), side


def resolve_arguments(
    name: str, size: tuple[int, int] | None, arguments: Mapping[str, Any], pretrained: bool
) -> dict[str, Any]:
    """The arguments as timm wants them: values in place of text, and `img_size` only where the weights depend on it."""
    resolved = {key: _from_text(value) for key, value in arguments.items()}
    for rate in ("drop_path_rate", "drop_rate"):
        if not resolved.get(rate):
            resolved.pop(rate, None)  # Some models have no stochastic depth or dropout, and refuse even a rate of 0.
    if name.partition(".")[0] == "fbnetc_100":
        # timm sets this only when it loads weights, so a saved model would reopen with another.
        resolved.setdefault("bn_eps", 1e-3)
    config = published_config(name)
    if config.fixed_input_size:
        height, width = size or config.input_size[1:]
        resolved["img_size"] = height if height == width else [height, width]
    return with_rule(name, size, resolved, pretrained)


def stored_arguments(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """A built model's arguments as a model folder holds them, for timm to read too."""
    return {key: value for key, value in arguments.items() if key != SWITCH}


def timm_builds_alone(name: str, arguments: Mapping[str, Any]) -> bool:
    """Whether timm's own function for `name` takes these arguments."""
    fixed_by_name = getattr(CONSTRUCTORS.get(name.partition(".")[0]), "keywords", {})
    return not arguments.keys() & {token_pooling.ARGUMENT, *changes_of(name), *fixed_by_name}


def restored_arguments(name: str, stored: Mapping[str, Any]) -> dict[str, Any]:
    """Stored arguments are complete: no rule for small images may add to them."""
    if family_of(name):
        return {**stored, SWITCH: False}
    return dict(stored)


def build(
    name: str, arguments: Mapping[str, Any], pretrained: bool, weights: dict[str, Any] | None = None
) -> nn.Module:
    """`weights` describes a state to load in place of the published one, in the terms of timm's `PretrainedCfg`."""
    if pretrained and weights is None and not published_config(name).has_weights:
        raise UserError(f"timm has no pretrained weights for {name}. See timm.list_pretrained() for those that it has.")
    arguments = stored_arguments(arguments) if family_of(name) else {**arguments}
    if isinstance(arguments.get("img_size"), list):
        arguments["img_size"] = tuple(arguments["img_size"])
    try:
        return _create(name, arguments, pretrained, weights)
    except _REFUSALS as error:
        misfit = re.search(r"size mismatch for (\S+):", str(error))
        if misfit:
            raise UserError(
                f"timm cannot fit these weights of {name} to {_listed(arguments)}: {misfit[1]} has another shape. "
                "Keep the image size and the arguments that the weights were trained with."
            ) from error
        raise UserError(f"timm cannot build {name} with {_listed(arguments)}: {first_line(error)}.") from error
    except Exception as error:
        # A failed download raises whatever the hub's HTTP library does.
        if not pretrained or weights is not None:
            raise
        raise download_error(name, error) from error


def download_error(name: str, error: Exception) -> UserError:
    return UserError(
        f"Cannot download the weights of {name}: {first_line(error)}. Check the connection to huggingface.co. Or give "
        f"a local model folder as {option('init', 'DIR')}, or for a teacher as {option('teacher', 'DIR')}. "
        f"`{command('import')}` makes one from timm's files. The model caterpillar_lite.distilled needs no download."
    )


def _create(name: str, arguments: dict[str, Any], pretrained: bool, weights: dict[str, Any] | None) -> nn.Module:
    base = name.partition(".")[0]
    known = {token_pooling.ARGUMENT: token_pooling.pool_tokens, **changes_of(name)}
    changes = {key: change for key, change in known.items() if key in arguments}
    if not changes and base not in CONSTRUCTORS and not timm.models.is_model_in_modules(base, ["mlp_mixer"]):
        return timm.create_model(name, pretrained=pretrained, pretrained_cfg_overlay=weights, **arguments)
    # timm's names would refuse these arguments, or load the weights before the layers are changed.
    timm_arguments = {key: value for key, value in arguments.items() if key not in changes}
    if base in CONSTRUCTORS:
        config = asdict(published_config(name))
        model = build_model_with_cfg(CONSTRUCTORS[base], base, False, config, weights, **timm_arguments)
    else:
        model = timm.create_model(name, pretrained_cfg_overlay=weights, **timm_arguments)
    for key, change in changes.items():
        change(model, arguments[key])
    if pretrained:
        load_pretrained(model, num_classes=arguments["num_classes"], in_chans=arguments["in_chans"], filter_fn=fitted)
    if not timm_builds_alone(name, arguments):  # Otherwise timm's `save_for_hf` would describe the unchanged model.
        vars(model)["pretrained_cfg"]["architecture"] = "visionmlp_baseline"
        vars(model)["_model_args"] = {"name": base, **arguments}
    return model


def fitted(state: dict[str, Tensor], model: Any) -> dict[str, Tensor]:
    """timm's own fitting of weights to a model, and ours for the one family whose size it cannot change."""
    timms_own = getattr(inspect.getmodule(model), "checkpoint_filter_fn", None)
    if timms_own:
        state = timms_own(state, model)
    if not isinstance(model, MlpMixer):
        return state
    _, height, width = vars(model)["pretrained_cfg"]["input_size"]
    stem: Any = model.stem
    old_grid = (height // stem.patch_size[0], width // stem.patch_size[1])
    return resample_token_mixing(state, old_grid, stem.grid_size)


def check_runs(model: nn.Module, name: str, channels: int, size: tuple[int, int]) -> None:
    """Try one image, since timm accepts sizes at construction that then fail deep inside the model."""
    try:
        with torch.no_grad():
            model.eval()(torch.zeros(1, channels, *size))
    except _REFUSALS as error:
        raise UserError(
            f"{name} cannot take images of {size[0]}×{size[1]} px: {first_line(error)}. "
            f"It is made for {size_range(name)[1]} px; choose a size nearer to that."
        ) from error
    model.train()


def unseen_edges(model: nn.Module, size: tuple[int, int]) -> tuple[int, int]:
    """The rows at the bottom and the columns on the right that fill no patch, and that timm drops without a word."""
    stem = getattr(model, "patch_embed", None) or getattr(model, "stem", None)
    if not isinstance(stem, PatchEmbed) or stem.dynamic_img_pad:
        return 0, 0
    return size[0] % stem.patch_size[0], size[1] % stem.patch_size[1]


def _from_text(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(map(_from_text, value))
    if not isinstance(value, str):
        return value
    try:
        return ast.literal_eval(value)
    except (ValueError, SyntaxError):
        return _WORDS.get(value, value)


def _listed(arguments: Mapping[str, Any]) -> str:
    return ", ".join(f"{key}={value}" for key, value in arguments.items())
