"""What the flags make of a plan, and the words that say so in every output."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from visionmlp.artifacts.study_file import anchored, check_name, located
from visionmlp.config.data import DataOptions, SplitOptions
from visionmlp.config.recipe import MachineSettings, ModelSettings
from visionmlp.config.study import MEANS, Arm, DataSet, Expected, Metric, Plan, StudyOptions
from visionmlp.core.errors import UserError
from visionmlp.core.naming import command, flag_with_value, option
from visionmlp.core.task_names import TaskName
from visionmlp.data import Source, find_source
from visionmlp.data.splits.record import SplitRecord
from visionmlp.data.splits.rereading import as_the_run_read

# These say where and how a run is made, and not what is run.
_UNLABELLED = {*MachineSettings.model_fields, *DataOptions.model_fields}


class LearntLabels(NamedTuple):
    """How a run has read a source. A later release might tell another task from its cells, or other labels."""

    task: TaskName | None
    split: SplitRecord
    outputs: int | None


@dataclass(frozen=True)
class Study:
    plan: Plan
    settings: dict[str, Any]  # from flags: they go over all of the plan's
    options: StudyOptions  # the study's own flags
    metric: Metric
    caveat: str
    expected: dict[str, Expected]  # of the data sets that the user has supplied, and of those with exact counts
    objects: Mapping[str, Any]  # sources that are Python objects, by the word in <> that stands for each
    learnt: Mapping[str, LearntLabels] = field(default_factory=dict)  # by data set, where a run on it has begun

    def settings_of(self, data: str) -> dict[str, Any]:
        """Those that all arms share on a data set."""
        return self.plan.settings | self.plan.data[data].settings | self.settings

    def splitting_of(self, data: str) -> SplitOptions:
        return SplitOptions.take(self.settings_of(data))

    def reading_of(self, data: str) -> DataOptions:
        own = {name: value for name, value in self.settings_of(data).items() if name in DataOptions.model_fields}
        return DataOptions.parse(own, f"The data set {data}")

    def source_of(self, data: str) -> Source:
        word, reading = self.plan.data[data].source or "", self.reading_of(data)
        given = self.objects.get(word, word)
        if data not in self.learnt:
            return find_source(given, reading)
        task, split, outputs = self.learnt[data]
        source = find_source(given, reading.model_copy(update={"task": reading.task or task}))
        return as_the_run_read(source.for_run([row.label for row in split.rows], outputs), split)


def adjust(plan: Plan, flags: Mapping[str, Any], objects: Mapping[str, Any] | None = None) -> Study:
    settings = dict(flags)
    seeds = list(settings.pop("seeds", []))
    if "seed" in settings:
        seeds.append(settings.pop("seed"))
    if seeds:
        settings["seeds"] = ",".join(map(str, seeds))
    options = StudyOptions.take(settings)
    for group in (ModelSettings, DataOptions, SplitOptions, MachineSettings):
        group.take(dict(settings))  # so that a message names the flag or keyword, and not an arm
    supplied, own = _sort_sources(plan, options.data)
    caveat = _caveat(plan, options, settings, supplied, own)
    expected = {}
    for name, data in plan.data.items():
        if data.expect and (name in supplied or data.expect.counts):
            expected[name] = data.expect

    plan = _with_data(plan, options, supplied, own)
    plan = _with_arms(plan, options)
    plan = _with_model(plan, settings.pop("model", None), settings.pop("model_args", {}))
    for name, arm in plan.arms.items():
        if settings.get("init") and (arm.settings.get("model") or arm.settings.get("model_args")):
            raise UserError(
                f"{option('init')} brings its own model, so the arm {name} would lose its model or model_args. "
                f"Give each arm its own `init` in a plan, or replace a pre-training arm with {option('trained')}."
            )
    changes: dict[str, Any] = {"seeds": tuple(dict.fromkeys(options.seeds or plan.seeds)), "data": _data_in_use(plan)}
    if options.test_on_others is not None:
        changes["test_on_others"] = options.test_on_others
    plan = plan.model_copy(update=changes)

    if plan.choose and (len(plan.data) > 1 or options.split != "test"):
        raise UserError(
            "This plan chooses on one source's own validation data, so it takes no second source, no external set "
            f"and no {option('split')}. Join sites in a label sheet, and `{command('evaluate')}` the chosen model."
        )
    metric = options.metric or plan.metric
    if metric == "real_accuracy" and not options.real_labels:
        raise UserError(f"The metric real_accuracy needs {option('real_labels')}.")
    return Study(plan, anchored(settings, Path()), options, metric, caveat, expected, objects or {})


def _data_in_use(plan: Plan) -> dict[str, DataSet]:
    """The data sets that some arm is trained or tested on."""
    used = set()
    for arm in plan.arms:
        for name in plan.data_of(arm):
            tests = plan.data[name].tested_on
            if tests is None:
                tests = tuple(plan.with_role("external"))
            used |= {name, *tests}
    return {name: data for name, data in plan.data.items() if name in used}


def _caveat(
    plan: Plan, options: StudyOptions, settings: Mapping[str, Any], supplied: Iterable[str], own: Sequence[str]
) -> str:
    sentences = [plan.caveat]
    if options.split == "val":
        sentences.append("Scores are on each run's validation split, which also chose its epoch.")
    changed = {**settings, **options.model_dump(exclude_defaults=True, include={"folds", "leave_one_site_out"})}
    if options.trained:
        changed["trained"] = list(options.trained)
    if flags := _as_flags(changed):
        sentences.append(f"Scaled down or changed from the plan: {flags}.")
    chosen = options.model_dump(exclude_defaults=True, include={"arms", "datasets"})
    if options.seeds not in (None, plan.seeds):
        chosen["seeds"] = options.seeds
    if chosen:
        sentences.append(f"Runs chosen with {_as_flags(chosen)}.")
    is_other = bool(own)
    for name in supplied:
        data = plan.data[name]
        if data.source and data.expect and data.expect.counts:
            sentences.append(f"The copy of {name} was supplied, and is known only by its counts.")
        elif data.source:
            is_other = True
    if is_other and not plan.choose:
        sentences.append("Run on other data than the plan's.")
    return " ".join(filter(None, sentences))


def _as_flags(settings: Mapping[str, Any]) -> str:
    """As on the command line, whoever asked, so that a table reads the same either way."""
    flags = []
    for name, value in settings.items():
        if name in ("recipe", "init") and value:
            value = Path(value).name
        if name not in _UNLABELLED:
            flags.append(flag_with_value(name, value))
    return " ".join(flags)


def _sort_sources(plan: Plan, words: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    """The sources given for the plan's data sets, and the user's own."""
    supplied, own = {}, []
    for word in words:
        name, has_name, source = word.partition("=")
        if not word or (has_name and not source and not Path(word).exists()):
            raise UserError(f"{option('data')} {word!r} names no source.")
        if has_name and not Path(word).exists():
            check_name(name, plan.data, "data set", option("data"))
            supplied[name] = source
        else:
            own.append(word)
    return supplied, own


def _with_data(plan: Plan, options: StudyOptions, supplied: Mapping[str, str], own: Sequence[str]) -> Plan:
    if own and options.datasets:
        raise UserError(
            f"{option('datasets')} chooses among the plan's data sets, which {option('data')} replaces. Give one."
        )
    for name in options.datasets:
        check_name(name, plan.with_role("train"), "data set", option("datasets"))

    staying = _staying(plan, options, supplied, bool(own))
    # A data set that is no longer trained on may still be another's test set.
    tested: set[str] = set()
    if not options.external:
        for name in staying:
            tested.update(plan.data[name].tested_on or ())
    data = {}
    for name, one in plan.data.items():
        changes: dict[str, Any] = {}
        if name in supplied:
            changes |= {"source": located(supplied[name], Path()), "expect": None}
        if options.external:
            changes["tested_on"] = None
        if name not in staying:
            changes["role"] = "external"
        if name in staying or name in tested:
            data[name] = one.model_copy(update=changes)
    for role, sources in (("train", own), ("external", options.external)):
        for source in dict.fromkeys(located(word, Path()) for word in sources):
            data[_free_name(source, [*plan.data, *data, *MEANS])] = DataSet.parse({"source": source, "role": role})
    for name, one in data.items():
        if one.role == "train" and (options.folds or options.leave_one_site_out):
            data[name] = one.model_copy(update=options.model_dump(include={"folds", "leave_one_site_out"}))

    arms = {}
    for name, arm in plan.arms.items():
        kept = tuple(one for one in arm.data if one in data and data[one].role != "external")
        # An arm that is tied to some of the plan's data sets goes with them, unless the user's replace them all.
        if kept or not arm.data or own:
            arms[name] = arm.model_copy(update={"data": kept})
    return plan.model_copy(update={"data": data, "arms": arms})


def _staying(plan: Plan, options: StudyOptions, supplied: Mapping[str, str], has_own: bool) -> set[str]:
    """The plan's data sets that keep their role. The user's own sources replace those that the user did not supply."""
    staying = set(plan.with_role("pretraining"))
    for name in plan.with_role("train"):
        if name in options.datasets or (not options.datasets and (name in supplied or not has_own)):
            staying.add(name)
    for name in plan.with_role("external"):
        if name in supplied or not (has_own or options.external):
            staying.add(name)
    return staying


def _free_name(source: str, taken: Sequence[str]) -> str:
    path = Path(source)
    for name in (path.stem.strip("<>"), f"{path.parent.name or 'own'}-{path.stem}", source):
        if name not in taken:
            return name
    return f"{source} ({len(taken)})"


def _with_arms(plan: Plan, options: StudyOptions) -> Plan:
    parents = {arm.init_from: None for arm in plan.arms.values() if arm.init_from}
    for name in options.trained:
        check_name(name, parents, "arm that others start from named", option("trained"))
    for name in options.arms:
        check_name(name, plan.arms, "arm", option("arms"))
    waiting = [name for name in options.arms or plan.arms if name not in options.trained]
    chosen: dict[str, Arm] = {}
    for name in waiting:
        if name not in plan.arms:
            raise UserError(f"Another arm starts from {name}, whose data {option('datasets')} leaves out. Add it.")
        arm = plan.arms[name]
        if arm.init_from in options.trained:
            init = anchored({"init": options.trained[arm.init_from]}, Path())
            arm = arm.model_copy(update={"init_from": None, "settings": arm.settings | init})
        else:
            waiting += arm.needs
        chosen[name] = arm
    if not chosen:
        raise UserError("The flags leave no arm to run.")
    return plan.model_copy(update={"arms": {name: chosen[name] for name in plan.arms if name in chosen}})


def _with_model(plan: Plan, model: str | None, arguments: Mapping[str, Any]) -> Plan:
    """Arms that differ by their model would become one and the same, so those that name a model keep it."""
    if not model and not arguments:
        return plan
    own_weights = [name for name, arm in plan.arms.items() if not arm.needs and not arm.settings.get("init")]
    sharing = [name for name in own_weights if "model" not in plan.arms[name].settings]
    if model and not sharing:
        advice = f"Choose small ones with {option('arms')}."
        raise UserError(f"Each arm names its own model, so {option('model')} changes nothing. {advice}")
    arms = dict(plan.arms)
    for name in sharing or own_weights:
        arm = arms[name]
        # The arm's own arguments are what it tests.
        settings = arm.settings | {"model_args": {**arguments, **arm.settings.get("model_args", {})}}
        if model:
            settings["model"] = model
        arms[name] = arm.model_copy(update={"settings": settings, "full_size_args": {}})
    shared = dict(plan.settings)
    if model:
        shared.pop("model_args", None)  # They were meant for the plan's own model.
    return plan.model_copy(update={"arms": arms, "settings": shared})
