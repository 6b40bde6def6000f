"""Creating a model by name, ours or timm's, and telling how it can be created again."""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import timm
import torch
from pydantic import NonNegativeInt, PositiveInt
from torch import nn

from visionmlp.config.options import ImageSize, Options
from visionmlp.core.errors import UserError, did_you_mean
from visionmlp.core.naming import command
from visionmlp.core.shipped import SHIPPED
from visionmlp.models.baselines import dinov2, timm_models, token_pooling
from visionmlp.models.pyramid import Pyramid
from visionmlp.models.registry import CALIBRATION, VARIANTS
from visionmlp.models.size_limits import check_numbers, check_size

_SPEC_ATTRIBUTE = "_visionmlp_spec"
# These steer timm's loader, not the architecture. A model folder from a stranger must not be able to set them.
_LOADER_ARGUMENTS = {"cache_dir", "checkpoint_path", "device", "dtype", "kwargs_filter", "variant"}
_LOADER_ARGUMENTS |= {"feature_cfg", "feature_cls", "features_only", "model_cfg", "model_cls", "model_name"}


@dataclass(frozen=True)
class ModelSpec:
    """What `create_model(name, **arguments)` needs to build the same architecture again."""

    name: str
    arguments: dict[str, Any]


class _Shape(Options):
    img_size: ImageSize | None
    in_chans: PositiveInt
    num_classes: NonNegativeInt


def list_models() -> list[str]:
    """The names of this package's models. `create_model` takes timm's names too."""
    return list(VARIANTS)


def create_model(
    name: str,
    /,
    *,
    img_size: int | tuple[int, int] | None = None,
    in_chans: int = 3,
    num_classes: int = 1000,
    pretrained: bool = False,
    **arguments: Any,
) -> nn.Module:
    """A network from normalised (B, C, H, W) to logits: one of `list_models()`, or any of timm's.

    Args:
        name: The model's name. One of timm's may end in a tag, as in `resnet18.a1_in1k`. `facebook/dinov2-small`,
            `-base` and `-large` give timm's network, with the weights of that repository.
        img_size: One side or (height, width). By default, the model's own.
        in_chans: The number of input channels.
        num_classes: The number of outputs. With 0, the model gives its pooled features.
        pretrained: Load its pretrained weights. Those of timm's models are downloaded.
        arguments: Changes to the architecture; see docs/models.md.
    """
    check_model_name(name)
    check_arguments(name, arguments)
    shape = _Shape.parse({"img_size": img_size, "in_chans": in_chans, "num_classes": num_classes}, name)
    if arguments.get("global_pool") == "" and shape.num_classes:
        raise UserError(f"{name}: an empty global_pool leaves a map, which no head can classify. Choose avg or max.")
    arguments = {key: value for key, value in arguments.items() if value is not None and key != CALIBRATION}
    arguments |= {"in_chans": shape.in_chans, "num_classes": shape.num_classes}
    if name in VARIANTS or name in SHIPPED:
        check_size(name, arguments, partial(timm.create_model, name, img_size=shape.img_size, **arguments))
        return timm.create_model(name, pretrained=pretrained, img_size=shape.img_size, **arguments)
    weights = None
    if pretrained and dinov2.is_dinov2(name):
        weights = {"state_dict": dinov2.published_weights(name, shape.img_size)}
    return create_timm_model(dinov2.TIMM_NAMES.get(name, name), shape.img_size, arguments, pretrained, weights)


def create_for_loading(spec: ModelSpec) -> nn.Module:
    """The model that `spec` describes. It takes no memory yet if a state dict will give it all of its tensors."""
    check_arguments(spec.name, spec.arguments)
    # timm's models have buffers that only their constructors set, and so may a mixer of the user's own.
    if spec.name in VARIANTS:
        with suppress(UserError, RuntimeError), torch.device("meta"):
            blank = create_model(spec.name, **spec.arguments)
            if not _has_unstored_tensors(blank):
                return blank
    with torch.device("cpu"):
        return create_model(spec.name, **spec.arguments)


def _has_unstored_tensors(model: nn.Module) -> bool:
    for module in model.modules():
        for value in vars(module).values():
            items = value if isinstance(value, list | tuple) else [value]
            if any(map(torch.is_tensor, items)):
                return True
    return bool(dict(model.named_buffers()).keys() - model.state_dict().keys())


def create_timm_model(
    name: str,
    size: tuple[int, int] | None,
    arguments: dict[str, Any],
    pretrained: bool,
    weights: dict[str, Any] | None = None,
) -> nn.Module:
    arguments = timm_models.resolve_arguments(name, size, arguments, pretrained)
    check_numbers(arguments)
    check_size(name, arguments, partial(timm_models.build, name, arguments, pretrained=False))
    model = timm_models.build(name, arguments, pretrained, weights)
    if size is not None:
        timm_models.check_runs(model, name, arguments["in_chans"], size)
    setattr(model, _SPEC_ATTRIBUTE, ModelSpec(name, arguments))
    return model


def pool_tokens_if_possible(model: nn.Module, how: bool | str = True) -> None:
    """Give a vision transformer a new head on richer features. Any other network stays as it is."""
    if token_pooling.can_pool_tokens(model):
        spec = spec_of(model)
        token_pooling.pool_tokens(model, how)
        setattr(model, _SPEC_ATTRIBUTE, ModelSpec(spec.name, spec.arguments | {token_pooling.ARGUMENT: how}))


def check_model_name(name: str) -> None:
    if name in VARIANTS or name in dinov2.TIMM_NAMES:
        return
    base, _, tag = name.partition(".")
    if not timm.is_model(base):
        close = did_you_mean(name, VARIANTS) or did_you_mean(name, timm.list_models())
        raise UserError(f"Unknown model {name!r}.{close} `{command('models')}` lists ours; timm's names work too.")
    if name == base:
        return
    tagged = timm.list_models(f"{base}.*", include_tags=True)
    if name not in tagged:
        raise UserError(f"{base} has no weights tagged {tag!r}.{did_you_mean(name, tagged)}")


def check_arguments(name: str, arguments: dict[str, Any]) -> None:
    for key in arguments:
        if key in _LOADER_ARGUMENTS or key.startswith("pretrained"):
            raise UserError(f"{name}: {key} is not an argument of the architecture. It belongs to timm.create_model.")


def spec_of(model: nn.Module) -> ModelSpec:
    """The name and resolved arguments of a model that `create_model` made, or that was opened from a folder."""
    if isinstance(model, Pyramid) and not hasattr(model, _SPEC_ATTRIBUTE):
        return ModelSpec(timm_config(model)["architecture"], model.architecture.model_dump(mode="json"))
    spec = getattr(model, _SPEC_ATTRIBUTE, None)
    if spec is None:
        raise UserError(
            f"This {type(model).__name__} cannot be rebuilt from a name and arguments: "
            "it did not come from visionmlp.create_model, or its layers were replaced since."
        )
    return ModelSpec(spec.name, {**spec.arguments, "num_classes": model.num_classes})


def forget_spec(model: nn.Module) -> None:
    """Record that `model` is no longer what its name and arguments describe."""
    setattr(model, _SPEC_ATTRIBUTE, None)


def timm_config(model: nn.Module) -> dict[str, Any]:
    """The `pretrained_cfg` that timm keeps on every model that it builds."""
    return vars(model)["pretrained_cfg"]


def size_range(name: str) -> tuple[int, int]:
    """The shortest and longest side that suit a model, for when the size is taken from the data."""
    check_model_name(name)
    if variant := VARIANTS.get(name.partition(".")[0]):
        return 1, variant.largest_side
    return timm_models.size_range(dinov2.TIMM_NAMES.get(name, name))


def takes_any_size(model: nn.Module) -> bool:
    return not timm.models.get_model_input_config(model)["fixed_input_size"]


def pretrained_input(name: str) -> dict[str, Any]:
    """The preprocessing that a model's published weights expect."""
    check_model_name(name)
    config = timm_models.published_config(dinov2.TIMM_NAMES.get(name, name))
    return {
        "size": tuple(config.input_size[1:]),
        "channels": config.input_size[0],
        "mean": tuple(config.mean),
        "std": tuple(config.std),
        "interpolation": config.interpolation,
        "crop_fraction": min(config.crop_pct, 1.0),
    }
