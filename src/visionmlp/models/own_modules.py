"""A module that the user built: what input it takes, and whether a name and arguments could build it again."""

import copy
from contextlib import suppress
from typing import Any

import torch
from timm.models import get_model_input_config
from torch import Tensor, nn

from visionmlp.core.errors import UserError, first_line
from visionmlp.core.naming import option
from visionmlp.models.factory import ModelSpec, create_model, spec_of
from visionmlp.models.replace import Replacement

# Of the sides that the data may choose for a module that does not say. Five halvings need 32 pixels.
SIZE_RANGE = (32, 224)


def as_module(given: Any) -> nn.Module:
    module = given.model if isinstance(given, Replacement) else given
    if not isinstance(module, nn.Module):
        raise UserError(f"{option('model')} must be a name or a torch.nn.Module, not a {type(given).__name__}.")
    if type(module).__name__ == "OptimizedModule":
        raise UserError(f"Give the module as it was before torch.compile, with {option('compile', True)} to train.")
    if not list(module.parameters()):
        raise UserError(f"This {type(module).__name__} has no weights.")
    return module


def copy_module(module: nn.Module) -> nn.Module:
    """A pruned layer holds a computed weight, which `deepcopy` refuses unless it is handed a copy."""
    copies = {}
    for layer in module.modules():
        for value in vars(layer).values():
            if isinstance(value, Tensor) and not value.is_leaf:
                copies[id(value)] = value.detach().clone()
    return copy.deepcopy(module, copies)


def stated_input(module: nn.Module) -> tuple[tuple[int, int] | None, int | None]:
    """The size that the module must get, and its channels, as far as it tells."""
    size = None
    if hasattr(module, "pretrained_cfg"):
        config = get_model_input_config(module)
        if config["fixed_input_size"]:
            size = config["input_size"][1], config["input_size"][2]
    convolutions = [layer for layer in module.modules() if isinstance(layer, nn.Conv2d)]
    if convolutions and convolutions[0].in_channels in (1, 3):
        return size, convolutions[0].in_channels
    return size, None


def stated_statistics(module: nn.Module, channels: int) -> dict[str, Any]:
    """The mean and std that a timm model's weights expect, if they were published or trained."""
    config = getattr(module, "pretrained_cfg", None) or {}
    is_trained = any(config.get(mark) for mark in ("hf_hub_id", "url", "file", "label_names"))
    if is_trained and len(config.get("mean", ())) == channels:
        return {"mean": config["mean"], "std": config["std"]}
    return {}


def check_outputs(module: nn.Module, shape: tuple[int, int, int], count: int) -> None:
    name = type(module).__name__
    try:
        logits = _try_out(module, shape)
    except Exception as error:  # The module is the user's code, and may raise anything.
        raise UserError(
            f"This {name} fails on a batch of the shape {(2, *shape)}: {first_line(error)}. "
            f"Say what it takes with {option('img_size')} and {option('channels')}."
        ) from error
    if not isinstance(logits, Tensor) or logits.shape != (2, count):
        found = f"a {type(logits).__name__}"
        if isinstance(logits, Tensor):
            found = f"the shape {tuple(logits.shape)}"
        raise UserError(
            f"The data has {count} classes, so this {name} must give logits of the shape {(2, count)} for two images, "
            f"and it gives {found}. Give it a head with {count} outputs."
        )


def spec_if_unchanged(
    module: nn.Module, shape: tuple[int, int, int], spec: ModelSpec | None = None
) -> ModelSpec | None:
    """The name and arguments of a module from `create_model`, or else `spec`, if they still build the same network."""
    with suppress(UserError, RuntimeError, KeyError, AttributeError), torch.random.fork_rng(devices=[]):
        spec = spec or spec_of(module)
        rebuilt = create_model(spec.name, **spec.arguments)
        rebuilt.load_state_dict(module.state_dict())
        if _layers(rebuilt) == _layers(module) and torch.allclose(
            _try_out(rebuilt, shape), _try_out(module, shape).cpu(), atol=1e-4
        ):
            return spec
    return None


def _layers(module: nn.Module) -> list[tuple[str, str]]:
    return [(name, repr(layer)) for name, layer in module.named_modules() if not list(layer.children())]


def _try_out(module: nn.Module, shape: tuple[int, int, int]) -> Any:
    images = torch.rand(2, *shape, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        return module.eval()(images.to(next(module.parameters()).device))
