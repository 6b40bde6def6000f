"""One run: training it, scoring it on each test set, and reading back what it left."""

import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from visionmlp.artifacts.run_folder import RunFolder
from visionmlp.artifacts.split_file import SavedSplit
from visionmlp.config.data import DataOptions
from visionmlp.config.recipe import MachineSettings
from visionmlp.core.errors import UserError
from visionmlp.core.files import read_json
from visionmlp.core.processes import Processes
from visionmlp.evaluation import evaluate
from visionmlp.studies.estimate import Network
from visionmlp.studies.folder import StudyFolder
from visionmlp.studies.results import Outcome
from visionmlp.studies.runs import Run, TestSet, slug
from visionmlp.training import train


@dataclass(frozen=True)
class Runner:
    folder: StudyFolder
    real_labels: str | None
    processes: Processes

    def is_finished(self, run: Run) -> bool:
        return all(self._is_scored(run, test) for test in run.tests)

    def finish(self, run: Run) -> None:
        path, own, on_first = self.folder.of(run), run.tests[0], self.processes.on_first
        settings = run.recipe.model_dump() | run.splitting.model_dump() | own.reading.model_dump()
        if on_first(lambda: RunFolder(path).manifest.exists()):
            # It knows its settings, among them a parent's path from before the study's folder moved.
            settings = {name: settings[name] for name in [*MachineSettings.model_fields, *DataOptions.model_fields]}
        elif run.parent:
            settings["init"] = self.folder.of(run.parent).absolute()
        if not on_first(lambda: self._is_scored(run, own)):
            train(own.source, path, resume=True, **settings)
        for test in run.tests:
            self._score(run, test)

    def outcome(self, run: Run) -> Outcome:
        manifest = RunFolder(self.folder.of(run)).read_manifest()
        model, (height, width) = manifest["model"], manifest["preprocessing"]["size"]
        multiply_adds = None
        with suppress(RuntimeError, UserError):  # A few of timm's models cannot run without real weights.
            multiply_adds = Network(model["name"], model["arguments"], (height, width)).cost().multiply_adds
        try:
            results = {test.name: read_json(self._scores(run, test) / "metrics.json") for test in run.tests}
            sets = {name: result["sets"][0] for name, result in results.items()}
            return Outcome(
                model["name"],
                results[run.data]["models"][0]["parameters"],
                multiply_adds,
                manifest["result"]["seconds"],
                {name: {key: one["metrics"][key]["value"] for key in one["metrics"]} for name, one in sets.items()},
                {test.name: sets[test.name]["seen"]["pictures"] + self._learnt_before(run, test) for test in run.tests},
            )
        except (LookupError, TypeError) as error:
            raise UserError(f"The scores in {self.folder.of(run)} are damaged. Delete its folder `scores`.") from error

    def _learnt_before(self, run: Run, test: TestSet) -> int:
        """The test images that the runs behind this one's first weights have learnt, as far as their folders tell."""
        folders = [self.folder.of(one) for one in run.ancestry[:-1]]
        if init := run.ancestry[0].recipe.init:
            folders.append(Path(init).parent if Path(init).name == "model" else Path(init))
        earlier = [SavedSplit.read(folder) for folder in folders if (folder / "split.csv").is_file()]
        if not earlier or test.name != run.data:
            return sum(row.part == "train" for split in earlier if split.data == test.source for row in split.rows)
        own = SavedSplit.read(self.folder.of(run))
        return sum(split.count_learnt(own.data, own.rows) for split in earlier)

    def _scores(self, run: Run, test: TestSet) -> Path:
        is_reassessed = self.real_labels and test.name == run.data
        return self.folder.of(run) / "scores" / f"{slug(test.name)}{'.real' if is_reassessed else ''}"

    def _is_scored(self, run: Run, test: TestSet) -> bool:
        return (self._scores(run, test) / "report.html").exists()  # written last

    def _score(self, run: Run, test: TestSet) -> None:
        out, is_own = self._scores(run, test), test.name == run.data
        if self.processes.on_first(lambda: self._is_scored(run, test)):
            return
        self.processes.on_first(lambda: shutil.rmtree(out, ignore_errors=True))  # what a kill has left
        evaluate(
            self.folder.of(run),
            test.source,
            out,
            # Named, so that the validation part, which chose the model, never stands in for it.
            split="test" if is_own else None,
            kind="internal" if is_own and not run.splitting.holdout_site else "external",
            real_labels=self.real_labels if is_own else None,
            device=run.recipe.device,
            resamples=0,
            pictures=False,
            **test.reading.model_dump(exclude_defaults=True),
        )
