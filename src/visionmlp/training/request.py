"""What the user asks of a run, and whether that still is the run that a folder holds."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from torch import nn

from visionmlp.artifacts.model_card import CUSTOM
from visionmlp.artifacts.recipe_file import DEFAULT_RECIPE, load_recipe, override
from visionmlp.artifacts.run_folder import RunInfo
from visionmlp.config.data import DataOptions, FoldOptions, SplitOptions
from visionmlp.config.options import Options
from visionmlp.config.recipe import MachineSettings, Recipe
from visionmlp.config.recipe_changes import without_additions
from visionmlp.core.errors import UserError
from visionmlp.core.naming import command, option
from visionmlp.core.terminal import log
from visionmlp.data import Source, find_source
from visionmlp.data.for_training import ScanCache
from visionmlp.data.labels import classes_of
from visionmlp.data.sources.source import is_in_memory
from visionmlp.models.own_modules import as_module
from visionmlp.tasks import task_for

DEFAULT_DATA = "digits"

Callback = Callable[[dict[str, float]], object]


@dataclass(frozen=True)
class Request:
    source: Source
    splitting: SplitOptions
    recipe: Recipe
    module: nn.Module | None = None  # the user's own
    callback: Callback | None = None
    cache: ScanCache | None = None
    folds: int | None = None
    has_default_recipe: bool = False


def new_request(data: Any, recipe: str | Path | None, settings: dict[str, Any]) -> Request:
    settings, module = _take_module(settings)
    reading, splitting = DataOptions.take(settings), SplitOptions.take(settings)
    folds = FoldOptions.take(settings).folds
    if folds and module is not None:
        raise UserError(f"{option('folds')} builds a network for each fold, so it needs a model's name, not a module.")
    chosen = override(load_recipe(recipe or DEFAULT_RECIPE), settings)
    source = find_source(DEFAULT_DATA if data is None else data, reading)
    return Request(source, splitting, chosen, module, folds=folds, has_default_recipe=recipe is None)


def resumed_request(
    info: RunInfo, run: Path, data: Any, recipe: str | Path | None, settings: dict[str, Any]
) -> Request:
    """The stored request. Whatever is given again must agree with it, but for what only suits the machine."""
    if data is None and is_in_memory(info.data):
        raise UserError(f"{run} was trained on a {info.data} in Python. To resume it, give that again as `data`.")
    settings, module = _take_module(info.data_options.model_dump() | info.split_options.model_dump() | settings)
    reading, splitting = DataOptions.take(settings), SplitOptions.take(settings)
    begun_in = FoldOptions(folds=info.folds.count if info.folds else None)
    settings = begun_in.model_dump() | settings
    folds = FoldOptions.take(settings)
    asked = _asked_again(info, recipe, settings)
    # The data options are not compared: the images may have moved, and what they yield is compared file by file.
    changes = _changes(asked, info.requested_recipe, info.recipe)
    changes += _changes(splitting, info.split_options, info.split_options)
    changes += _changes(folds, begun_in, begun_in)
    source = find_source(info.data if data is None else data, reading)
    if source.options.class_order != info.data_options.class_order:  # The network's outputs are in that order.
        changes.append(f"class_order was {info.data_options.class_order!r} and is now {source.options.class_order!r}")
    if changes:
        raise UserError(
            f"Cannot resume {run} with other settings: {'; '.join(changes)}. "
            f"`{command('train', out=run, resume=True)}` continues it as it was; a new {option('out')} starts afresh."
        )
    machine = {}
    for name, field in MachineSettings.model_fields.items():
        if name in settings or (recipe and getattr(asked, name) != field.default):
            machine[name] = getattr(asked, name)
    if "class_order" not in info.data_options.model_fields_set:  # The first release did not have that setting.
        source = _as_released(source, info.recipe)
    resolved = info.recipe.model_copy(update=machine)
    return Request(replace(source, for_new_run=False), info.split_options, resolved, module, folds=folds.folds)


def _asked_again(info: RunInfo, name: str | Path | None, settings: dict[str, Any]) -> Recipe:
    """A packaged recipe's name stands for the version of it that is nearest to the run."""
    begun_with = info.requested_recipe.model_dump(exclude_defaults=True)
    versions = []
    for earlier in (False, True):
        recipe = without_additions(load_recipe(name, earlier), begun_with) if name else info.requested_recipe
        asked = override(recipe, settings)
        if asked.init and not asked.model:  # Those weights say which model it is.
            asked = asked.model_copy(update={"model": info.recipe.model})
        versions.append(asked)
    return min(versions, key=lambda asked: len(_changes(asked, info.requested_recipe, info.recipe)))


def _as_released(source: Source, recipe: Recipe) -> Source:
    """The source as a run of the first release has read it. A new run would take more from it, or ask."""
    kept: dict[str, Any] = dict(source.manifest.as_released)
    if recipe.select_by == "kappa":
        classes = classes_of(source.manifest, source.manifest.samples)
        try:
            task_for(classes, graded=True)
        except UserError:
            kept["class_order"] = classes
    if kept:
        settings = " ".join(option(name, value) for name, value in kept.items())
        log.warning(f"This run goes on as it began, with {settings}. Check that with `{command('check')}`.")
    options, given = source.options.model_copy(update=kept), source.given_options.model_copy(update=kept)
    return replace(source, options=options, given_options=given)


def _take_module(settings: dict[str, Any]) -> tuple[dict[str, Any], nn.Module | None]:
    """A copy of the settings in which a name stands for the user's own module, and that module."""
    if isinstance(settings.get("model"), str | None):
        return dict(settings), None
    module = as_module(settings["model"])
    # A recipe's `pretrained` is about the recipe's own model.
    return {"pretrained": False} | settings | {"model": CUSTOM + type(module).__name__}, module


def _changes(now: Options, requested: Options, resolved: Options) -> list[str]:
    changes = []
    for name, value in now:
        if name not in MachineSettings.model_fields and value not in (
            getattr(requested, name),
            getattr(resolved, name),
        ):
            changes.append(f"{name} was {getattr(resolved, name)!r} and is now {value!r}")
    return changes
