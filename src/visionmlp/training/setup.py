"""From a request to the data, the first weights and the recipe with nothing left open."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from torch import nn

from visionmlp.artifacts.locating import is_on_hub, run_of
from visionmlp.artifacts.model_card import CUSTOM, ModelCard
from visionmlp.artifacts.model_folder import ModelFolder, read_model_folder
from visionmlp.artifacts.run_folder import RunFolder, RunInfo
from visionmlp.config.recipe import DEFAULT_MODEL, FIRST_DEFAULT_MODEL, Recipe
from visionmlp.core.errors import UserError
from visionmlp.core.files import absolute
from visionmlp.core.naming import option
from visionmlp.core.processes import ALONE, Processes
from visionmlp.core.task_names import CLASSIFICATION
from visionmlp.core.terminal import log
from visionmlp.data import PreprocessingRequest, TrainingData, prepare_training
from visionmlp.data.splits.record import SplitRecord
from visionmlp.images import Preprocessing
from visionmlp.inference import Classifier
from visionmlp.inference.backend import TorchBackend
from visionmlp.models import (
    ModelSpec,
    adapt,
    create_model,
    own_modules,
    pretrained_input,
    size_range,
    spec_of,
    takes_any_size,
)
from visionmlp.models.factory import pool_tokens_if_possible
from visionmlp.tasks import Classification, Task
from visionmlp.training.request import Request
from visionmlp.training.schedule import epochs_of


@dataclass(frozen=True)
class Setup:
    data: TrainingData
    model: nn.Module
    spec: ModelSpec
    recipe: Recipe

    @property
    def card(self) -> ModelCard:
        """Before any calibration."""
        return ModelCard(
            architecture=self.spec.name,
            parameters=sum(weight.numel() for weight in self.model.parameters()),
            classes=self.data.task.classes,
            class_order=self.data.task.class_order,
            preprocessing=self.data.preprocessing,
            test_flips=self.recipe.test_flips,
            calibration=self.data.task.uncalibrated(),
        )

    def classifier(self, model: nn.Module) -> Classifier:
        return Classifier(card=self.card, backend=TorchBackend(model))


def starting_point(recipe: Recipe) -> tuple[str, ModelFolder | None, Preprocessing | None]:
    """The name of the model, the folder that it starts from, and the preprocessing that its first weights expect."""
    if not recipe.init:
        name = recipe.model or (FIRST_DEFAULT_MODEL if recipe.model_args else DEFAULT_MODEL)
        return name, None, Preprocessing(**pretrained_input(name)) if recipe.pretrained else None
    start = read_model_folder(recipe.init)
    name = start.card.architecture
    if recipe.model not in (None, name):
        raise UserError(
            f"{option('init', recipe.init)} holds a {name}, but {option('model')} is {recipe.model}. Leave that out."
        )
    return name, start, start.card.preprocessing


def set_up(
    request: Request,
    saved: RunInfo | None = None,
    stored: SplitRecord | None = None,
    sibling: SplitRecord | None = None,
    processes: Processes = ALONE,
) -> Setup:
    """`saved` is a run that has a checkpoint. The weights that it started from are not needed, and may be gone.

    `stored` is the split that the run began with, and `sibling` that of another run of its study on the same data.
    """
    recipe = request.recipe
    prepare_data = partial(_prepare_data, request, stored, sibling, processes)
    if request.module is not None:
        return _set_up_own_module(recipe, request.module, saved, prepare_data)
    if (recipe.model or "").startswith(CUSTOM):
        raise UserError(f"This run trains your own module ({recipe.model}). Give it again as `model`, in Python.")
    if saved:
        spec = ModelSpec(saved.model.name, saved.model.arguments)
        data = prepare_data(PreprocessingRequest.of(recipe, size_range(spec.name), saved.preprocessing))
        return Setup(data, create_model(spec.name, **spec.arguments), spec, recipe)

    if recipe.fine_tune and not (recipe.init or recipe.pretrained):
        raise UserError(
            f"Fine-tuning needs weights to start from: add {option('init')} or {option('pretrained', True)}."
        )
    name, start, base = starting_point(recipe)
    data = prepare_data(PreprocessingRequest.of(recipe, size_range(name), base))
    if recipe.init:
        _warn_of_seen_test_images(recipe.init, data)
    model = _first_weights(name, recipe, data, start)
    if recipe.train_sizes and not takes_any_size(model):
        raise UserError(
            f"{option('train_sizes')} needs a model that takes any size, such as medmlp_nano, or a Caterpillar with "
            f"{option('model_args', {'dynamic_img_size': 'true'})}. {name} takes one size."
        )
    return Setup(data, model, spec_of(model), _resolved(recipe, name, data))


def fresh_network(recipe: Recipe, data: TrainingData) -> nn.Module:
    name, start, _ = starting_point(recipe)
    return _first_weights(name, recipe, data, start)


def _set_up_own_module(
    recipe: Recipe,
    module: nn.Module,
    saved: RunInfo | None,
    prepare_data: Callable[[PreprocessingRequest], TrainingData],
) -> Setup:
    name = CUSTOM + type(module).__name__
    for setting in ("init", "pretrained", "model_args"):
        if getattr(recipe, setting):
            raise UserError(f"{option(setting)} builds a model, and yours is built already. Leave it out.")
    if recipe.drop_path_of(name) and not saved:
        log.warning("The recipe's drop_path is not applied to your own module. Build the module with it.")
    size, channels = own_modules.stated_input(module)
    wanted = PreprocessingRequest.of(recipe, own_modules.SIZE_RANGE, saved.preprocessing if saved else None)
    data = prepare_data(replace(wanted, size=wanted.size or size, channels=wanted.channels or channels))
    if not saved:
        stated = own_modules.stated_statistics(module, data.preprocessing.channels)
        data = data.normalised_by(replace(data.preprocessing, **stated))
    shape = (data.preprocessing.channels, *data.preprocessing.size)
    for height, width in {shape[1:], recipe.largest_size(shape[1:])}:
        own_modules.check_outputs(module, (shape[0], height, width), len(data.task.classes))
    spec = own_modules.spec_if_unchanged(module, shape) or ModelSpec(name, {})
    return Setup(data, module, spec, _resolved(recipe, name, data))


def _prepare_data(
    request: Request,
    stored: SplitRecord | None,
    sibling: SplitRecord | None,
    processes: Processes,
    wanted: PreprocessingRequest,
) -> TrainingData:
    return prepare_training(
        request.source,
        request.splitting,
        wanted,
        request.recipe,
        request.cache,
        stored=stored,
        sibling=sibling,
        folds=request.folds,
        processes=processes,
    )


def _resolved(recipe: Recipe, name: str, data: TrainingData) -> Recipe:
    resolved: dict[str, Any] = {
        "model": name,
        "img_size": data.preprocessing.size,
        "channels": data.preprocessing.channels,
        "resize": data.preprocessing.resize,
        "standardize": data.preprocessing.standardize,
        "epochs": recipe.epochs if recipe.time or recipe.is_probe else epochs_of(recipe, len(data.train)),
        "drop_path": recipe.drop_path_of(name),
    }
    resolved |= _for_task(recipe, data.task)
    if recipe.init and not is_on_hub(recipe.init):
        resolved["init"] = str(absolute(recipe.init))  # `evaluate` looks there for what the first weights have seen.
    return recipe.model_copy(update=resolved)


def _for_task(recipe: Recipe, task: Task) -> dict[str, Any]:
    """The packaged recipes were written for classes, and serve the other tasks without what only classes have."""
    if recipe.select_by not in ("loss", *task.selecting_metrics, *Classification.selecting_metrics):
        raise UserError(f"{option('select_by', recipe.select_by)} is for regression, and this task is {task.name}.")
    if task.name == CLASSIFICATION:
        return {}
    select_by = recipe.select_by if recipe.select_by in ("loss", *task.selecting_metrics) else task.main_metric
    return {"select_by": select_by, "balance": False, "label_smoothing": 0.0}


def _warn_of_seen_test_images(init: str, data: TrainingData) -> None:
    seen = RunFolder(run).read_seen() if (run := run_of(init)) else None
    if seen and (count := seen.count_in_test_split(data.record)):
        log.warning(
            f"{option('init', init)} was trained or validated on the picture or patient of {count:,} of this run's "
            f"test images, so the test score flatters. On the same data, give that run's {option('seed')} and its "
            "options for splitting."
        )


def _first_weights(name: str, recipe: Recipe, data: TrainingData, start: ModelFolder | None) -> nn.Module:
    classes, preprocessing = data.task.classes, data.preprocessing
    arguments: dict[str, Any] = {
        "img_size": preprocessing.size,
        "in_chans": preprocessing.channels,
        "num_classes": len(classes),
    }
    if reserved := recipe.model_args.keys() & {*arguments, "pretrained", "drop_path_rate"}:
        others = ", ".join(map(option, ("img_size", "channels", "pretrained")))
        raise UserError(
            f"{option('model_args')} cannot set {', '.join(sorted(reserved))}. "
            f"Use {others} or {option('drop_path')}; the classes come from the data."
        )
    arguments |= recipe.model_args
    rate = recipe.drop_path_of(name)
    if rate or (start and spec_of(start.model).arguments.get("drop_path_rate")):
        arguments["drop_path_rate"] = rate
    if start:
        model = adapt(
            start.model, keep_head=(start.card.task.name, start.card.classes) == (data.task.name, classes), **arguments
        )
    else:
        model = create_model(name, pretrained=recipe.pretrained, **arguments)
    if recipe.is_probe and recipe.probe_features == "pooled":
        pool_tokens_if_possible(model)
    return model
