"""A study from its estimate to its table, and each of its runs from training to its scores."""

import math
import shutil
import time
import traceback
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from visionmlp.artifacts.locating import run_of
from visionmlp.artifacts.model_card import ENSEMBLE
from visionmlp.artifacts.run_folder import RunInfo
from visionmlp.artifacts.scores import SCORES_FILE, Scores
from visionmlp.artifacts.split_file import read_split
from visionmlp.config.commands import EvaluateOptions
from visionmlp.config.recipe import MachineSettings
from visionmlp.core.distributed import Distributed, pick_device, start_distributed
from visionmlp.core.errors import UserError, counted
from visionmlp.core.files import absolute, contents_of
from visionmlp.core.naming import option
from visionmlp.core.terminal import log
from visionmlp.data import Seen, Source
from visionmlp.data.audit.cache import keeping_audits
from visionmlp.data.for_training import ScanCache
from visionmlp.evaluation.evaluate import REPORT, run_evaluation
from visionmlp.inference.ensembling import run_ensemble
from visionmlp.studies.adjusting import Study
from visionmlp.studies.data_statistics import (
    describe_expected,
    gather_statistics,
    noting_other_data,
    with_metric_of_task,
)
from visionmlp.studies.estimate import Network, describe_cost
from visionmlp.studies.folder import CLAIM_SECONDS, StudyFolder
from visionmlp.studies.results import Failure, Outcome, Outcomes, Table, build_table
from visionmlp.studies.runs import Run, TestSet, device_of, list_runs, slug
from visionmlp.studies.tables import write_plot, write_tables
from visionmlp.training.request import Request
from visionmlp.training.run import open_run, run_training

_SECONDS_BETWEEN_LOOKS = 1


def estimate_study(study: Study) -> str:
    statistics = gather_statistics(study, may_assume=True)
    study = noting_other_data(study, statistics)
    runs = list_runs(study, statistics)
    cost = describe_cost(runs, statistics, Distributed(pick_device(device_of(study))))
    expected = "\n".join(describe_expected(study, study.plan.data))
    return "\n\n".join(filter(None, [study.plan.title, study.caveat, expected, cost]))


def run_study(study: Study, out: Path) -> Table:
    """Finish every run that is not finished. One that fails is recorded, and tried again the next time."""
    folder = StudyFolder(out)
    if study.options.real_labels and not Path(study.options.real_labels).is_file():
        raise UserError(f"{option('real_labels')}: {study.options.real_labels} is not a file.")
    distributed = start_distributed(device_of(study))
    begun = distributed.on_rank_zero(folder.read_begun)
    study = replace(study, learnt=distributed.on_rank_zero(folder.learnt_labels, study))
    statistics = gather_statistics(study, may_assume=False, begun=begun)
    study = with_metric_of_task(noting_other_data(study, statistics), statistics)
    runs = list_runs(study, statistics, begun)
    distributed.on_rank_zero(_record, folder, study, runs)
    with keeping_audits(folder.path):
        runner = Runner(study, folder, distributed)
        outcomes = distributed.on_rank_zero(runner.finished, runs)
        waiting = [run for run in runs if run.name not in outcomes]
        log.info(f"{study.plan.title}: {len(outcomes)} of {counted(len(runs), 'run')} finished. {study.caveat}".strip())
        if waiting:
            log.info(distributed.on_rank_zero(describe_cost, waiting, statistics, distributed))
        data, published = None, None
        while run := _claim_next(runner, runs, outcomes):
            try:
                if run.data != data:  # The last data set's images are let go.
                    runner, data = Runner(study, folder, distributed), run.data
                log.info(f"\nRun {runs.index(run) + 1} of {len(runs)}: {run.name}")
                outcomes[run.name] = _attempt(runner, run, outcomes)
            finally:
                if distributed.is_rank_zero:  # The others may be gone, so they are not asked.
                    folder.release(run.name)
            outcomes = distributed.on_rank_zero(_publish, runner, runs, outcomes)
            published = len(outcomes)
        if published != len(outcomes):
            outcomes = distributed.on_rank_zero(_publish, runner, runs, outcomes)
    if len(outcomes) < len(runs):
        log.info(f"Left {counted(len(runs) - len(outcomes), 'run')} to other workers, which will complete the table.")
    log.info(f"Wrote {folder.path / 'table.md'}, with table.csv, table.tex, runs.csv and plot.png beside it.")
    return build_table(study, runs, outcomes)


def _record(folder: StudyFolder, study: Study, runs: Sequence[Run]) -> None:
    folder.check_is_ours()
    with folder.writing():
        folder.record(study, runs)


def _claim_next(runner: "Runner", runs: Sequence[Run], outcomes: dict[str, Outcome | Failure]) -> Run | None:
    """The first run that is free, and needs none that is yet to end. `outcomes` gains those of other workers.

    If others have all that are left, it watches them for as long as it takes to tell that one has died.
    """
    on_rank_zero = runner.distributed.on_rank_zero
    for look in range(math.ceil(CLAIM_SECONDS / _SECONDS_BETWEEN_LOOKS) + 2):
        if look:
            time.sleep(_SECONDS_BETWEEN_LOOKS)
        outcomes |= on_rank_zero(runner.finished, [run for run in runs if run.name not in outcomes])
        waiting = [run for run in runs if run.name not in outcomes]
        if not waiting:
            break
        for run in waiting:
            is_ready = all(needed.name in outcomes for needed in filter(None, [run.parent, *run.members]))
            if is_ready and on_rank_zero(runner.folder.claim, run.name, runner.study, runs):
                return run
        if not look:
            log.info(f"Other workers have the remaining runs. Watching {CLAIM_SECONDS} s for any that was killed.")
    return None


def _publish(runner: "Runner", runs: Sequence[Run], outcomes: Outcomes) -> dict[str, Outcome | Failure]:
    """Write the table, with what other workers have finished by now, and give all its outcomes."""
    folder = runner.folder
    with folder.writing():
        unfinished = [run for run in runs if not isinstance(outcomes.get(run.name), Outcome)]
        known = {**outcomes, **runner.finished(unfinished)}
        table = build_table(runner.study, runs, known)
        write_tables(folder.path, table)
        write_plot(folder.path / "plot.png", table)
    return known


def _attempt(runner: "Runner", run: Run, outcomes: dict[str, Outcome | Failure]) -> Outcome | Failure:
    distributed = runner.distributed
    try:
        for needed in filter(None, [run.parent, *run.members]):
            if isinstance(outcomes[needed.name], Failure):
                if run.members:
                    raise UserError(f"It joins {needed.name}, which failed.")
                raise UserError(f"It starts from {needed.name}, which failed.")
        runner.finish(run)
        return distributed.on_rank_zero(runner.outcome, run)
    except (KeyboardInterrupt, SystemExit):
        log.info("To continue the whole study, give its command again.")
        raise
    except Exception as error:
        cause, report = str(error), f" {error}"
        if not isinstance(error, UserError):
            cause, report = f"{type(error).__name__}: {error}", f"\n{traceback.format_exc()}"
        if distributed.count > 1:
            _stop_unless_all_failed(distributed, run, error, cause)
        log.warning(f"{run.name} failed:{report}")
        return Failure(cause)


def _stop_unless_all_failed(distributed: Distributed, run: Run, error: Exception, cause: str) -> None:
    """A process that went on to the next run alone would answer calls that the others make for this one."""
    if others_cause := distributed.why_one_left():
        raise UserError(others_cause) from error
    is_foreseen = isinstance(error, UserError)
    # Memory can run out in the middle of an exchange of gradients, so even a fault of all leaves them out of step.
    if is_foreseen and "out of memory" not in cause and distributed.have_all_failed():
        return
    if not is_foreseen:
        traceback.print_exception(error)
    raise distributed.leave(f"{run.name} failed: {cause}") from error


@dataclass(frozen=True)
class Runner:
    """The runs that one runner finishes share their sources and decoded images."""

    study: Study
    folder: StudyFolder
    distributed: Distributed
    _sources: dict[str, Source] = field(default_factory=dict)
    _cache: ScanCache = field(default_factory=dict)

    def finished(self, runs: Sequence[Run]) -> dict[str, Outcome | Failure]:
        """What the runs that are scored on all their test sets have left, perhaps in an earlier process."""
        outcomes: dict[str, Outcome | Failure] = {}
        for run in runs:
            if all(self._is_scored(run, test) for test in run.tests):
                outcomes[run.name] = self.outcome(run)
        return outcomes

    def finish(self, run: Run) -> None:
        on_rank_zero = self.distributed.on_rank_zero
        folder = self.folder.of(run.name)
        if run.members:
            if not on_rank_zero(contents_of, folder.path):
                on_rank_zero(run_ensemble, [self.folder.of(member.name).path for member in run.members], folder.path)
        elif not on_rank_zero(self._is_scored, run, run.tests[0]):
            sibling = on_rank_zero(self.folder.sibling_on, run.data)
            with open_run(folder, True, run.recipe.device) as opened:
                with opened.distributed.failing_together():
                    request = self._request(run, opened.info)
                run_training(opened, request, sibling=sibling)
        for test in run.tests:
            if not on_rank_zero(self._is_scored, run, test):
                self._score(run, test)

    def outcome(self, run: Run) -> Outcome:
        folder = self.folder.of(run.name).path
        infos = [self.folder.of(one.name).read_info() for one in run.trainings]
        scores, seen = {}, []
        for test in run.tests:
            try:
                stored = Scores.read(self._scores(run, test) / SCORES_FILE)
            except UserError as error:
                raise UserError(f"The scores in {folder} are damaged. Delete its folder `scores`.") from error
            one = stored.sets[-1]  # Of an external source that also has the run's own sites, this is the rest.
            # A paper's figure is of the whole split, so those that are set beside it are too.
            taken = one.without_seen or one
            if self.study.plan.has_paper_figure(test.name):
                taken = one.with_seen or one
            scores[test.name] = {name: score.value for name, score in taken.metrics.items()}
            if one.all_seen and self.study.options.split == "test" and not self.study.plan.has_paper_figure(test.name):
                scores[test.name] = dict.fromkeys(
                    taken.metrics
                )  # It is no test, and must not enter a mean or a choice.
            by_ancestors = any(self._was_seen_by_ancestors(own, test) for own in run.trainings)
            if self.study.options.split == "test" and (by_ancestors or (one.seen and one.seen.flatters)):
                seen.append(test.name)
        seconds = sum(info.result.seconds for info in infos if info.result)
        name = ENSEMBLE if run.members else infos[0].model.name
        return Outcome(name, stored.models[0].parameters, _multiply_adds(infos), seconds, scores, seen, folder)

    def _request(self, run: Run, info: RunInfo | None) -> Request:
        recipe = run.recipe
        if info:  # The study's folder has made sure that only the machine's settings have changed.
            recipe = info.recipe.model_copy(update=recipe.model_dump(include=set(MachineSettings.model_fields)))
        if run.parent:
            recipe = recipe.model_copy(update={"init": str(absolute(self.folder.of(run.parent.name).path))})
        return Request(self._source(run.data), run.splitting, recipe, cache=self._cache)

    def _source(self, name: str) -> Source:
        if name not in self._sources:
            self._sources[name] = self.study.source_of(name)
        return self._sources[name]

    def _was_seen_by_ancestors(self, run: Run, test: TestSet) -> bool:
        """`evaluate` finds a run's ancestors by their paths, which no longer hold once the study's folder has moved."""
        folders = [self.folder.of(one.name).path for one in run.ancestry[:-1]]
        init = run.ancestry[0].recipe.init
        start = init and run_of(init)
        if start:
            folders.append(start)
        earlier = [read_split(folder) for folder in folders if (folder / "split.csv").is_file()]
        if not earlier or test.name != run.data:
            return any(record.location == test.source for record in earlier)
        own = read_split(self.folder.of(run.name).path)
        return Seen(earlier[0], tuple(earlier[1:])).count_in_test_split(own) > 0

    def _scores(self, run: Run, test: TestSet) -> Path:
        name = slug(test.name)
        if self.study.options.real_labels and test.name == run.data:
            name += ".real"
        if self.study.options.split == "val":
            name += ".val"
        return self.folder.of(run.name).path / "scores" / name

    def _is_scored(self, run: Run, test: TestSet) -> bool:
        return (self._scores(run, test) / REPORT).exists()  # It is written last.

    def _score(self, run: Run, test: TestSet) -> None:
        out, source = self._scores(run, test), self._source(test.name)
        self.distributed.on_rank_zero(shutil.rmtree, out, ignore_errors=True)  # what a kill has left
        options = {"kind": "external", "device": run.recipe.device, "resamples": 0, "pictures": False}
        if test.name == run.data:
            # The split is named, so that the validation split, which chose the model, never stands in for it.
            options |= {"split": self.study.options.split, "real_labels": self.study.options.real_labels}
            if not run.splitting.holdout_site or self.study.options.split == "val":
                options["kind"] = "internal"
        model = self.folder.of(run.name).path
        run_evaluation({model.name: model}, {source.name: (test.source, source)}, out, EvaluateOptions.parse(options))


def _multiply_adds(infos: Sequence[RunInfo]) -> int | None:
    networks = [Network(info.model.name, info.model.arguments, info.preprocessing.size) for info in infos]
    try:
        return sum(network.cost().multiply_adds for network in networks)
    except (RuntimeError, UserError):  # A few of timm's models cannot run without real weights.
        return None
