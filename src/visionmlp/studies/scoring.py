"""One run: training it, scoring it on each test set, and reading what it left, perhaps in an earlier process."""

import shutil
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from visionmlp.artifacts.locating import run_of
from visionmlp.artifacts.model_card import ENSEMBLE
from visionmlp.artifacts.run_folder import RunInfo
from visionmlp.artifacts.scores import SCORES_FILE, Scores
from visionmlp.artifacts.split_file import read_split
from visionmlp.config.evaluation import EvaluateOptions
from visionmlp.config.recipe import MachineSettings
from visionmlp.core.errors import UserError
from visionmlp.core.files import absolute
from visionmlp.core.processes import Processes
from visionmlp.data import Seen, Source
from visionmlp.data.for_training import ScanCache
from visionmlp.ensembling.run import run_ensemble
from visionmlp.evaluation.run import REPORT, run_evaluation
from visionmlp.studies.adjusting import Study
from visionmlp.studies.estimate import Network
from visionmlp.studies.folder import StudyFolder
from visionmlp.studies.results import Outcome
from visionmlp.studies.runs import Run, TestSet, slug
from visionmlp.training.request import Request
from visionmlp.training.run import run_training


@dataclass(frozen=True)
class Runner:
    """The runs that one runner finishes share their sources and decoded images."""

    study: Study
    folder: StudyFolder
    processes: Processes
    _sources: dict[str, Source] = field(default_factory=dict)
    _cache: ScanCache = field(default_factory=dict)

    def is_finished(self, run: Run) -> bool:
        return all(self._is_scored(run, test) for test in run.tests)

    def finish(self, run: Run) -> None:
        if run.members:
            self.processes.on_first(lambda: self._join(run))
        elif not self.processes.on_first(lambda: self._is_scored(run, run.tests[0])):
            sibling = self.processes.on_first(lambda: self.folder.sibling_of(run))
            run_training(self.folder.of(run.name), True, run.recipe.device, partial(self._request, run), sibling)
        for test in run.tests:
            if not self.processes.on_first(partial(self._is_scored, run, test)):
                self._score(run, test)

    def outcome(self, run: Run) -> Outcome:
        folder = self.folder.of(run.name)
        infos = [self.folder.of(one.name).read_info() for one in run.members or [run]]
        multiply_adds = None
        with suppress(RuntimeError, UserError):  # A few of timm's models cannot run without real weights.
            networks = [Network(info.model.name, info.model.arguments, info.preprocessing.size) for info in infos]
            multiply_adds = sum(network.cost().multiply_adds for network in networks)
        scores, seen = {}, {}
        for test in run.tests:
            try:
                stored = Scores.read(self._scores(run, test) / SCORES_FILE)
            except UserError as error:
                raise UserError(f"The scores in {folder.path} are damaged. Delete its folder `scores`.") from error
            one = stored.sets[0]
            scores[test.name] = {name: score.value for name, score in one.metrics.items()}
            by_ancestors = any(self._was_seen_by_ancestors(own, test) for own in run.members or [run])
            seen[test.name] = self.study.split == "test" and (bool(one.seen and one.seen.pictures) or by_ancestors)
        seconds = sum(info.result.seconds for info in infos if info.result)
        name = ENSEMBLE if run.members else infos[0].model.name
        return Outcome(name, stored.models[0].parameters, multiply_adds, seconds, scores, seen)

    def _join(self, run: Run) -> None:
        if not (path := self.folder.of(run.name).path).exists():
            run_ensemble([self.folder.of(member.name).path for member in run.members], path)

    def _request(self, run: Run, info: RunInfo | None) -> Request:
        recipe = run.recipe_with_model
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
        if (init := run.ancestry[0].recipe.init) and (start := run_of(init)):
            folders.append(start)
        earlier = [read_split(folder) for folder in folders if (folder / "split.csv").is_file()]
        if not earlier or test.name != run.data:
            return any(record.location == test.source for record in earlier)
        own = read_split(self.folder.of(run.name).path)
        return Seen(earlier[0], tuple(earlier[1:])).count_in_test_split(own) > 0

    def _scores(self, run: Run, test: TestSet) -> Path:
        suffix = ".real" if self.study.real_labels and test.name == run.data else ""
        suffix += ".val" if self.study.split == "val" else ""
        return self.folder.of(run.name).path / "scores" / (slug(test.name) + suffix)

    def _is_scored(self, run: Run, test: TestSet) -> bool:
        return (self._scores(run, test) / REPORT).exists()  # It is written last.

    def _score(self, run: Run, test: TestSet) -> None:
        out, is_own, source = self._scores(run, test), test.name == run.data, self._source(test.name)
        self.processes.on_first(lambda: shutil.rmtree(out, ignore_errors=True))  # what a kill has left
        is_other_site = run.splitting.holdout_site and self.study.split == "test"
        options = {
            # Named, so that the validation split, which chose the model, never stands in for it.
            "split": self.study.split if is_own else None,
            "kind": "internal" if is_own and not is_other_site else "external",
            "real_labels": self.study.real_labels if is_own else None,
            "device": run.recipe.device,
            "resamples": 0,
            "pictures": False,
        }
        model = self.folder.of(run.name).path
        run_evaluation({model.name: model}, {source.name: (test.source, source)}, out, EvaluateOptions.parse(options))
