"""Recipes as YAML: the packaged ones, users' own, and the one that a run saves."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import yaml

from visionmlp.artifacts import migrations
from visionmlp.config.options import Stored
from visionmlp.config.recipe import Recipe
from visionmlp.config.yaml_files import read_yaml
from visionmlp.core.errors import UserError, did_you_mean
from visionmlp.core.files import write_text
from visionmlp.core.naming import option
from visionmlp.core.shipped import SHIPPED
from visionmlp.core.terminal import log, say_once

AUTO, FINETUNE = "auto", "finetune"  # These two are completed from the images and the device.
DEFAULT_RECIPE = "fast"  # of a study's arm. That of `train` is AUTO.
_PACKAGED = Path(__file__).parents[1] / "config" / "recipes"
_EXCLUSIVE = (
    ("epochs", "time"),
    ("time", "epochs"),
    ("init", "model"),
    ("sensitivity", "specificity"),
    ("specificity", "sensitivity"),
)


class PackagedRecipe(Stored):
    """A packaged recipe's name with its settings: today's, or those that an older file or a study has kept."""

    name: str  # empty for the default recipe
    settings: dict[str, Any]
    choice: str = ""  # which recipe the settings were chosen from, and why

    @classmethod
    def of_today(cls, name: str) -> Self:
        recipe = load_recipe(_PACKAGED / f"{name or DEFAULT_RECIPE}.yaml")
        return cls(name=name, settings=recipe.model_dump(mode="json", exclude_defaults=True))

    @property
    def title(self) -> str:
        if self.name:
            return f"the recipe {self.name}"
        return "the default recipe"

    def is_todays(self) -> bool:
        if self.name and self.name not in packaged_recipes():
            return False
        return Recipe.parse(self.settings) == load_recipe(self.name or DEFAULT_RECIPE)


@dataclass(frozen=True)
class RecipeChain:
    """A recipe before it is resolved: the packaged one that it builds on, if any, and the files laid over that."""

    base: PackagedRecipe | None
    files: tuple[tuple[Path, dict[str, Any]], ...] = ()

    @property
    def is_open(self) -> bool:
        """Whether its base is yet to be chosen for the images."""
        return self.base is not None and self.base.name in (AUTO, FINETUNE) and not self.base.choice

    def resolve(self) -> Recipe:
        recipe = Recipe.parse(self.base.settings if self.base else {})
        for path, settings in self.files:
            recipe = override(recipe, settings, path)
        return recipe


def packaged_recipes() -> list[str]:
    return sorted(path.stem for path in _PACKAGED.glob("*.yaml"))


def recipe_summary(name: str) -> str:
    """A packaged recipe opens with two comments: its result, and then what it is for."""
    return (_PACKAGED / f"{name}.yaml").read_text("utf-8").splitlines()[1].removeprefix("# ")


def load_recipe(name: str | Path) -> Recipe:
    """A packaged recipe by its name, or a file."""
    return read_chain(str(name)).resolve()


def read_chain(name: Any, folder: Path = Path(), extending: tuple[Path, ...] = ()) -> RecipeChain:
    """`name` is a packaged recipe, a file in `folder`, or what a migration has put in the place of a name."""
    if isinstance(name, dict):
        return RecipeChain(PackagedRecipe.parse(name, "A recipe is a name or a file"))
    name, packaged = str(name), packaged_recipes()
    if not name or name in packaged:
        return RecipeChain(PackagedRecipe.of_today(name))
    path = folder / Path(name).expanduser()
    if path.is_file():
        return _read_file(path, extending)
    if name in migrations.SUCCESSORS:
        raise UserError(
            f"The recipe {name} is gone: write {migrations.SUCCESSORS[name]}. For the very settings that it had, give "
            f"a file with the lines `format_version: 1` and `extends: {name}`."
        )
    raise UserError(
        f"The recipe {name!r} is neither a file nor one of {', '.join(packaged)}.{did_you_mean(name, packaged)}"
    )


def _read_file(path: Path, extending: tuple[Path, ...]) -> RecipeChain:
    if path.resolve() in extending:
        raise UserError(f"{path} extends itself, directly or through other recipes.")
    settings = read_yaml(path)
    version = migrations.check_version("recipe", path, settings.pop("format_version", 1))
    parent = RecipeChain(None)
    if extends := settings.pop("extends", None):
        if version == 1:
            extends = migrations.recipe_name_from_version_1(extends)
        parent = read_chain(extends, path.parent, (*extending, path.resolve()))
    chain = RecipeChain(parent.base, (*parent.files, (path, settings)))
    if version == 1:
        recipe, model = chain.resolve(), None
        if recipe.model_args and not recipe.model and not recipe.init:
            model = settings["model"] = migrations.MODEL_OF_VERSION_1
        say_what_is_kept(path, [parent.base] if parent.base and not parent.files else [], model)
    return chain


def say_what_is_kept(path: Path | str, recipes: list[PackagedRecipe], model: str | None) -> None:
    """Tell where a file of version 1 means something else than it would today. `model` is its default, if in use."""
    kept, remedy = [], "add the line `format_version: 2`"
    for recipe in {recipe.name: recipe for recipe in recipes}.values():
        if not recipe.is_todays():
            kept.append(f"{recipe.title} as it was")
        if recipe.name in migrations.SUCCESSORS:
            remedy += f", and write {migrations.SUCCESSORS[recipe.name]} for {recipe.name}"
    if model:
        kept.append(f"the model {model}")
    if kept:
        say_once(log.info, f"{path} has format version 1, so it keeps {' and '.join(kept)}. For today's, {remedy}.")


def override(recipe: Recipe, settings: Mapping[str, Any], where: Path | None = None) -> Recipe:
    """`recipe` with `settings` laid over it."""
    values = recipe.model_dump()
    if settings.get("epochs") and settings.get("time"):
        if where:
            raise UserError(f"{where}: give epochs or time, not both.")
        raise UserError(f"Give {option('epochs')} or {option('time')}, not both.")
    # Of two settings that exclude each other, the one that is given now removes the other.
    for given, replaced in _EXCLUSIVE:
        if settings.get(given):
            values[replaced] = None
    # Weights in the package come with their tag, and go with it. They cost no download, so a name may ask for them.
    if (model := str(settings.get("model") or "")) and SHIPPED.keys() & {model, recipe.model}:
        values["pretrained"] = model in SHIPPED
    if settings.get("init"):
        values["pretrained"] = False
    if recipe.model in SHIPPED and not (settings.get("pretrained", values["pretrained"]) or settings.get("init")):
        values |= {"head_lr": None, "layer_decay": 1.0, "frozen_fraction": 0.0}  # There is no knowledge to protect.
    values["guarded"] = [name for name in recipe.guarded if name not in settings]
    values.update(settings)
    if isinstance(values["model_args"], dict):
        values["model_args"] = recipe.model_args | values["model_args"]
    return Recipe.parse(values, where)


def write_recipe(path: Path, recipe: Recipe) -> None:
    values = recipe.model_dump(mode="json")
    for name in ("time", "checkpoint_every"):
        if values[name]:
            values[name] = f"{values[name]:f}".rstrip("0").rstrip(".") + "s"
    content = {"format_version": migrations.NEWEST["recipe"], **values}
    write_text(path, yaml.safe_dump(content, sort_keys=False, default_flow_style=None, allow_unicode=True))
