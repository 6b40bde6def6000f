"""From a request and a look at its images to the network, and to the recipe with nothing left open."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import timm
import torch
from torch import nn

from visionmlp.artifacts.locating import is_name, is_weights_file
from visionmlp.artifacts.model_card import CUSTOM, ModelCard, shareable_settings
from visionmlp.artifacts.model_folder import ModelFolder, read_model_folder
from visionmlp.artifacts.run_folder import RunInfo
from visionmlp.config.recipe import DEFAULT_MODEL, Recipe
from visionmlp.core.errors import UserError
from visionmlp.core.files import absolute
from visionmlp.core.naming import command, option
from visionmlp.core.shipped import tags_of
from visionmlp.core.terminal import log
from visionmlp.data import PreprocessingRequest, TrainingData
from visionmlp.data.choosing_preprocessing import choose_preprocessing
from visionmlp.data.scanning import ShapeHWC
from visionmlp.images import Preprocessing
from visionmlp.importing.state_dict import StateDict
from visionmlp.inference import Classifier
from visionmlp.inference.torch_backend import TorchBackend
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
from visionmlp.models.baselines.dinov2 import TIMM_NAMES
from visionmlp.models.baselines.timm_models import published_config
from visionmlp.models.baselines.token_pooling import MEAN
from visionmlp.models.factory import pool_tokens_if_possible
from visionmlp.tasks import Task
from visionmlp.training.finetuning import head_of
from visionmlp.training.request import Request
from visionmlp.training.schedule import epochs_of
from visionmlp.training.student import TrainedTeacher
from visionmlp.version import __version__

Init = ModelFolder | StateDict | None


@dataclass(frozen=True)
class Start:
    """What a run's network is made from, and the input that it asks for."""

    name: str
    input: PreprocessingRequest
    first_guess: Preprocessing  # from a few images. The training split has the last word, once it is drawn.
    init: Init = None
    stored: ModelSpec | None = None  # of a run that has weights of its own, and no longer needs its first ones


@dataclass(frozen=True)
class Setup:
    """All that is needed to fit a network to a task."""

    data: TrainingData
    model: nn.Module
    spec: ModelSpec
    recipe: Recipe
    teacher: TrainedTeacher | None = None

    @property
    def card(self) -> ModelCard:
        """Before any calibration."""
        data, task = self.data, self.data.task
        images = {"train": len(data.train), "val": len(data.val), "test": len(data.test or ())}
        card = new_card(self.model, self.spec, self.recipe, data.preprocessing, images)
        of_task = {"classes": task.classes, "class_order": task.class_order, "calibration": task.uncalibrated()}
        training = card.training | {"sets": data.record.digests}
        if self.teacher:
            training |= {"answers_of": self.teacher.name, "reuse": self.teacher.reuse}
        return card.model_copy(update=of_task | {"training": training})

    @property
    def classifier(self) -> Classifier:
        return Classifier(card=self.card, backends=[TorchBackend(self.model)])


def resolve(
    request: Request, shapes: Sequence[ShapeHWC], begun: RunInfo | None = None, reads_as_released: bool = False
) -> Start:
    """Choose the model and its input for images of such `shapes`. A run that has `begun` keeps what it chose."""
    recipe, module = request.recipe, request.module
    init = stored = base = None
    if begun:
        stored, base = ModelSpec(begun.model.name, begun.model.arguments), begun.preprocessing

    if module is not None:
        name = CUSTOM + type(module).__name__
        for setting in ("init", "pretrained", "model_args"):
            if getattr(recipe, setting):
                raise UserError(f"{option(setting)} builds a model, and yours is built already. Leave it out.")
        if recipe.drop_path_of(name) and not begun:
            log.warning("The recipe's drop_path is not applied to your own module. Build the module with it.")
        size, channels = own_modules.stated_input(module)
        wanted = PreprocessingRequest.of(recipe, own_modules.SIZE_RANGE, base)
        wanted = replace(wanted, size=wanted.size or size, channels=wanted.channels or channels)
    elif (recipe.model or "").startswith(CUSTOM):
        raise UserError(f"This run trains your own module ({recipe.model}). Give it again as `model`, in Python.")
    else:
        if stored:
            name = stored.name
        elif recipe.fine_tune and not (recipe.init or recipe.pretrained):
            advice = f"add {option('init')} or {option('pretrained', True)}"
            raise UserError(f"Fine-tuning needs weights to start from: {advice}.")
        else:
            name, init, base = starting_point(recipe)
        wanted = PreprocessingRequest.of(recipe, size_range(name), base)
    wanted = replace(wanted, is_settled=begun is not None, reads_as_released=reads_as_released)
    return Start(name, wanted, choose_preprocessing(wanted, shapes), init, stored)


def starting_point(recipe: Recipe) -> tuple[str, Init, Preprocessing | None]:
    """The name of the model, what it starts from, and the preprocessing that its first weights expect."""
    if recipe.init and is_weights_file(recipe.init):
        if not recipe.model:
            raise UserError(
                f"{recipe.init} is a file of tensors. Name the network with {option('model')}, or, if it is a "
                f"checkpoint of a model's own authors, convert it with `{command('import')}`."
            )
        # The file does not say what input it expects. That of the model's published weights is the best guess.
        expected = Preprocessing(**pretrained_input(recipe.model))
        base = expected if published_config(TIMM_NAMES.get(recipe.model, recipe.model)).has_weights else None
        return recipe.model, StateDict.read(Path(recipe.init).expanduser()), base
    if recipe.init:
        init = read_model_folder(recipe.init)
        name = init.card.architecture
        if recipe.model not in (None, name, *tags_of(name)):
            problem = f"{option('init', recipe.init)} holds a {name}, but {option('model')} is {recipe.model}"
            raise UserError(f"{problem}. Leave that out.")
        return name, init, init.card.preprocessing
    name = recipe.model or DEFAULT_MODEL
    if recipe.pretrained and (tags := tags_of(name)):
        init = read_model_folder(tags[0])
        return tags[0], init, init.card.preprocessing
    if recipe.pretrained:
        return name, None, Preprocessing(**pretrained_input(name))
    return name, None, None


def build(request: Request, start: Start, data: TrainingData) -> Setup:
    recipe, module = request.recipe, request.module
    if module is not None:
        if not start.stored:
            stated = own_modules.stated_statistics(module, data.preprocessing.channels)
            data = data.normalised_by(replace(data.preprocessing, **stated))
        channels, size = data.preprocessing.channels, data.preprocessing.size
        for height, width in {size, recipe.largest_size(size)}:
            own_modules.check_outputs(module, (channels, height, width), len(data.task.classes))
        network = module
        spec = own_modules.spec_if_unchanged(module, (channels, *size)) or ModelSpec(start.name, {})
    elif start.stored:
        network, spec = create_model(start.stored.name, **start.stored.arguments), start.stored
    else:
        network = first_weights(start.name, start.init, recipe, data.preprocessing, data.task)
        spec = spec_of(network)
    if not start.stored:
        recipe = completed(recipe, start.name, data.preprocessing, len(data.train))
        recipe = recipe.model_copy(update=data.task.recipe_settings(recipe.select_by))
    return Setup(data, network, spec, recipe)


def first_weights(name: str, init: Init, recipe: Recipe, preprocessing: Preprocessing, task: Task | None) -> nn.Module:
    """A new network for the task, or without one a network with no classes."""
    classes = task.classes if task else ()
    arguments: dict[str, Any] = {
        "img_size": preprocessing.size,
        "in_chans": preprocessing.channels,
        "num_classes": len(classes),
    }
    reserved = recipe.model_args.keys() & {*arguments, "pretrained", "drop_path_rate"}
    if reserved:
        others = ", ".join(map(option, ("img_size", "channels", "pretrained")))
        raise UserError(
            f"{option('model_args')} cannot set {', '.join(sorted(reserved))}. "
            f"Use {others} or {option('drop_path')}; the classes come from the data."
        )
    arguments |= recipe.model_args
    rate = recipe.drop_path_of(name)
    if rate or (isinstance(init, ModelFolder) and spec_of(init.model).arguments.get("drop_path_rate")):
        arguments["drop_path_rate"] = rate
    keep_head = False
    if isinstance(init, ModelFolder):
        keep_head = task is not None and init.card.classes == classes and init.card.task.name == task.name
        network = adapt(init.model, keep_head=keep_head, **arguments)
    else:
        network = create_model(name, pretrained=recipe.pretrained, **arguments)
        if init:
            init.load_into(network, name)
    if recipe.is_probe and recipe.probe_features == "pooled":
        pool_tokens_if_possible(network)
    elif recipe.head_lr and classes and not (keep_head or recipe.is_probe):
        pool_tokens_if_possible(network, MEAN)
        for weight in head_of(network).parameters():  # A random head would send noise down the backbone.
            nn.init.zeros_(weight)
    if recipe.train_sizes and not takes_any_size(network):
        raise UserError(
            f"{option('train_sizes')} needs a model that takes any size, such as medmlp_nano, or a Caterpillar with "
            f"{option('model_args', {'dynamic_img_size': 'true'})}. {name} takes one size."
        )
    return network


def completed(recipe: Recipe, name: str, preprocessing: Preprocessing, training_images: int) -> Recipe:
    """With nothing left open, so that it repeats the run whatever the defaults become."""
    settings: dict[str, Any] = {
        "model": name,
        "img_size": preprocessing.size,
        "channels": preprocessing.channels,
        "resize": preprocessing.resize,
        "standardize": preprocessing.standardize,
        "drop_path": recipe.drop_path_of(name),
    }
    if not (recipe.time or recipe.is_probe):
        settings["epochs"] = epochs_of(recipe, training_images)
    if recipe.init and not is_name(recipe.init):
        settings["init"] = str(absolute(recipe.init))  # `evaluate` looks there for what the first weights have seen.
    return recipe.model_copy(update=settings)


def new_card(
    network: nn.Module, spec: ModelSpec, recipe: Recipe, preprocessing: Preprocessing, images: dict[str, int]
) -> ModelCard:
    """Of a network that is yet to be trained, and has no classes so far."""
    if recipe.init:
        started_from = "another model"
    elif (recipe.model or "").startswith(CUSTOM):
        started_from = "the user's own module"
    elif recipe.pretrained:
        started_from = "pretrained weights"
    else:
        started_from = "scratch"
    training = {
        "recipe": shareable_settings(recipe),
        "started_from": started_from,
        "images": images,
        "versions": {"visionmlp": __version__, "torch": str(torch.__version__), "timm": timm.__version__},
    }
    return ModelCard(
        architecture=spec.name,
        parameters=sum(weight.numel() for weight in network.parameters()),
        classes=(),
        preprocessing=preprocessing,
        test_flips=recipe.test_flips,
        training=training,
    ).described_by(recipe)
