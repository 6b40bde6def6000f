"""From a plan to its runs, each with nothing left open."""

import itertools
import re
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from visionmlp.artifacts import migrations
from visionmlp.artifacts.recipe_file import PackagedRecipe, RecipeChain, override, read_chain, say_what_is_kept
from visionmlp.artifacts.study_file import RunIdentity, StudyInfo
from visionmlp.config.data import DataOptions, SplitOptions
from visionmlp.config.recipe import DEFAULT_MODEL, MachineSettings, Recipe
from visionmlp.core.errors import UserError
from visionmlp.core.naming import option
from visionmlp.core.task_names import CLASSIFICATION
from visionmlp.core.terminal import log
from visionmlp.data.splits.drawing import FRACTIONS
from visionmlp.studies.adjusting import Study
from visionmlp.studies.data_statistics import DataStatistics
from visionmlp.training.auto import with_choice

_LONGEST_SLUG = 40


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
        if self.content:
            return {"content": self.content} | reading
        return {"source": self.source} | reading


@dataclass(frozen=True)
class Run:
    arm: str
    data: str
    recipe: Recipe
    base: PackagedRecipe | None  # what the recipe builds on
    splitting: SplitOptions
    tests: tuple[TestSet, ...]  # its own source comes first
    parent: "Run | None" = None
    members: "tuple[Run, ...]" = ()  # If it has any, it is their ensemble, and its recipe is the first one's.
    is_split_by_seed: bool = False  # Its seed is also that of its split, and its identity holds that once.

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
        if not self.parent:
            return [self]
        return [*self.parent.ancestry, self]

    @property
    def trainings(self) -> "tuple[Run, ...]":
        """The runs that train its networks: its members, or else itself."""
        return self.members or (self,)

    def identity(self) -> RunIdentity:
        tests = {f"data set {test.name}": test.identity() for test in self.tests}
        recipe = self.recipe.model_dump(mode="json", exclude_defaults=True, exclude=set(MachineSettings.model_fields))
        settings = recipe | self.splitting.model_dump(mode="json", exclude_defaults=True)
        if self.is_split_by_seed:
            settings.pop("split_seed", None)
        if self.parent:
            settings["init_from"] = self.parent.name
        if self.members:
            settings = {member.name: member.identity().settings for member in self.members}
        return RunIdentity(settings=settings, tests=tests, base=self.base)


def slug(name: str) -> str:
    """A file name for any text. Two names never share one, even where the file system ignores case."""
    plain = re.sub(r"[^a-z0-9_]+", "-", name.lower()).strip("-")[:_LONGEST_SLUG]
    if plain == name:
        return plain
    return f"{plain}~{zlib.crc32(name.encode('utf-8', 'backslashreplace')):08x}"


def list_runs(study: Study, statistics: Mapping[str, DataStatistics], begun: StudyInfo | None = None) -> list[Run]:
    """In the order of their running: parents first, then by data set and seed, so that early tables have all arms.

    A study that has `begun` keeps the packaged recipes, the default model and what its seeds vary.
    """
    plan = study.plan
    chains = _recipe_chains(study, begun)
    default_model = begun.default_model if begun else plan.default_model
    takes_default_model = False
    listed: dict[tuple[str, str], list[Run]] = {}  # by arm and data set
    for name in plan.arms_in_order():
        arm = plan.arms[name]
        for data in plan.data_of(name):
            runs = listed.setdefault((name, data), [])
            if arm.ensemble_of:
                # Every arm lists its runs on a data set in one order, so those in one place hold out the same images.
                for members in zip(*(listed[member, data] for member in arm.ensemble_of), strict=True):
                    runs.append(replace(members[0], arm=name, parent=None, members=members))
                continue
            chain = chains[name, data]
            if chain.is_open:
                chain = _with_choice(study, name, data, statistics[data], chain, listed)
            for run in _runs_on(study, name, data, statistics, chain):
                if (begun or plan).seeds_draw_splits and "split_seed" not in study.settings_of(data):
                    splitting = run.splitting.model_copy(update={"split_seed": run.recipe.seed})
                    run = replace(run, splitting=splitting, is_split_by_seed=True)
                if arm.init_from:
                    run = _with_parent(run, arm.init_from, itertools.chain(*listed.values()))
                elif not run.recipe.model and not run.recipe.init:
                    run = replace(run, recipe=run.recipe.model_copy(update={"model": default_model}))
                    takes_default_model = True
                runs.append(run)

    if not begun:
        named_by_plan = [chain.base for chain in chains.values() if chain.base and not chain.files]
        keeps_model = takes_default_model and default_model != DEFAULT_MODEL
        say_what_is_kept(plan.file, named_by_plan, default_model if keeps_model else None)

    def place(run: Run) -> tuple[int, ...]:
        generation = max(len(one.ancestry) for one in run.trainings)
        data, seed = list(plan.data).index(run.data), plan.seeds.index(run.recipe.seed)
        return generation, data, seed, len(run.members), list(plan.arms).index(run.arm)

    return sorted(itertools.chain(*listed.values()), key=place)


def _with_choice(
    study: Study, arm: str, data: str, known: DataStatistics, chain: RecipeChain, listed: Mapping[Any, list[Run]]
) -> RecipeChain:
    settings = {key: value for key, value in layered(study, arm, data).items() if key in Recipe.model_fields}
    for run in itertools.chain(*listed.values()):
        if run.arm == study.plan.arms[arm].init_from:
            settings |= {"model": run.ancestry[0].recipe.model, "init": run.ancestry[0].recipe.init or run.name}
    return with_choice(chain, settings, round(known.images / FRACTIONS["train"]), known.shapes)


def device_of(study: Study) -> str:
    """That of the first arm. Several processes meet on it, before they can share what the study's folder holds."""
    (arm, data), chain = next(iter(_recipe_chains(study, None).items()))
    return MachineSettings.take({"device": chain.resolve().device} | layered(study, arm, data)).device


def _recipe_chains(study: Study, begun: StudyInfo | None) -> dict[tuple[str, str], RecipeChain]:
    """By arm and data set. A packaged recipe may have changed since the study began, and a table must not mix two."""
    chains = {}
    for name, arm in study.plan.arms.items():
        if arm.ensemble_of:
            continue
        for data in study.plan.data_of(name):
            try:
                chains[name, data] = read_chain(layered(study, name, data).get("recipe") or "")
            except UserError as error:
                raise UserError(f"The arm {name} on {data}: {error}") from None
    if not begun:
        return chains

    # An arm goes by its own record. One that is new to the study goes by that of another with the same recipe.
    by_name = {was.base.name: was.base for was in begun.runs.values() if was.base}
    own = {}
    for (name, data), chain in chains.items():
        if chain.base and (base := _as_recorded(chain.base, begun, f"{slug(name)}/{slug(data)}.")):
            own[name, data] = by_name[base.name] = base
    changed = set()
    for key, chain in chains.items():
        if chain.is_open:  # A choice was made for one arm and data set, and serves no other.
            chains[key] = replace(chain, base=own.get(key, chain.base))
        elif chain.base:
            base = own.get(key) or by_name.get(chain.base.name, chain.base)
            chains[key] = replace(chain, base=base)
            if Recipe.parse(base.settings) != Recipe.parse(chain.base.settings):
                changed.add(base.title)
    if changed:
        log.info(f"The study goes on as it began, with {' and '.join(sorted(changed))} of that time.")
    return chains


def _as_recorded(asked: PackagedRecipe, begun: StudyInfo, prefix: str) -> PackagedRecipe | None:
    """What the recipe was for the runs whose names start with `prefix`, if they have built on it."""
    for name, was in begun.runs.items():
        if not name.startswith(prefix):
            continue
        if was.base is None:
            settings = migrations.recipe_of_study_version_1(asked.name, asked.settings, was.settings)
            return PackagedRecipe(name=asked.name, settings=settings)
        if was.base.name == asked.name:
            return was.base
    return None


def _runs_on(
    study: Study, arm: str, data: str, statistics: Mapping[str, DataStatistics], chain: RecipeChain
) -> list[Run]:
    """One for each seed, and for each fold or site that is held out."""
    plan, where = study.plan, f"The arm {arm} on {data}"
    settings = layered(study, arm, data)
    settings.pop("recipe", None)
    shared = {key: settings.pop(key) for key in SplitOptions.model_fields if key in settings} | {"test_on_val": True}
    if plan.choose:
        shared |= {"spares_test": True, "spared_site": study.splitting_of(data).holdout_site, "holdout_site": None}
        shared["spared_seed"] = shared.get("split_seed", 0)
    try:
        recipe = override(chain.resolve(), settings)
    except UserError as error:
        raise UserError(f"{where}: {error}") from None

    tests = []
    names = plan.test_sets_of(data) if study.options.split == "test" else [data]
    for name in names:
        tests.append(TestSet(name, plan.data[name].source or "", study.reading_of(name), statistics[name].content))

    rounds: list[dict[str, Any]] = [{"holdout_site": site} for site in statistics[data].sites]
    if folds := statistics[data].folds:
        rounds += [{"fold": (fold + 1, folds)} for fold in range(folds)]
    runs = []
    for seed, held_out in itertools.product(plan.seeds, rounds or [{}]):
        splitting = SplitOptions.parse(shared | held_out, where)
        if study.options.split == "val" and not splitting.validation:
            raise UserError(f"{where} has no validation split to tabulate. Add {option('validation', True)}.")
        runs.append(Run(arm, data, recipe.model_copy(update={"seed": seed}), chain.base, splitting, tuple(tests)))
    return runs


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


def _with_parent(run: Run, arm: str, runs: Iterable[Run]) -> Run:
    def held_out(one: Run) -> tuple[Any, ...]:
        return one.data, one.splitting.fold, one.splitting.holdout_site

    seeded = [one for one in runs if one.arm == arm and one.recipe.seed == run.recipe.seed]
    # On the same data the parent must have held out the same images, or it has learnt this run's test split.
    fitting = [one for one in seeded if held_out(one) == held_out(run)] or seeded
    if len(fitting) > 1:
        raise UserError(
            f"The arm {run.arm} starts from {arm}, which has {len(fitting)} runs a seed. "
            "Give that arm one data set, without folds."
        )
    inherited: dict[str, Any] = {"model": None, "model_args": {}, "init": None, "pretrained": False}
    return replace(run, parent=fitting[0], recipe=run.recipe.model_copy(update=inherited))
