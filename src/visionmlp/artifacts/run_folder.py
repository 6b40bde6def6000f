"""The run folder: its files, its lock, and the request that started it."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from visionmlp.core.errors import UserError
from visionmlp.core.files import PARTIAL_SUFFIX, check_format_version, read_json, write_json

FORMAT_VERSION = 1
_LOCK = ".lock"
_MAPPINGS = ("data_options", "split_options", "requested_recipe", "recipe", "model", "preprocessing")
_REQUIRED: dict[str, type] = {"data": str} | dict.fromkeys(_MAPPINGS, dict)


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def manifest(self) -> Path:
        """Written after the split and before all else: a folder without it holds nothing that took time to make."""
        return self.path / "run.json"

    @property
    def checkpoint(self) -> Path:
        return self.path / "checkpoint.safetensors"

    @property
    def model(self) -> Path:
        return self.path / "model"

    def read_manifest(self) -> dict[str, Any]:
        manifest = read_json(self.manifest)
        check_format_version(self.manifest, manifest.get("format_version"), FORMAT_VERSION)
        if missing := [key for key, kind in _REQUIRED.items() if not isinstance(manifest.get(key), kind)]:
            raise UserError(f"{self.manifest} is damaged: it lacks {', '.join(missing)}.")
        return manifest

    def write_manifest(self, manifest: dict[str, Any]) -> None:
        write_json(self.manifest, {"format_version": FORMAT_VERSION} | manifest)

    @contextmanager
    def claim(self, resume: bool) -> Iterator[None]:
        """Hold the folder for one run. The system frees the lock however the process ends."""
        is_new = not self.path.exists()
        if not (self.path / _LOCK).exists():
            self._refuse_to_overwrite(resume)
        lock = FileLock(self.path / _LOCK)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise UserError(f"Another run is writing to {self.path}. Wait for it, or choose another --out.") from None
        except OSError as error:
            raise UserError(f"Cannot write to {self.path}: {error.strerror}.") from error
        try:
            self._refuse_to_overwrite(resume)
            for leftover in list(self.path.rglob(f".*{PARTIAL_SUFFIX}")):
                shutil.rmtree(leftover) if leftover.is_dir() else leftover.unlink(missing_ok=True)
            yield
        finally:
            if is_new and not self._contents():
                with suppress(OSError):
                    (self.path / _LOCK).unlink()
                    self.path.rmdir()
            lock.release()

    def _contents(self) -> list[str]:
        names = (entry.name for entry in self.path.iterdir()) if self.path.is_dir() else ()
        return [name for name in names if name != _LOCK and not name.endswith(PARTIAL_SUFFIX)]

    def _refuse_to_overwrite(self, resume: bool) -> None:
        if self.path.is_file():
            raise UserError(f"{self.path} is a file. --out names a new folder for the run.")
        if self.manifest.exists():
            if not resume:
                raise UserError(f"{self.path} already holds a run. Continue it with --resume, or choose another --out.")
            return
        # A run that was killed as it began has left its lock and its split.
        began = (self.path / _LOCK).exists()
        if any(not (began and name.startswith("split.")) for name in self._contents()):
            raise UserError(f"{self.path} is not empty, and holds no run. Choose a new or empty folder for --out.")
