"""From a plan to its runs, each with nothing left open."""

import re
import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from visionmlp.artifacts.recipe_file import FIRST_DEFAULT_RECIPE, load_recipe, override
from visionmlp.artifacts.study_file import RunIdentity
from visionmlp.config.data import DataOptions, SplitOptions
from visionmlp.config.recipe import FIRST_DEFAULT_MODEL, MachineSettings, Recipe
from visionmlp.core.errors import UserError
from visionmlp.core.task_names import CLASSIFICATION
from visionmlp.studies.adjusting import Study
from visionmlp.studies.data_statistics import DataStatistics

_LONGEST_SLUG = 40

RecipeReader = Callable[[str], Recipe]


@dataclass(frozen=True)
class TestSet:
    name: str
    source: str
    reading: DataOptions
    content: str | None

    def identity(self) -> dict[str, Any]:
        """A user's data may move, as to another machine's scratch disk, but not change."""
        reading = self.reading.model_dump(mode="json", exclude_defaults=True, exclude={"cache_gb", "images"})
        if reading.get("task") == CLASSIFICATION:  # Saying so changes nothing for a study that began with classes.
            del reading["task"]
        return ({"content": self.content} if self.content else {"source": self.source}) | reading


@dataclass(frozen=True)
class Run:
    arm: str
    data: str
    recipe: Recipe
    splitting: SplitOptions
    tests: tuple[TestSet, ...]  # its own source comes first
    parent: "Run | None" = None
    members: "tuple[Run, ...]" = ()  # If it has any, it is their ensemble, and its recipe is the first one's.

    @property
    def name(self) -> str:
        """Its folder, below the study's `runs`."""
        fold, site = self.splitting.fold, self.splitting.holdout_site
        held_out = ""
        if fold:
            held_out = f".fold{fold[0]}"
        elif site:
            held_out = f".{slug(site)}"
        return f"{slug(self.arm)}/{slug(self.data)}{held_out}.seed{self.recipe.seed}"

    @property
    def ancestry(self) -> list["Run"]:
        """From the run that starts afresh to this one."""
        return [*self.parent.ancestry, self] if self.parent else [self]

    @property
    def recipe_with_model(self) -> Recipe:
        """Arms that name no model all get the same one, whether or not they have `model_args`."""
        if self.recipe.model or self.recipe.init or self.parent:
            return self.recipe
        return self.recipe.model_copy(update={"model": FIRST_DEFAULT_MODEL})

    def identity(self) -> RunIdentity:
        tests = {f"data set {test.name}": test.identity() for test in self.tests}
        recipe = self.recipe.model_dump(mode="json", exclude_defaults=True, exclude=set(MachineSettings.model_fields))
        settings = recipe | self.splitting.model_dump(mode="json", exclude_defaults=True)
        if self.parent:
            settings["init_from"] = self.parent.name
        if self.members:
            settings = {member.name: member.identity().settings for member in self.members}
        return RunIdentity(settings=settings, tests=tests)


def slug(name: str) -> str:
    """A file name for any text. Two names never share one, even where the file system ignores case."""
    plain = re.sub(r"[^a-z0-9_]+", "-", name.lower()).strip("-")[:_LONGEST_SLUG]
    return plain if plain == name else f"{plain}~{zlib.crc32(name.encode('utf-8', 'backslashreplace')):08x}"


def list_runs(
    study: Study, statistics: Mapping[str, DataStatistics], read_recipe: RecipeReader = load_recipe
) -> list[Run]:
    """In the order of their running: parents first, then by data set and seed, so that early tables have all arms."""
    by_arm: dict[str, list[Run]] = {}

    def runs_of(arm: str) -> list[Run]:
        if members := study.plan.arms[arm].ensemble_of:
            return _ensembles(arm, study.plan.data_of(arm), list(map(runs_of, members)))
        if arm not in by_arm:
            runs: list[Run] = []
            for data in study.plan.data_of(arm):
                runs += _runs_on(study, arm, data, statistics, read_recipe)
            parent = study.plan.arms[arm].init_from
            by_arm[arm] = [_with_parent(run, runs_of(parent)) for run in runs] if parent else runs
        return by_arm[arm]

    data, seeds = list(study.plan.data), study.plan.seeds
    runs = [run for arm in study.plan.arms for run in runs_of(arm)]

    def place(run: Run) -> tuple[int, ...]:
        generation = max(len(one.ancestry) for one in (run, *run.members))
        return generation, data.index(run.data), seeds.index(run.recipe.seed), len(run.members)

    return sorted(runs, key=place)


def _ensembles(arm: str, data: list[str], by_member: list[list[Run]]) -> list[Run]:
    """Every arm lists its runs on a data set in the same order, so those in one place hold out the same images."""
    runs = []
    for name in data:
        on_data = [[run for run in own if run.data == name] for own in by_member]
        for members in zip(*on_data, strict=True):
            runs.append(replace(members[0], arm=arm, parent=None, members=members))
    return runs


def _runs_on(
    study: Study, arm: str, name: str, statistics: Mapping[str, DataStatistics], read_recipe: RecipeReader
) -> Iterator[Run]:
    plan, data, where = study.plan, study.plan.data[name], f"The arm {arm} on {name}"
    settings = layered(study, arm, name)
    shared = {key: settings.pop(key) for key in SplitOptions.model_fields if key in settings} | {"test_on_val": True}
    try:
        recipe = read_recipe(settings.pop("recipe", None) or FIRST_DEFAULT_RECIPE)
        recipe = override(recipe, settings)
    except UserError as error:
        raise UserError(f"{where}: {error}") from None
    others = [*(plan.with_role("train") if plan.test_on_others else ()), *plan.with_role("external")]
    if data.tested_on is not None:
        others = list(data.tested_on)
    tested = dict.fromkeys([name, *(others if data.role == "train" and study.split == "test" else ())])
    tests = tuple(
        TestSet(test, plan.data[test].source or "", study.reading_of(test), statistics[test].content) for test in tested
    )
    rounds: list[dict[str, Any]] = [{"holdout_site": site} for site in statistics[name].sites]
    folds = statistics[name].folds
    rounds += [{"fold": (fold + 1, folds)} for fold in range(folds or 0)]
    if plan.choose:
        shared |= {"spares_test": True, "spared_site": study.held_out_site(name), "holdout_site": None}
    for seed in plan.seeds:
        for held_out in rounds or [{}]:
            splitting = SplitOptions.parse(shared | held_out, where)
            yield Run(arm, name, recipe.model_copy(update={"seed": seed}), splitting, tests)


def layered(study: Study, name: str, data: str) -> dict[str, Any]:
    """The plan's settings, the data set's, the arm's and the flags, each over those before."""
    arm = study.plan.arms[name]
    shared = (study.plan.settings, study.plan.data[data].settings)
    full_size = {} if "img_size" in study.settings else {"model_args": arm.full_size_args}
    merged: dict[str, Any] = {}
    for layer in (*shared, full_size, arm.settings, study.settings):
        for given, replaced in (("epochs", "time"), ("time", "epochs"), ("init", "model"), ("init", "model_args")):
            if layer.get(given):
                merged.pop(replaced, None)
        merged |= {**layer, "model_args": merged.get("model_args", {}) | layer.get("model_args", {})}
    return {key: value for key, value in merged.items() if key not in DataOptions.model_fields}


def _with_parent(run: Run, candidates: list[Run]) -> Run:
    def held_out(one: Run) -> tuple[Any, ...]:
        return one.data, one.splitting.fold, one.splitting.holdout_site

    seeded = [one for one in candidates if one.recipe.seed == run.recipe.seed]
    # On the same data the parent must have held out the same images, or it has learnt this run's test split.
    fitting = [one for one in seeded if held_out(one) == held_out(run)] or seeded
    if len(fitting) > 1:
        raise UserError(
            f"The arm {run.arm} starts from {fitting[0].arm}, which has {len(fitting)} runs a seed. "
            "Give that arm one data set, without folds."
        )
    inherited: dict[str, Any] = {"model": None, "model_args": {}, "init": None, "pretrained": False}
    return replace(run, parent=fitting[0], recipe=run.recipe.model_copy(update=inherited))
