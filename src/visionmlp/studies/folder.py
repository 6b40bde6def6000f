"""The study's folder, in which a run that has begun can no longer change. Several workers may share it.

A worker claims a run with a file that it keeps touching. The system's own locks would not do: many clusters lack them,
or keep them to one machine.
"""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from filelock import SoftFileLease, Timeout

from visionmlp.artifacts.run_folder import RunFolder
from visionmlp.artifacts.split_file import read_split
from visionmlp.artifacts.study_file import RunIdentity, StudyInfo
from visionmlp.core.errors import UserError, indented
from visionmlp.core.files import LOCK_NAME, RUN_FILE, contents_of, mark_outputs, remove
from visionmlp.core.naming import option
from visionmlp.studies.adjusting import LearntLabels, Study
from visionmlp.studies.runs import Run, slug

# A claim that is seen untouched for this long is free. It is longer than NFS keeps a file's time, or a dead machine's
# lock. That of a dead process on the same machine is free at once.
CLAIM_SECONDS = 120
_CLAIMS = ".claims"
_CHANGES_SHOWN = 5


@dataclass(frozen=True)
class StudyFolder:
    path: Path
    # Each knows since when it has seen another worker's claim unchanged.
    _leases: dict[str, SoftFileLease] = field(default_factory=dict)

    @property
    def info(self) -> Path:
        return self.path / "study.json"

    def of(self, run_name: str) -> RunFolder:
        return RunFolder(self.path / "runs" / run_name)

    def read_begun(self) -> StudyInfo | None:
        """study.json, if one of its runs has begun. Until then, the study is bound by nothing."""
        if not self.info.is_file():
            return None
        info = StudyInfo.read(self.info)
        if any(self.of(name).path.exists() for name in info.runs):
            return info
        return None

    def check_is_ours(self) -> None:
        if self.path.is_file():
            raise UserError(f"{self.path} is a file. {option('out')} names a folder for the study.")
        contents = set(contents_of(self.path)) - {_CLAIMS}
        if contents and self.info.name not in contents:
            raise UserError(
                f"{self.path} is not empty, and holds no study. Choose a new or empty folder for {option('out')}."
            )

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Hold the study's own files for a moment, after any other worker."""
        try:
            lease = self._lease("study").acquire()
        except OSError as error:
            raise UserError(f"Cannot write to {self.path}: {error.strerror}.") from error
        with lease:
            yield

    def record(self, study: Study, runs: Sequence[Run]) -> None:
        """Write study.json, within `writing`. The study may ask for other runs than before."""
        asked = {run.name: run.identity() for run in runs}
        kept = (self.read_begun() or study.plan).model_dump(include={"default_model", "seeds_draw_splits"})
        info = StudyInfo(title=study.plan.title, caveat=study.caveat, runs=asked, **kept)
        for name, was in self._begun_runs(info).items():
            # A test set that is left out this time keeps its scores, and so its record.
            now = asked.get(name, was)
            info.runs[name] = now.model_copy(update={"tests": was.tests | now.tests})
        mark_outputs(self.path)
        info.write(self.info)

    def claim(self, name: str, study: Study, runs: Sequence[Run]) -> bool:
        """Take the run `name` until `release`, unless another worker has it."""
        if not self._try_lease(name):
            return False
        try:
            with self.writing():
                self.record(study, runs)  # A worker that has other flags may have written it since.
                run, lock = self.of(name), self.of(name).path / LOCK_NAME
                # Where the system has no locks, that of a run names its owner, and outlives one on another machine.
                if lock.is_file() and lock.stat().st_size:
                    remove(lock if run.info.exists() else run.path)
                run.path.mkdir(parents=True, exist_ok=True)  # From now on, its settings bind every worker.
        except BaseException:
            self._lease(name).release()
            raise
        return True

    def release(self, name: str) -> None:
        path = self.of(name).path
        if not contents_of(path):  # It failed before it began, so its arm may be mended.
            shutil.rmtree(path, ignore_errors=True)
        self._lease(name).release()

    def _lease(self, name: str) -> SoftFileLease:
        if name not in self._leases:
            file = self.path / _CLAIMS / name.replace("/", ".")
            self._leases[name] = SoftFileLease(file, lease_duration=CLAIM_SECONDS)
        return self._leases[name]

    def _try_lease(self, name: str) -> bool:
        with suppress(Timeout):
            self._lease(name).acquire(blocking=False)
            return True
        return False

    def sibling_on(self, data: str) -> Path | None:
        """A run on this data set that has drawn its split. Arms and folds must all be drawn by the same rules."""
        begun = sorted(self.path.glob(f"runs/*/{slug(data)}.*/split.json"))
        return begun[0].parent if begun else None

    def learnt_labels(self, study: Study) -> dict[str, LearntLabels]:
        learnt = {}
        for data in study.plan.data:
            begun = sorted(self.path.glob(f"runs/*/{slug(data)}.*/{RUN_FILE}"))
            if begun and (begun[0].parent / "split.csv").exists():
                run = RunFolder(begun[0].parent)
                info = run.read_info()
                outputs = info.model.arguments.get("num_classes")
                learnt[data] = LearntLabels(info.data_options.task, read_split(run.path), outputs)
        return learnt

    def _begun_runs(self, asked: StudyInfo) -> dict[str, RunIdentity]:
        """As study.json has them. It is an error if one of them is now `asked` to be something else."""
        if not self.info.exists():
            return {}
        stored = StudyInfo.read(self.info)
        if stored.title != asked.title:
            raise UserError(f"{self.path} holds another study, {stored.title!r}. Choose another {option('out')}.")
        changed, begun = {}, {}
        for name, was in stored.runs.items():
            run = self.of(name)
            if change := _change(was, asked.runs.get(name, was)):
                changed[name] = change
                # A run that failed before it saved any weights holds no work, so its arm may be fixed.
                has_work = any(map(Path.exists, (run.checkpoint, run.model, run.path / "scores")))
                if run.info.exists() and not has_work and self._try_lease(name):
                    shutil.rmtree(run.path)
                    self._lease(name).release()
            if run.path.exists():
                begun[name] = was
        if changes := [f"{name}: {changed[name]}" for name in begun if name in changed]:
            raise UserError(
                f"The plan, its settings or its data have changed since the runs in {self.path} began. Undo that, "
                f"choose another {option('out')}, or delete these runs from {self.path / 'runs'}:"
                + indented(changes, _CHANGES_SHOWN)
            )
        # A parent that was deleted and is trained again with other settings is not what its children started from.
        for name, was in begun.items():
            parent = was.settings.get("init_from")
            if parent in changed:
                raise UserError(f"{name} started from {parent}, which has changed. Delete it from {self.path} too.")
        return begun


def _change(was: RunIdentity, now: RunIdentity) -> str:
    changes = []
    for name in was.settings | now.settings:
        if was.settings.get(name) != now.settings.get(name):
            before, after = was.settings.get(name, "not set"), now.settings.get(name, "not set")
            changes.append(f"{name} was {before} and is now {after}")
    for name, test in was.tests.items():
        if now.tests.get(name, test) != test:
            changes.append(f"the {name} has other images or labels, or is read otherwise")
    return "; ".join(changes)
