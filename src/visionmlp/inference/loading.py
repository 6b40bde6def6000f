"""From a path to a classifier. This is the one place that chooses the back end."""

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from visionmlp.config.evaluation import LoadOptions
from visionmlp.core.terminal import log
from visionmlp.inference.backend import FusedBackend
from visionmlp.inference.classifier import Classifier, resizing_words, stored_calibration
from visionmlp.inference.exported import is_export, load_export

if TYPE_CHECKING:
    from visionmlp.artifacts.model_folder import ModelFolder


def load(
    path: str | os.PathLike[str], device: Any = "auto", img_size: int | tuple[int, int] | None = None
) -> Classifier:
    """Open a run folder, a model folder or an exported .onnx file. With `img_size`, the model runs at that size."""
    options = LoadOptions.parse({"device": str(device), "img_size": img_size})
    return (load_export if is_export(path) else _load_folder)(Path(path).expanduser(), options)


def _load_folder(path: Path, options: LoadOptions) -> Classifier:
    from visionmlp.artifacts.model_folder import read_model_folder
    from visionmlp.core.processes import pick_device
    from visionmlp.models import spec_of

    device = pick_device(options.device)
    folder = read_model_folder(path)
    training = folder.details.get("training")
    recipe = training.get("recipe") if isinstance(training, dict) else None
    size = options.img_size or folder.preprocessing.size
    model, resizing = _at_size(folder, size, path)
    about = {
        "architecture": spec_of(model).name,
        "parameters": sum(weight.numel() for weight in model.parameters()),
        "resizing": resizing,
        "training": training,
    }
    return Classifier(
        FusedBackend(model.to(device).eval()),
        tuple(folder.classes),
        replace(folder.preprocessing, size=size),
        stored_calibration(folder.details.get("calibration") or {}, folder.classes, path),
        flips=isinstance(recipe, dict) and recipe.get("test_flips") is True,
        path=path,
        run=folder.run,
        about=about,
    )


def _at_size(folder: "ModelFolder", size: tuple[int, int], path: Path) -> tuple[Any, str | None]:
    """The module for images of `size`, and words for what was done to it."""
    from visionmlp.models import adapt, takes_any_size

    model, made_at = folder.model, folder.preprocessing.size
    if tuple(size) == made_at:
        return model, None
    words = resizing_words(made_at, size)
    if takes_any_size(model):
        words += ", with its weights unchanged"
    else:
        channels = folder.preprocessing.channels
        model = adapt(model, img_size=size, in_chans=channels, num_classes=len(folder.classes), keep_head=True)
        words += ", with the weights that depend on the size resampled"
    log.info(f"{path} was {words}.")
    return model, words
