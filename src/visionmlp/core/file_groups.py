"""Files that belong together in a folder, and are written all or none, by one writer."""

import os
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from visionmlp.core.errors import UserError
from visionmlp.core.files import PARTIAL_SUFFIX, locking, refuse_overwriting


@dataclass(frozen=True)
class FileGroup:
    folder: Path
    names: tuple[str, ...]  # in the order in which they are written; any but the last may be a folder
    writer: str  # for messages

    def refuse_overwriting(self) -> None:
        if self._inner.is_dir():
            with self._locking():
                self._take_back()
        self._refuse_existing()

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Yield a folder to write in. Its files take their places once all are whole."""
        try:
            with self._into_existing_folder() if self.folder.is_dir() else self._as_new_folder() as staged:
                yield staged
        except (OSError, UserError) as error:
            cause = error if isinstance(error, OSError) else error.__cause__
            if not isinstance(cause, OSError):
                raise
            raise UserError(f"Cannot write to {self.folder}: {cause.strerror}. No file was left there.") from error

    @contextmanager
    def _as_new_folder(self) -> Iterator[Path]:
        """One rename makes the whole folder appear, and fails if another writer was first."""
        staged = self.folder.with_name(f".{self.folder.name}.{os.urandom(4).hex()}{PARTIAL_SUFFIX}")
        try:
            staged.mkdir(parents=True)
            yield staged
            try:
                staged.rename(self.folder)
            except OSError:
                if not self.folder.is_dir():
                    raise
                with self._into_existing_folder() as inner:
                    for name in self.names:
                        (staged / name).rename(inner / name)
        finally:
            shutil.rmtree(staged, ignore_errors=True)

    @contextmanager
    def _into_existing_folder(self) -> Iterator[Path]:
        with self._locking():
            self._take_back()
            self._refuse_existing()
            try:
                self._inner.mkdir()
                yield self._inner
                for name in self.names:
                    (self._inner / name).replace(self.folder / name)
            finally:
                self._take_back()

    def _take_back(self) -> None:
        """Undo a writer that was stopped. If its last file still waits, the missing ones had been moved."""
        if (self._inner / self.names[-1]).exists():
            for name in self.names:
                if not (self._inner / name).exists():
                    _remove(self.folder / name)
            (self._inner / self.names[-1]).unlink()
        shutil.rmtree(self._inner, ignore_errors=True)

    def _refuse_existing(self) -> None:
        refuse_overwriting(*(self.folder / name for name in self.names))

    def _locking(self) -> AbstractContextManager[None]:
        return locking(self.folder, self.writer, f".{self.writer}.lock")

    @property
    def _inner(self) -> Path:
        return self.folder / f".{self.writer}{PARTIAL_SUFFIX}"


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
