"""Recipes as YAML: the packaged ones, users' own, and the one that a run saves."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from visionmlp.artifacts.versions import NEWEST, check_version
from visionmlp.config.recipe import Recipe
from visionmlp.config.recipe_changes import EARLIER_VERSIONS
from visionmlp.config.yaml_files import read_yaml
from visionmlp.core.errors import UserError, did_you_mean
from visionmlp.core.files import write_text
from visionmlp.core.naming import option

DEFAULT_RECIPE = "fast-v2"
# The first release's default. A plan that names no recipe keeps it, so that its study can go on.
FIRST_DEFAULT_RECIPE = "fast"
_PACKAGED = Path(__file__).parents[1] / "config" / "recipes"
_EXCLUSIVE = (
    ("epochs", "time"),
    ("time", "epochs"),
    ("init", "model"),
    ("sensitivity", "specificity"),
    ("specificity", "sensitivity"),
)
_TIMES = ("time", "checkpoint_every")


def packaged_recipes() -> list[str]:
    return sorted(path.stem for path in _PACKAGED.glob("*.yaml"))


def recipe_summary(name: str) -> str:
    """A packaged recipe opens with two comments: its result, and then what it is for."""
    return (_PACKAGED / f"{name}.yaml").read_text("utf-8").splitlines()[1].removeprefix("# ")


def load_recipe(name: str | Path, earlier: bool = False) -> Recipe:
    """With `earlier`, a packaged recipe that has been replaced is read in its first version, also by `extends`."""
    return _load(_locate(str(name), Path(), earlier), (), earlier)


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
    if settings.get("init"):
        values["pretrained"] = False
    values.update(settings)
    if isinstance(values["model_args"], dict):
        values["model_args"] = recipe.model_args | values["model_args"]
    return Recipe.parse(values, where)


def write_recipe(path: Path, recipe: Recipe) -> None:
    values = recipe.model_dump(mode="json")
    for name in _TIMES:
        if values[name]:
            values[name] = f"{values[name]:f}".rstrip("0").rstrip(".") + "s"
    content = {"format_version": NEWEST["recipe"], **values}
    write_text(path, yaml.safe_dump(content, sort_keys=False, default_flow_style=None, allow_unicode=True))


def _locate(name: str, folder: Path, earlier: bool) -> Path:
    if earlier:
        name = EARLIER_VERSIONS.get(name, name)
    if name in (packaged := packaged_recipes()):
        return _PACKAGED / f"{name}.yaml"
    if (path := folder / Path(name).expanduser()).is_file():
        return path
    raise UserError(
        f"The recipe {name!r} is neither a file nor one of {', '.join(packaged)}.{did_you_mean(name, packaged)}"
    )


def _load(path: Path, extending: tuple[Path, ...], earlier: bool) -> Recipe:
    if path.resolve() in extending:
        raise UserError(f"{path} extends itself, directly or through other recipes.")
    values = read_yaml(path)
    check_version("recipe", path, values.pop("format_version", 1))
    parent = values.pop("extends", None)
    base = Recipe()
    if parent:
        base = _load(_locate(str(parent), path.parent, earlier), (*extending, path.resolve()), earlier)
    return override(base, values, path)
