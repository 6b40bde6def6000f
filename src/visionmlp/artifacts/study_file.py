"""A study's files: its plan in YAML, packaged or the user's own, and study.json, which says what each run is to be."""

import os
import string
from collections.abc import Collection, Mapping
from itertools import permutations
from pathlib import Path
from typing import Any, Self, TypeVar

from visionmlp.artifacts import migrations
from visionmlp.artifacts.locating import is_name
from visionmlp.artifacts.recipe_file import PackagedRecipe, packaged_recipes
from visionmlp.config.data import DataOptions
from visionmlp.config.options import Stored
from visionmlp.config.recipe import Recipe
from visionmlp.config.study import MEANS, Arm, DataSet, Plan
from visionmlp.config.yaml_files import read_yaml
from visionmlp.core.errors import UserError, did_you_mean
from visionmlp.core.files import absolute, write_json

_PACKAGED = Path(__file__).parents[1] / "config" / "plans"
# All arms meet the same images in the same splits, so only a data set says how it is read and split.
_ARM_SETTINGS = {"recipe", "train_share", *Recipe.model_fields} - {"seed"}
_DATA_SETTINGS = {*_ARM_SETTINGS, *DataOptions.model_fields, "holdout_site", "allow_shared_patients"}
_DATA_SETTINGS |= {"split_seed", "validation"}

Entry = TypeVar("Entry", Arm, DataSet)


def packaged_plans() -> list[str]:
    names = (path.stem for path in _PACKAGED.glob("*.yaml"))
    return sorted(names, key=lambda name: (name.rstrip(string.digits), len(name), name))


def plan_title(name: str) -> str:
    return str(read_yaml(_PACKAGED / f"{name}.yaml")["title"])


def load_plan(name: str) -> Plan:
    packaged = packaged_plans()
    path = _PACKAGED / f"{name}.yaml" if name in packaged else Path(name).expanduser()
    if not path.is_file():
        raise UserError(
            f"The plan {name!r} is neither a file nor one of {', '.join(packaged)}.{did_you_mean(name, packaged)}"
        )
    values = read_yaml(path)
    if migrations.check_version("plan", path, values.pop("format_version", 1)) == 1:
        values = migrations.plan_from_version_1(values)
    settings = _checked(values.get("settings"), _DATA_SETTINGS, (), f"{path}, settings")
    data = {key: _data_set(entry, path, key) for key, entry in _entries(values, "data", path).items()}
    entries = _entries(values, "arms", path)
    arms = {key: _entry(Arm, entry, _ARM_SETTINGS, path, f"arm {key}") for key, entry in entries.items()}
    parts = {"file": name, "settings": anchored(settings, path.parent), "data": data, "arms": arms}
    plan = Plan.parse({"title": path.stem} | values | parts, path)
    titles = set()
    for key, arm in plan.arms.items():
        title = arm.title or key
        if title in titles:
            raise UserError(f"{path}: two arms have the title {title!r}, so the table could not tell them apart.")
        titles.add(title)
        _check_references(plan, key, f"{path}, arm {key}")
    for key, data_set in plan.data.items():
        for other in data_set.tested_on or ():
            check_name(other, plan.data, "data set", f"{path}, data set {key}")
    return plan


def located(source: str, folder: Path) -> str:
    """A built-in name, or an absolute path."""
    from visionmlp.data.sources.builtin import builtin_named
    from visionmlp.data.sources.source import is_in_memory

    if is_in_memory(source):
        return source
    return builtin_named(source) or str(absolute(source.replace("\\", "/"), folder))


def anchored(settings: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """`settings`, with their paths taken from `folder`."""
    settings = dict(settings)
    for name in ("recipe", "init", "images"):
        value = settings.get(name)
        if not value or not isinstance(value, str | os.PathLike) or is_name(Path(value)):
            continue
        if name != "recipe" or value not in (*packaged_recipes(), *migrations.SUCCESSORS):
            settings[name] = str((folder / Path(value).expanduser()).resolve())
    return settings


def check_name(name: str, known: Collection[str], what: str, where: str) -> None:
    if name not in known:
        raise UserError(f"{where}: there is no {what} {name!r}.{did_you_mean(name, known)} Known: {', '.join(known)}.")


def _entries(values: Mapping[str, Any], key: str, path: Path) -> dict[str, Any]:
    entries = values.get(key)
    if key == "data" and isinstance(entries, str):
        entries = {Path(entries).stem: entries}
    if not entries or not isinstance(entries, dict) or not all(isinstance(name, str) and name for name in entries):
        raise UserError(f"{path} needs `{key}:`, and indented below it a line `name: ...` for each.")
    return entries


def _checked(values: Any, settings: Collection[str], fields: Collection[str], where: str) -> dict[str, Any]:
    if not isinstance(values, dict | None):
        raise UserError(f"{where} must hold lines of the form `name: value`.")
    for name in values or ():
        if name in settings or name in fields:
            continue
        hint = did_you_mean(str(name), [*settings, *fields])
        if name == "seed":
            hint = " It belongs in `seeds`."
        elif name in _DATA_SETTINGS:
            hint = " It belongs to a data set."
        raise UserError(f"{where}: {name!r} is not a setting here.{hint}")
    if not isinstance((values or {}).get("model_args", {}), dict):
        raise UserError(f"{where}: write model_args as {{name: value, ...}}.")
    return values or {}


def _entry(kind: type[Entry], entry: Any, allowed: Collection[str], path: Path, what: str) -> Entry:
    """An entry's own fields stand among its training settings."""
    fields = kind.model_fields.keys() - {"settings"}
    settings = dict(_checked(entry, allowed, fields, f"{path}, {what}"))
    own = {name: settings.pop(name) for name in fields & settings.keys()}
    return kind.parse(own | {"settings": anchored(settings, path.parent)}, f"{path}, {what}")


def _data_set(entry: Any, path: Path, name: str) -> DataSet:
    if name in MEANS:
        raise UserError(f"{path}: the table uses the name {name!r} itself. Give that data set another.")
    values = {"source": entry} if isinstance(entry, str) else entry
    if isinstance(values, dict) and isinstance(values.get("expect"), str):
        known = read_yaml(_PACKAGED.with_name("expected_data.yaml"))
        check_name(values["expect"], known, "expected data set", f"{path}, data set {name}")
        values = values | {"expect": known[values["expect"]]}
    data = _entry(DataSet, values, _DATA_SETTINGS, path, f"data set {name}")
    source = located(data.source, path.parent) if data.source else None
    return data.model_copy(update={"source": source})


def _check_references(plan: Plan, name: str, where: str) -> None:
    arm = plan.arms[name]
    if not plan.data_of(name):
        raise UserError(f"{where} has no data to train on: no data set has the role train.")
    for data in arm.data:
        check_name(data, plan.with_role("train") + plan.with_role("pretraining"), "training data set", where)
    blocks = [*plan.data, *MEANS, *map(" to ".join, permutations(plan.data, 2))]
    for block in arm.paper:
        check_name(block, blocks, "test set", f"{where}, paper")
    clash = arm.settings.keys() & {"init", "pretrained", "model", "model_args"}
    if arm.init_from and clash:
        raise UserError(f"{where}: init_from brings its own model, so leave out {', '.join(sorted(clash))}.")
    for member in arm.ensemble_of:
        check_name(member, [one for one in plan.arms if not plan.arms[one].ensemble_of], "arm to join named", where)
        if not set(plan.data_of(name)) <= set(plan.data_of(member)):
            raise UserError(f"{where}: {member} is not trained on all of this arm's data sets.")
    if arm.ensemble_of and (arm.settings or arm.init_from or len(set(arm.ensemble_of)) < 2):
        raise UserError(f"{where}: ensemble_of names two arms or more. It trains nothing, so it takes no settings.")
    chain = [name]
    while parent := plan.arms[chain[-1]].init_from:
        check_name(parent, plan.arms, "arm", where)
        if plan.arms[parent].ensemble_of:
            raise UserError(f"{where}: init_from needs one network, and {parent} is an ensemble.")
        if parent in chain:
            raise UserError(f"{where}: init_from goes in a circle: {', '.join([*chain, parent])}.")
        chain.append(parent)


class RunIdentity(Stored):
    """All that decides a run's scores. A default is left out, so that a later release may add settings."""

    settings: dict[str, Any]
    tests: dict[str, Any]
    # What its recipe builds on, as that was when the study began. Version 1 did not record it.
    base: PackagedRecipe | None = None


class StudyInfo(Stored):
    title: str
    caveat: str = ""
    default_model: str  # as it was when the study began
    seeds_draw_splits: bool = True  # likewise. They did so in every study that has not recorded it.
    runs: dict[str, RunIdentity]

    @classmethod
    def read(cls, path: Path) -> Self:
        content = migrations.read_versioned("study", path)
        if content["format_version"] > 1:
            return cls.parse(content, f"{path} is damaged")
        info = cls.parse(content | {"default_model": migrations.MODEL_OF_VERSION_1}, f"{path} is damaged")
        for run in info.runs.values():
            run.settings.update(migrations.run_settings_from_version_1(run.settings))
        return info

    def write(self, path: Path) -> None:
        write_json(path, {"format_version": migrations.NEWEST["study"]} | self.model_dump(), private=True)
