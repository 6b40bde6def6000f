"""What the user asks of a run, and whether that still is the run that a folder holds."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from torch import nn

from visionmlp.artifacts.model_card import CUSTOM
from visionmlp.artifacts.recipe_file import AUTO, PackagedRecipe, load_recipe, override, packaged_recipes, read_chain
from visionmlp.artifacts.run_folder import RunInfo, StoredTeaching
from visionmlp.config.data import DataOptions, FoldOptions, SplitOptions
from visionmlp.config.options import Options
from visionmlp.config.recipe import MachineSettings, Recipe
from visionmlp.core.distributed import ALONE, Distributed
from visionmlp.core.errors import UserError
from visionmlp.core.naming import command, option
from visionmlp.core.terminal import log
from visionmlp.data import Source, find_source
from visionmlp.data.audit.auditing import training_shapes
from visionmlp.data.for_training import ScanCache
from visionmlp.data.manifest import classes_of
from visionmlp.data.sources.source import is_in_memory
from visionmlp.data.splits.record import SplitRecord
from visionmlp.data.splits.rereading import as_the_run_read
from visionmlp.models.own_modules import as_module
from visionmlp.tasks import task_for
from visionmlp.tasks.cells import SEPARATOR
from visionmlp.training.auto import with_choice

DEFAULT_DATA = "digits"
# A run that began in bf16 may go on where there is none.
_OF_THE_MACHINE = (*MachineSettings.model_fields, "precision")


@dataclass(frozen=True)
class Request:
    source: Source
    splitting: SplitOptions
    recipe: Recipe
    module: nn.Module | None = None  # the user's own
    cache: ScanCache | None = None
    folds: int | None = None
    recipe_name: str | None = None
    teaching: StoredTeaching | None = None
    teachers_split: SplitRecord | None = None  # which a new student takes
    choice: str = ""  # what `auto` has chosen for a new run, and why


def asked_device(recipe: str | Path | None, settings: dict[str, Any]) -> str:
    """Several processes meet on it, before they can share what a run's folder holds."""
    of_recipe = {}
    if recipe and _is_file(recipe):
        of_recipe["device"] = load_recipe(recipe).device
    return MachineSettings.take(of_recipe | settings).device


def new_request(
    data: Any, recipe: str | Path | None, settings: dict[str, Any], distributed: Distributed = ALONE
) -> Request:
    """Several `distributed` call this inside `failing_together`."""
    settings, module = _take_module(settings)
    reading, splitting = DataOptions.take(settings), SplitOptions.take(settings)
    folds = FoldOptions.take(settings).folds
    if folds and module is not None:
        raise UserError(f"{option('folds')} builds a network for each fold, so it needs a model's name, not a module.")
    name, choice = str(recipe or AUTO), ""
    chain = read_chain(name)
    chosen = override(chain.resolve(), settings)
    source = find_source(DEFAULT_DATA if data is None else data, reading)
    if chain.is_open:
        chain = with_choice(chain, settings, len(source.manifest.samples), training_shapes(source, splitting))
        chain = distributed.exchange("recipe", chain)[0]  # Another machine may have chosen otherwise.
        chosen = override(chain.resolve(), settings)
        if chain.base and chain.base.name == AUTO:
            choice = chain.base.choice
    return Request(source, splitting, chosen, module, folds=folds, recipe_name=name, choice=choice)


def resumed_request(
    info: RunInfo, run: Path, data: Any, recipe: str | Path | None, settings: dict[str, Any]
) -> Request:
    """The stored request. Whatever is given again must agree with it, but for what only suits the machine."""
    if data is None and is_in_memory(info.data):
        raise UserError(f"{run} was trained on a {info.data} in Python. To resume it, give that again as `data`.")
    begun_in = FoldOptions(folds=info.folds.count if info.folds else None)
    stored = info.data_options.model_dump() | info.split_options.model_dump() | begun_in.model_dump()
    settings, module = _take_module(stored | settings)
    reading, splitting, folds = DataOptions.take(settings), SplitOptions.take(settings), FoldOptions.take(settings)

    if recipe and _stands_for_stored_settings(recipe, info):
        recipe = None
    base = info.requested_recipe
    if recipe:
        chain = read_chain(str(recipe))
        # What a file leaves to `auto` or `finetune` stays as it was chosen.
        if chain.is_open and chain.files:
            chain = replace(chain, base=PackagedRecipe(name=AUTO, settings=base.model_dump()))
        base = chain.resolve()
    asked = override(base, settings)
    if asked.init and not asked.model:  # Those weights say which model it is.
        asked = asked.model_copy(update={"model": info.recipe.model})
    # The data options are not compared: the images may have moved, and what they yield is compared file by file.
    changes = changed_settings(asked, info.requested_recipe, info.recipe)
    changes += changed_settings(splitting, info.split_options) + changed_settings(folds, begun_in)
    source = find_source(info.data if data is None else data, reading)
    if source.options.class_order != info.data_options.class_order:  # The network's outputs are in that order.
        changes.append(f"class_order was {info.data_options.class_order!r} and is now {source.options.class_order!r}")
    refuse_changed_settings(changes, info, run)

    machine = {}
    for name in _OF_THE_MACHINE:
        if name in settings or (recipe and getattr(asked, name) != Recipe.model_fields[name].default):
            machine[name] = getattr(asked, name)
    resolved = info.recipe.model_copy(update=machine)
    return Request(source, info.split_options, resolved, module, folds=folds.folds)


def changed_settings(now: Options, *stored: Options) -> list[str]:
    """The settings whose value is that of none of the `stored`, such as the recipe as asked for and as resolved."""
    changes = []
    for name, value in now:
        earlier = [getattr(one, name) for one in stored]
        if name not in _OF_THE_MACHINE and value not in earlier:
            changes.append(f"{name} was {earlier[-1]!r} and is now {value!r}")
    return changes


def refuse_changed_settings(changes: list[str], info: RunInfo, run: Path) -> None:
    if changes:
        again = command("pretrain" if info.pretraining else "train", out=run, resume=True)
        raise UserError(
            f"Cannot resume {run} with other settings: {'; '.join(changes)}. "
            f"`{again}` continues it as it was; a new {option('out')} starts afresh."
        )


def _is_file(recipe: str | Path) -> bool:
    return str(recipe) not in packaged_recipes() and Path(recipe).expanduser().is_file()


def _stands_for_stored_settings(recipe: str | Path, info: RunInfo) -> bool:
    """The name of a packaged recipe may have come to mean other settings, or none, since the run began with it."""
    if _is_file(recipe):
        return False
    if info.recipe_name is None:  # Earlier releases did not store it.
        log.info(f"This run goes on with the settings that it stored, whatever {option('recipe', recipe)} means today.")
        return True
    return str(recipe) in (info.recipe_name, AUTO)


def as_begun(source: Source, info: RunInfo, split: SplitRecord) -> Source:
    """The source as a stopped run has read it. A new run might take more from it, or ask."""
    labels = [row.label for row in split.rows]
    outputs = info.model.arguments.get("num_classes")
    if outputs is None and info.earlier_runs is None:  # The user's own module, which had one for each label present.
        names = set(SEPARATOR.join(labels).split(SEPARATOR))
        outputs = sum(name[:1] not in ("", "?") for name in names)
    source = as_the_run_read(source.for_run(labels, outputs), split)
    if "class_order" in info.data_options.model_fields_set:  # The first release did not have that setting.
        return source
    kept: dict[str, Any] = dict(source.manifest.as_released)
    if info.recipe.select_by == "kappa":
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
