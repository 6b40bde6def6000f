"""A model folder's config.json: timm's own fields, and ours under the key `visionmlp`."""

from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ConfigDict, Field
from timm.models import get_model_input_config
from torch import nn

from visionmlp.config.options import Options
from visionmlp.core.errors import UserError
from visionmlp.core.files import check_format_version, read_json
from visionmlp.data import Preprocessing
from visionmlp.models import ModelSpec, spec_of
from visionmlp.models.baselines.timm_models import restored_arguments, stored_arguments
from visionmlp.models.factory import timm_config

FORMAT_VERSION = 1
OUR_KEY = "visionmlp"

_TIMM_CROP_MODES = {"squash": "squash", "pad": "border", "crop": "center"}


class Description(NamedTuple):
    spec: ModelSpec
    classes: tuple[str, ...]
    preprocessing: Preprocessing
    details: dict[str, Any]


class _Stored(Options):
    """The fields that we read, from both levels of the file. Others are timm's, or a later release's."""

    model_config = ConfigDict(extra="ignore", coerce_numbers_to_str=False)

    architecture: str
    model_args: dict[str, Any]
    classes: tuple[str, ...] = Field(min_length=1)
    preprocessing: dict[str, Any]
    details: dict[str, Any]


def describe(
    model: nn.Module, classes: tuple[str, ...], preprocessing: Preprocessing, details: dict[str, Any]
) -> dict[str, Any]:
    spec = spec_of(model)
    if problem := find_disagreement(model, classes, preprocessing):
        raise UserError(f"Cannot save this {spec.name}: {problem}.")
    timm_input = get_model_input_config(model)
    return {
        "architecture": spec.name.partition(".")[0],
        "num_classes": len(classes),
        "label_names": list(classes),
        "model_args": stored_arguments(spec.arguments),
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
        OUR_KEY: {
            "format_version": FORMAT_VERSION,
            "classes": list(classes),
            "preprocessing": preprocessing.to_dict(),
            "details": details,
        },
    }


def read_description(path: Path) -> Description:
    config = read_json(path)
    ours = config.get(OUR_KEY)
    if not isinstance(ours, dict):
        raise UserError(
            f"{path} was not written by visionmlp, or is damaged: it has no {OUR_KEY!r} section with the classes "
            "and preprocessing. Give a folder from `visionmlp train` or `visionmlp import`."
        )
    check_format_version(path, ours.get("format_version"), FORMAT_VERSION)
    stored = _Stored.parse({**config, **ours}, f"{path} is damaged")
    try:
        preprocessing = Preprocessing.from_dict(stored.preprocessing)
    except UserError as error:
        raise UserError(f"{path} is damaged. {error}") from error
    spec = ModelSpec(stored.architecture, restored_arguments(stored.architecture, stored.model_args))
    return Description(spec, stored.classes, preprocessing, stored.details)


def find_disagreement(model: nn.Module, classes: tuple[str, ...], preprocessing: Preprocessing) -> str | None:
    """In words, the first way in which the classes or the preprocessing do not suit the network."""
    arguments, timm_input = spec_of(model).arguments, get_model_input_config(model)
    if len(classes) != arguments["num_classes"]:
        return f"there are {len(classes)} class names for {arguments['num_classes']} outputs"
    if len(set(classes)) != len(classes):
        return "two classes have the same name"
    if preprocessing.channels != arguments["in_chans"]:
        return (
            f"the preprocessing gives {preprocessing.channels} channels, and the network takes {arguments['in_chans']}"
        )
    size = tuple(timm_input["input_size"][1:])
    if timm_input["fixed_input_size"] and size != preprocessing.size:
        return f"the preprocessing gives images of {preprocessing.size}, and the network takes {size}"
    return None
