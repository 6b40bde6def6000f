"""What the user asks of a run, and whether that still is the run that a folder holds."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from visionmlp.artifacts.recipe_file import DEFAULT_RECIPE, load_recipe, override
from visionmlp.config.data import DataOptions, SplitOptions
from visionmlp.config.options import Options
from visionmlp.config.recipe import MachineSettings, Recipe
from visionmlp.core.errors import UserError, did_you_mean

DEFAULT_DATA = "digits"


@dataclass(frozen=True)
class Request:
    data: str
    data_options: DataOptions
    split_options: SplitOptions
    recipe: Recipe


def new_request(data: str | None, recipe: str | Path | None, settings: dict[str, Any]) -> Request:
    _refuse_unknown(settings)
    rest = dict(settings)
    data_options, split_options = DataOptions.take(rest), SplitOptions.take(rest)
    chosen = override(load_recipe(recipe or DEFAULT_RECIPE), rest)
    if chosen.fine_tune and not (chosen.init or chosen.pretrained):
        raise UserError("Fine-tuning needs weights to start from: add --init MODEL or --pretrained.")
    return Request(data or DEFAULT_DATA, data_options, split_options, chosen)


def resumed_request(
    manifest: dict[str, Any], where: Path, data: str | None, recipe: str | Path | None, settings: dict[str, Any]
) -> Request:
    """The stored request. Whatever is given again must agree with it, but for what only suits the machine."""
    _refuse_unknown(settings)
    data_options = DataOptions.parse(manifest["data_options"], where)
    split_options = SplitOptions.parse(manifest["split_options"], where)
    requested, resolved = (Recipe.parse(manifest[key], where) for key in ("requested_recipe", "recipe"))

    rest = data_options.model_dump() | split_options.model_dump() | settings
    data_options_now, split_options_now = DataOptions.take(rest), SplitOptions.take(rest)
    recipe_now = override(load_recipe(recipe) if recipe else requested, rest)
    if recipe_now.init and not recipe_now.model:  # Those weights say which model it is.
        recipe_now = recipe_now.model_copy(update={"model": resolved.model})
    # The data options are not compared: the images may have moved, and what they yield is compared file by file.
    changes = [*_changes(recipe_now, requested, resolved), *_changes(split_options_now, split_options, split_options)]
    if changes:
        raise UserError(
            f"Cannot resume {where.parent} with other settings: {'; '.join(changes)}. "
            f"`visionmlp train --out {where.parent} --resume` continues it as it was; a new --out starts afresh."
        )
    machine = {
        name: getattr(recipe_now, name)
        for name, field in MachineSettings.model_fields.items()
        if name in rest or (recipe and getattr(recipe_now, name) != field.default)
    }
    return Request(data or manifest["data"], data_options_now, split_options, resolved.model_copy(update=machine))


def _changes(now: Options, requested: Options, resolved: Options) -> list[str]:
    return [
        f"{name} was {getattr(resolved, name)!r} and is now {value!r}"
        for name, value in now
        if name not in MachineSettings.model_fields and value not in (getattr(requested, name), getattr(resolved, name))
    ]


def _refuse_unknown(settings: dict[str, Any]) -> None:
    known = [*Recipe.model_fields, *DataOptions.model_fields, *SplitOptions.model_fields]
    for name in settings:
        if name not in known:
            raise UserError(f"Unknown setting {name!r}.{did_you_mean(name, known)}")
