"""From a request to the data, the first weights and the recipe with nothing left open."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import nn

from visionmlp.artifacts.model_folder import ModelFolder, read_model_folder
from visionmlp.config.recipe import DEFAULT_MODEL, Recipe
from visionmlp.core.errors import UserError
from visionmlp.core.terminal import log
from visionmlp.data import Preprocessing, PreprocessingRequest, TrainingData, prepare_training
from visionmlp.models import (
    adapt,
    check_model_name,
    create_model,
    pretrained_input,
    size_range,
    spec_of,
    takes_any_size,
)
from visionmlp.tasks import choose_positive_class
from visionmlp.training.batches.loader import largest_size, needs_whole_pictures
from visionmlp.training.batches.plan import batch_count
from visionmlp.training.request import Request
from visionmlp.training.schedule import default_epochs

# Random crops are cut from pictures of at most this many times the input's side.
_MOST_CROP_ZOOM = 2.0


@dataclass(frozen=True)
class Setup:
    data: TrainingData
    model: nn.Module
    recipe: Recipe


def set_up_new(request: Request) -> Setup:
    recipe = request.recipe
    start = read_model_folder(Path(recipe.init).expanduser()) if recipe.init else None
    name = spec_of(start.model).name if start else recipe.model or DEFAULT_MODEL
    if recipe.model not in (None, name):
        raise UserError(f"--init {recipe.init} holds a {name}, but --model is {recipe.model}. Leave --model out.")
    check_model_name(name)
    base = start.preprocessing if start else Preprocessing(**pretrained_input(name)) if recipe.pretrained else None
    data = _prepare_data(request, name, base)
    choose_positive_class(data.classes, recipe.positive_class)
    if start and start.run and (learnt := data.count_learnt_by(start.run)):
        log.warning(
            f"--init {recipe.init} was trained or validated on the picture or patient of {learnt:,} of this run's "
            "test images, so the test score flatters. On the same data, give that run's --seed and splitting flags."
        )
    model = _first_weights(name, recipe, data, start)
    if recipe.train_sizes and not takes_any_size(model):
        raise UserError(f"--train-sizes needs a model that takes any size, such as medmlp_nano. {name} takes one size.")

    epochs = recipe.epochs or default_epochs(batch_count(len(data.train), recipe.batch_size))
    resolved = {
        "model": name,
        "img_size": data.preprocessing.size,
        "channels": data.preprocessing.channels,
        "resize": data.preprocessing.resize,
        "standardize": data.preprocessing.standardize,
        "epochs": None if recipe.time else epochs,
        "drop_path": recipe.drop_path_of(name),
    }
    return Setup(data, model, recipe.model_copy(update=resolved))


def set_up_again(request: Request, manifest: dict[str, Any], has_checkpoint: bool) -> Setup:
    """With a checkpoint, the weights that the run started from are not needed, and may be gone."""
    if not has_checkpoint:
        return set_up_new(request)
    name, arguments = manifest["model"]["name"], manifest["model"]["arguments"]
    data = _prepare_data(request, name, Preprocessing.from_dict(manifest["preprocessing"]))
    return Setup(data, create_model(name, **arguments), request.recipe)


def _prepare_data(request: Request, model_name: str, base: Preprocessing | None) -> TrainingData:
    recipe = request.recipe
    min_side, max_side = size_range(model_name)
    wanted = PreprocessingRequest(
        min_side=min_side,
        max_side=max_side,
        size=recipe.img_size,
        channels=recipe.channels,
        resize=recipe.resize,
        standardize=recipe.standardize,
        base=base,
    )

    def whole_side(preprocessing: Preprocessing) -> int:
        zoom = min(recipe.crop_scale**-0.5, _MOST_CROP_ZOOM) if recipe.crop_scale else 1.0
        return math.ceil(max(largest_size(recipe, preprocessing)) * zoom)

    return prepare_training(
        request.data,
        request.data_options,
        request.split_options,
        wanted,
        seed=recipe.seed,
        whole_side=whole_side if needs_whole_pictures(recipe) else None,
    )


def _first_weights(name: str, recipe: Recipe, data: TrainingData, start: ModelFolder | None) -> nn.Module:
    from_data = {"img_size": data.preprocessing.size, "in_chans": data.preprocessing.channels}
    arguments: dict[str, Any] = {**from_data, "num_classes": len(data.classes)}
    if reserved := recipe.model_args.keys() & {*arguments, "pretrained", "drop_path_rate"}:
        raise UserError(
            f"--model-args cannot set {', '.join(sorted(reserved))}. "
            "Use --img-size, --channels, --pretrained or --drop-path; the classes come from the data."
        )
    arguments |= recipe.model_args
    rate = recipe.drop_path_of(name)
    if rate or (start and spec_of(start.model).arguments.get("drop_path_rate")):
        arguments["drop_path_rate"] = rate
    if start:
        return adapt(start.model, keep_head=start.classes == data.classes, **arguments)
    return create_model(name, pretrained=recipe.pretrained, **arguments)
