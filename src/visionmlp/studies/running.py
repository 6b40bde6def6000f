"""A study from its estimate to its table."""

import traceback
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from itertools import groupby
from pathlib import Path

from visionmlp.artifacts.recipe_file import load_recipe
from visionmlp.config.recipe_changes import without_additions
from visionmlp.core.errors import UserError, counted
from visionmlp.core.naming import option
from visionmlp.core.processes import Processes, pick_device, start_processes
from visionmlp.core.terminal import log
from visionmlp.studies.adjusting import Study
from visionmlp.studies.data_statistics import (
    DataStatistics,
    as_recorded,
    gather_statistics,
    noting_other_data,
    with_metric_of_task,
)
from visionmlp.studies.estimate import describe_cost
from visionmlp.studies.folder import StudyFolder
from visionmlp.studies.plot import write_plot
from visionmlp.studies.results import Failure, Outcome, Table, build_table
from visionmlp.studies.runs import Run, list_runs
from visionmlp.studies.scoring import Runner
from visionmlp.studies.tables import write_tables


def estimate_study(study: Study) -> str:
    statistics = gather_statistics(study, may_assume=True)
    study = noting_other_data(study, statistics)
    runs = list_runs(study, statistics)
    cost = describe_cost(runs, statistics, Processes(pick_device(runs[0].recipe.device)))
    return "\n\n".join(filter(None, [study.plan.title, study.caveat, cost]))


def run_study(study: Study, out: Path) -> Table:
    """Finish every run that is not finished. One that fails is recorded, and tried again the next time."""
    folder = StudyFolder(out)
    if study.real_labels and not Path(study.real_labels).is_file():
        raise UserError(f"{option('real_labels')}: {study.real_labels} is not a file.")
    for source in (Path(data.source) for data in study.plan.data.values() if data.source):
        if source.is_absolute() and folder.path.resolve().is_relative_to(source.resolve()):
            raise UserError(f"{option('out')} lies inside {source}, where its plots would count as images.")
    statistics = as_recorded(gather_statistics(study, may_assume=False), folder.recorded_contents())
    study = with_metric_of_task(noting_other_data(study, statistics), statistics)
    runs = list_runs(study, statistics)
    processes = start_processes(runs[0].recipe.device)
    runs = processes.on_first(lambda: _as_begun(folder, study, statistics, runs))
    with ExitStack() as held:
        processes.on_first(lambda: held.enter_context(folder.claim(study, runs)))
        outcomes = processes.on_first(lambda: _finished(Runner(study, folder, processes), runs))
        waiting = [run for run in runs if run.name not in outcomes]
        log.info(f"{study.plan.title}: {len(outcomes)} of {counted(len(runs), 'run')} finished. {study.caveat}".strip())
        if waiting:
            log.info(processes.on_first(lambda: describe_cost(waiting, statistics, processes)))
        for _, on_same_data in groupby(waiting, lambda run: run.data):
            runner = Runner(study, folder, processes)
            for run in on_same_data:
                log.info(f"\nRun {len(outcomes) + 1} of {len(runs)}: {run.name}")
                outcomes[run.name] = _attempt(runner, run, outcomes)
                processes.on_first(lambda: _publish(folder, build_table(study, runs, outcomes)))
        table = build_table(study, runs, outcomes)
        if not waiting:
            processes.on_first(lambda: _publish(folder, table))
    log.info(f"Wrote {folder.path / 'table.md'}, with table.csv, table.tex, runs.csv and plot.png beside it.")
    return table


def _as_begun(
    folder: StudyFolder, study: Study, statistics: Mapping[str, DataStatistics], runs: list[Run]
) -> list[Run]:
    """The runs with the packaged recipes as they were when the study began. One table must not mix two versions."""
    if not folder.differences_from(runs):
        return runs
    earlier = list_runs(study, statistics, lambda name: load_recipe(name, earlier=True))
    first = list_runs(study, statistics, lambda name: without_additions(load_recipe(name, earlier=True)))
    nearest = min(runs, earlier, first, key=folder.differences_from)
    if nearest is not runs:
        log.info("A packaged recipe has changed since this study began. It goes on as it began.")
    return nearest


def _publish(folder: StudyFolder, table: Table) -> None:
    write_tables(folder.path, table)
    write_plot(folder.path / "plot.png", table)


def _finished(runner: Runner, runs: Sequence[Run]) -> dict[str, Outcome | Failure]:
    return {run.name: runner.outcome(run) for run in runs if runner.is_finished(run)}


def _attempt(runner: Runner, run: Run, outcomes: dict[str, Outcome | Failure]) -> Outcome | Failure:
    processes = runner.processes
    try:
        if run.parent and isinstance(outcomes[run.parent.name], Failure):
            raise UserError(f"It starts from {run.parent.name}, which failed.")
        if failed := [member.name for member in run.members if isinstance(outcomes[member.name], Failure)]:
            raise UserError(f"Its member {failed[0]} failed.")
        runner.finish(run)
        return processes.on_first(lambda: runner.outcome(run))
    except (KeyboardInterrupt, SystemExit):
        log.info("To continue the whole study, give its command again.")
        raise
    except Exception as error:
        is_foreseen = isinstance(error, UserError)
        cause = str(error) if is_foreseen else f"{type(error).__name__}: {error}"
        if processes.count > 1:
            _stop_unless_all_failed(processes, run, error, cause)
        log.warning(f"{run.name} failed: {cause}" if is_foreseen else f"{run.name} failed:\n{traceback.format_exc()}")
        return Failure(cause)


def _stop_unless_all_failed(processes: Processes, run: Run, error: Exception, cause: str) -> None:
    """A process that went on to the next run alone would answer calls that the others make for this one."""
    if others_cause := processes.why_one_left():
        raise UserError(others_cause) from error
    is_foreseen = isinstance(error, UserError)
    # Memory can run out in the middle of an exchange of gradients, so even a fault of all leaves them out of step.
    if is_foreseen and "out of memory" not in cause and processes.have_all_failed():
        return
    if not is_foreseen:
        traceback.print_exception(error)
    raise processes.leave(f"{run.name} failed: {cause}") from error
