"""The study's folder: its lock, and the record of what each of its runs was asked to be."""

import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from visionmlp.artifacts.run_folder import RunFolder
from visionmlp.core.errors import UserError
from visionmlp.core.files import PARTIAL_SUFFIX, check_format_version, read_json, write_json
from visionmlp.studies.adjusting import Study
from visionmlp.studies.runs import Run

FORMAT_VERSION = 1
_LOCK = ".lock"
_CHANGES_SHOWN = 5


@dataclass(frozen=True)
class StudyFolder:
    path: Path

    @property
    def manifest(self) -> Path:
        return self.path / "study.json"

    def of(self, run: Run) -> Path:
        return self.path / "runs" / run.name

    @contextmanager
    def claim(self, study: Study, runs: Sequence[Run]) -> Iterator[None]:
        """Hold the folder. The study may ask for other runs than before, but one that has begun cannot change."""
        self._refuse_other_content()
        lock = FileLock(self.path / _LOCK)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise UserError(f"Another study is writing to {self.path}. Wait for it, or choose another --out.") from None
        except OSError as error:
            raise UserError(f"Cannot write to {self.path}: {error.strerror}.") from error
        try:
            asked = {run.name: run.identity() for run in runs}
            stored = self._stored_runs(study.plan.title) if self.manifest.exists() else {}
            self._clear_failed_starts(name for name in stored if _change(stored[name], asked.get(name)))
            begun = {name: was for name, was in stored.items() if (self.path / "runs" / name).exists()}
            self._refuse_changes(stored, begun, asked)
            # A test set that is left out this time keeps its scores, and so its record.
            known = asked | {name: _with_tests(asked.get(name, was), was["tests"]) for name, was in begun.items()}
            about = {"title": study.plan.title, "caveat": study.caveat, "runs": known}
            write_json(self.manifest, {"format_version": FORMAT_VERSION} | about)
            yield
        finally:
            lock.release()

    def _clear_failed_starts(self, names: Iterable[str]) -> None:
        """A run that failed before it saved any weights holds no work, so its arm may be mended."""
        for name in names:
            run = RunFolder(self.path / "runs" / name)
            if run.manifest.exists() and not any(map(Path.exists, (run.checkpoint, run.model, run.path / "scores"))):
                shutil.rmtree(run.path)

    def _refuse_other_content(self) -> None:
        if self.path.is_file():
            raise UserError(f"{self.path} is a file. --out names a folder for the study.")
        names = [entry.name for entry in self.path.iterdir()] if self.path.is_dir() else []
        if not self.manifest.exists() and any(name != _LOCK and not name.endswith(PARTIAL_SUFFIX) for name in names):
            raise UserError(f"{self.path} is not empty, and holds no study. Choose a new or empty folder for --out.")

    def _stored_runs(self, title: str) -> dict[str, Any]:
        stored = read_json(self.manifest)
        check_format_version(self.manifest, stored.get("format_version"), FORMAT_VERSION)
        runs = stored.get("runs")
        if not isinstance(runs, dict) or not all(map(_is_identity, runs.values())):
            raise UserError(f"{self.manifest} is damaged: it does not describe the study's runs.")
        if stored.get("title") != title:
            raise UserError(f"{self.path} holds another study, {stored.get('title')!r}. Choose another --out.")
        return runs

    def _refuse_changes(self, stored: Mapping[str, Any], begun: Mapping[str, Any], asked: Mapping[str, Any]) -> None:
        changes = [f"{name}: {change}" for name in begun if (change := _change(begun[name], asked.get(name)))]
        if changes:
            more = [f"and {len(changes) - _CHANGES_SHOWN} more"] if len(changes) > _CHANGES_SHOWN else []
            listed = "".join(f"\n  {change}" for change in [*changes[:_CHANGES_SHOWN], *more])
            raise UserError(
                f"The plan, its flags or its data have changed since the runs in {self.path} began. Undo that, "
                f"choose another --out, or delete these runs from {self.path / 'runs'}:{listed}"
            )
        # A run that was deleted and is now another would not be the one that its children started from.
        for name, was in begun.items():
            if (parent := was["settings"].get("init_from")) and _change(stored.get(parent), asked.get(parent)):
                raise UserError(f"{name} started from {parent}, which has changed. Delete it from {self.path} too.")


def _is_identity(value: Any) -> bool:
    return isinstance(value, dict) and all(isinstance(value.get(key), dict) for key in ("settings", "tests"))


def _with_tests(identity: Mapping[str, Any], tests: Mapping[str, Any]) -> dict[str, Any]:
    return {**identity, "tests": {**tests, **identity["tests"]}}


def _change(was: Mapping[str, Any] | None, now: Mapping[str, Any] | None) -> str:
    if was is None or now is None:
        return ""
    before, after = was["settings"], now["settings"]
    settings = [
        f"{name} was {before.get(name, 'not set')} and is now {after.get(name, 'not set')}"
        for name in before | after
        if before.get(name) != after.get(name)
    ]
    data = [name for name, test in was["tests"].items() if now["tests"].get(name, test) != test]
    return "; ".join([*settings, *(f"the {name} has other images or labels, or is read otherwise" for name in data)])
