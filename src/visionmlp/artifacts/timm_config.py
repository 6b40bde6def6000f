"""The part of a model folder's config.json that timm and transformers read."""

from typing import Any

from timm.models import get_model_input_config
from torch import nn

from visionmlp.artifacts.model_card import ModelCard
from visionmlp.config.options import Stored
from visionmlp.models import ModelSpec, spec_of
from visionmlp.models.baselines.timm_models import restored_arguments, stored_arguments, timm_builds_alone
from visionmlp.models.factory import timm_config
from visionmlp.models.for_timm import TAKES_RGB, visionmlp_baseline
from visionmlp.models.registry import VARIANTS

_BASELINE = visionmlp_baseline.__name__
_TIMM_CROP_MODES = {"squash": "squash", "pad": "border", "crop": "center", "trim": "squash"}


class _Architecture(Stored):
    architecture: str
    num_classes: int
    model_args: dict[str, Any]


def timm_fields(model: nn.Module, card: ModelCard) -> dict[str, Any]:
    spec, timm_input, preprocessing = spec_of(model), get_model_input_config(model), card.preprocessing
    arguments = stored_arguments(spec.arguments)
    del arguments["num_classes"]  # transformers passes it by itself, and fails on a second one.
    architecture = spec.name.partition(".")[0]
    if not timm_builds_alone(architecture, arguments):
        architecture, arguments = _BASELINE, {"name": architecture, **arguments}
    if preprocessing.channels == 1 and architecture in (*VARIANTS, _BASELINE):
        arguments[TAKES_RGB] = True
    return {
        "architecture": architecture,
        "num_classes": len(card.classes),
        "label_names": list(card.classes),
        "model_args": arguments,
        "pretrained_cfg": {
            "input_size": [preprocessing.channels, *preprocessing.size],
            "fixed_input_size": timm_input["fixed_input_size"],
            "interpolation": preprocessing.interpolation,
            "crop_mode": _TIMM_CROP_MODES[preprocessing.resize],
            "crop_pct": preprocessing.crop_fraction if preprocessing.resize == "crop" else 1.0,
            "mean": list(preprocessing.mean),
            "std": list(preprocessing.std),
            "first_conv": timm_input["first_conv"],
            "classifier": timm_config(model).get("classifier"),
        },
    }


def spec_in(config: dict[str, Any], where: str) -> ModelSpec:
    stored = _Architecture.parse(config, where)
    arguments = {"num_classes": stored.num_classes, **stored.model_args}  # Version 1 has it in both places.
    arguments.pop(TAKES_RGB, None)  # Our own preprocessing makes an image grey.
    name = str(arguments.pop("name", "")) if stored.architecture == _BASELINE else stored.architecture
    return ModelSpec(name, restored_arguments(name, arguments))


def find_disagreement(model: nn.Module, card: ModelCard) -> str | None:
    """In words, the first way in which the classes or the preprocessing do not suit the network."""
    arguments, timm_input, preprocessing = spec_of(model).arguments, get_model_input_config(model), card.preprocessing
    if len(card.classes) != arguments["num_classes"]:
        return f"there are {len(card.classes)} class names for {arguments['num_classes']} outputs"
    if preprocessing.channels != arguments["in_chans"]:
        return (
            f"the preprocessing gives {preprocessing.channels} channels, and the network takes {arguments['in_chans']}"
        )
    size = tuple(timm_input["input_size"][1:])
    if timm_input["fixed_input_size"] and size != preprocessing.size:
        return f"the preprocessing gives images of {preprocessing.size}, and the network takes {size}"
    return None
