"""From the runs' scores to the table's rows: a block for each test set, and in it a row for each arm."""

import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from visionmlp.artifacts.model_card import ENSEMBLE
from visionmlp.studies.adjusting import Study
from visionmlp.studies.runs import Run
from visionmlp.tasks import METRICS


@dataclass(frozen=True)
class Outcome:
    model: str
    parameters: int
    multiply_adds: int | None
    seconds: float
    scores: dict[str, dict[str, float | None]]  # by test set and metric
    seen: dict[str, bool]  # by test set: whether the run, or one that it started from, has seen some of its pictures


@dataclass(frozen=True)
class Failure:
    cause: str


Outcomes = Mapping[str, Outcome | Failure]  # by the run's name; one that is yet to run has none


class Block(NamedTuple):
    name: str
    kind: str  # internal, external, pretraining or mean


@dataclass(frozen=True)
class ArmRow:
    block: Block
    arm: str
    model: str
    parameters: int | None
    multiply_adds: int | None
    values: list[float]  # one a run; in a block of means, one a seed
    status: str  # empty if nothing is missing
    paper: str

    @property
    def mean(self) -> float | None:
        return statistics.fmean(self.values) if self.values else None

    @property
    def spread(self) -> float | None:
        return statistics.stdev(self.values) if len(self.values) > 1 else None


@dataclass(frozen=True)
class Table:
    study: Study
    rows: list[ArmRow]
    runs: list[tuple[Run, Outcome | Failure | None]]

    @property
    def failures(self) -> dict[str, str]:
        return {run.name: outcome.cause for run, outcome in self.runs if isinstance(outcome, Failure)}

    @property
    def blocks(self) -> dict[Block, list[ArmRow]]:
        blocks: dict[Block, list[ArmRow]] = {}
        for row in self.rows:
            blocks.setdefault(row.block, []).append(row)
        return blocks


class _Score(NamedTuple):
    block: Block
    run: Run
    outcome: Outcome | Failure | None
    value: float | None


def build_table(study: Study, runs: Sequence[Run], outcomes: Outcomes) -> Table:
    unit, data = 100 if METRICS[study.metric].is_percentage else 1, list(study.plan.data)
    scores = []
    for run in sorted(runs, key=lambda run: data.index(run.data)):
        outcome = outcomes.get(run.name)
        for test in run.tests:
            value = outcome.scores[test.name].get(study.metric) if isinstance(outcome, Outcome) else None
            scores.append(_Score(_block(study, run, test.name), run, outcome, None if value is None else unit * value))
    blocks = list(dict.fromkeys(score.block for score in scores))
    rows, means = [], _means(blocks)
    for block, members in ({block: [block] for block in blocks} | means).items():
        for arm in study.plan.arms:
            own = [score for score in scores if score.run.arm == arm and score.block in members]
            if {score.block for score in own} == set(members):
                rows.append(_row(study, block, arm, own, is_only_mean=list(means) == [block]))
    return Table(study, rows, [(run, outcomes.get(run.name)) for run in runs])


def _block(study: Study, run: Run, test: str) -> Block:
    if test != run.data:
        return Block(f"{run.data} to {test}", "external")
    if (site := run.splitting.holdout_site) and study.split == "val":
        return Block(f"{run.data} without {site}", "internal")
    if site:
        return Block(f"{run.data} at {site}", "external")
    return Block(run.data, "internal" if study.plan.data[test].role == "train" else "pretraining")


def _means(blocks: Sequence[Block]) -> dict[Block, list[Block]]:
    """Only a study of several sites has them. A mean over unrelated benchmarks would say nothing."""
    internal, external = ([block for block in blocks if block.kind == kind] for kind in ("internal", "external"))
    means = {}
    if internal and external:
        # The mean of all is the MedMLP paper's. It hides the drop at other sites, so it never stands alone.
        means = {"mean-internal": internal, "mean-external": external, "mean": internal + external}
    elif len(external) > 1:
        means = {"mean-external": external}
    return {Block(name, "mean"): members for name, members in means.items()}


def _row(study: Study, block: Block, name: str, scores: Sequence[_Score], is_only_mean: bool) -> ArmRow:
    arm = study.plan.arms[name]
    finished = [score.outcome for score in scores if isinstance(score.outcome, Outcome)]
    values = [score.value for score in scores if score.value is not None]
    if block.kind == "mean":
        values = _means_by_seed(scores)
    paper = arm.paper.get(block.name) or (arm.paper.get("mean", {}) if is_only_mean else {})
    figures = {study.plan.metric: paper} if isinstance(paper, str) else paper
    planned_model = ENSEMBLE if arm.ensemble_of else scores[0].run.ancestry[0].recipe.model or ""
    return ArmRow(
        block,
        arm.title or name,
        finished[0].model if finished else planned_model,
        _typical(outcome.parameters for outcome in finished),
        _typical(outcome.multiply_adds for outcome in finished),
        values,
        _status(scores),
        figures.get(study.metric, ""),
    )


def _means_by_seed(scores: Sequence[_Score]) -> list[float]:
    """Every test set counts alike. A seed that lacks a score is left out, since the rest may be the easy sets."""
    by_seed: dict[int, dict[Block, list[float]]] = {}
    incomplete = {score.run.recipe.seed for score in scores if score.value is None}
    for block, run, _, value in scores:
        if value is not None and run.recipe.seed not in incomplete:
            by_seed.setdefault(run.recipe.seed, {}).setdefault(block, []).append(value)
    return [statistics.fmean(map(statistics.fmean, blocks.values())) for blocks in by_seed.values()]


def _typical(counts: Iterable[int | None]) -> int | None:
    known = [count for count in counts if count is not None]
    return round(statistics.fmean(known)) if known else None


def _status(scores: Sequence[_Score]) -> str:
    lacking = {
        "failed": {one.run.name for one in scores if isinstance(one.outcome, Failure)},
        "not run": {one.run.name for one in scores if one.outcome is None},
        "undefined": {one.run.name for one in scores if isinstance(one.outcome, Outcome) and one.value is None},
    }
    total = len({score.run.name for score in scores})
    phrases = []
    for word, runs in lacking.items():
        if runs:
            phrases.append(word if len(runs) == total else f"{len(runs)} of {total} {word}")
    return ", ".join(phrases)
