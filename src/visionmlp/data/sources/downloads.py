"""Fetching a published file. It gets its name in the data folder only once its checksum is right."""

import hashlib
import http.client
import os
import urllib.request
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from visionmlp.core.errors import UserError
from visionmlp.core.files import replacing
from visionmlp.core.terminal import log, progress

_TIMEOUT_SECONDS = 30


class Published(NamedTuple):
    name: str
    url: str
    checksum: str  # MD5 or SHA-256, whichever is published

    def matches(self, path: Path) -> bool:
        digest = hashlib.new("md5" if len(self.checksum) == 32 else "sha256", usedforsecurity=False)
        with path.open("rb") as file:
            return hashlib.file_digest(file, lambda: digest).hexdigest() == self.checksum


def user_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "visionmlp")


def data_folder() -> Path:
    return Path(os.environ.get("VISIONMLP_DATA") or user_cache()).expanduser()


def fetch(files: Sequence[Published], folder: Path) -> list[Path]:
    """The files' paths in `folder`. Those that are not there yet are downloaded."""
    try:
        for file in files:
            path = folder / file.name
            if not path.exists():
                _download(file, path)
            elif not file.matches(path):
                raise UserError(f"{path} is not the published file: its checksum is wrong. Delete it to fetch it anew.")
    except _NoAnswer as error:
        wanted = [f"{file.url} as {folder / file.name}" for file in files if not (folder / file.name).exists()]
        summary = f"The download failed ({error}). Try again, or fetch on another machine and save:"
        raise UserError("\n  ".join([summary, *wanted])) from None
    except OSError as error:
        raise UserError(f"Cannot use {folder}: {error.strerror}. Set VISIONMLP_DATA to another folder.") from error
    return [folder / file.name for file in files]


class _NoAnswer(Exception):
    """The network's failure, as distinct from the disk's."""


def _download(file: Published, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_name(f".{path.name}.lock")):
        if path.exists():  # Another process of this run was first.
            return
        log.info(f"Downloading {file.url}")
        with replacing(path) as partial:
            with partial.open("wb") as out:
                out.writelines(_chunks(file))
            if not file.matches(partial):
                raise _NoAnswer(f"what arrived as {file.name} has the wrong checksum")


def _chunks(file: Published) -> Iterator[bytes]:
    try:
        with urllib.request.urlopen(file.url, timeout=_TIMEOUT_SECONDS) as answer:
            total = answer.length or 1
            with progress(file.name, total) as report:
                while chunk := answer.read(2**20):
                    yield chunk
                    report(0 if answer.length is None else total - answer.length)
    except (OSError, http.client.HTTPException) as error:
        raise _NoAnswer(getattr(error, "reason", None) or error) from error
