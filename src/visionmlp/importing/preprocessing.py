"""The preprocessing of an imported model: timm's defaults, then the family's own, then what the file says."""

from collections.abc import Mapping
from statistics import fmean
from typing import Any

from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

from visionmlp.images import Preprocessing
from visionmlp.importing.layout import Reading
from visionmlp.models import ModelSpec

_STORED_SETTINGS = {"mean": "mean", "std": "std", "crop_pct": "crop_fraction", "interpolation": "interpolation"}


def preprocessing_of(spec: ModelSpec, reading: Reading, training_arguments: Mapping[str, Any]) -> Preprocessing:
    channels = spec.arguments["in_chans"]
    settings: dict[str, Any] = {"size": spec.arguments["img_size"], "channels": channels}
    settings["resize"] = "crop" if training_arguments.get("TEST.CROP", True) else "squash"
    settings["crop_fraction"] = reading.crop_fraction
    # Only timm's script stores this key. The Caterpillar authors train every family with it.
    if "crop_pct" not in training_arguments:
        settings |= reading.own_script
    for name, default in (("mean", IMAGENET_DEFAULT_MEAN), ("std", IMAGENET_DEFAULT_STD)):
        values = settings.get(name, default)
        settings[name] = values if channels == len(values) else [round(fmean(values), 3)] * channels
    for theirs, ours in _STORED_SETTINGS.items():
        if value := training_arguments.get(theirs):
            # timm lets one mean or std stand for all channels.
            settings[ours] = list(value) * channels if isinstance(value, list | tuple) and len(value) == 1 else value
    return Preprocessing.from_dict(settings)


def stored_size(training_arguments: Mapping[str, Any]) -> Any:
    """The image size that the training script was given, if any. It is not yet checked."""
    size = training_arguments.get("input_size") or training_arguments.get("img_size")
    # timm's input_size starts with the channels, and DeiT's is one side.
    return size[-2:] if isinstance(size, list | tuple) else size
