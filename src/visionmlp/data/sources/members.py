"""A file that lies inside another: in a zip or tar archive, or in a cell of a Parquet table.

A member says where its bytes are and holds nothing open, so threads and workers can all read at once.
"""

import io
import os
from abc import abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from visionmlp.core import limits
from visionmlp.core.errors import UserError, first_line
from visionmlp.data.sources.walking import HEAD_BYTES
from visionmlp.images import UnreadableImage
from visionmlp.images.decoding import LazyImage, OpenFile
from visionmlp.images.other_formats import why_not_read


@dataclass(frozen=True)
class Archive:
    """The outer file, as it was when its members were listed."""

    path: str
    size: int
    written: int
    # A single Parquet file's images were once decoded by Pillow alone, and runs hold fingerprints of that.
    once_by_pillow: bool = False

    @classmethod
    def at(cls, path: Path, once_by_pillow: bool = False) -> "Archive":
        try:
            with path.open("rb") as file:
                status, head = os.fstat(file.fileno()), file.read(HEAD_BYTES)
        except OSError as error:
            raise UserError(f"Cannot read {path}: {error.strerror}.") from error
        if not head:
            raise UserError(f"{path} is empty. Copy or download it again.")
        if (cause := why_not_read(head)) and ("pointer" in cause or "web page" in cause):
            raise UserError(f"{path} cannot be read: {cause}.")
        return cls(str(path), status.st_size, status.st_mtime_ns, once_by_pillow)

    def open(self) -> IO[bytes]:
        """In a file that was written again, a member's position may be that of another image."""
        try:
            file = Path(self.path).open("rb")  # noqa: SIM115 (the caller closes it)
        except OSError as error:
            raise UserError(f"Cannot read {self.path}: {error.strerror}.") from error
        status = os.fstat(file.fileno())
        if (status.st_size, status.st_mtime_ns) != (self.size, self.written):
            file.close()
            raise UserError(f"{self.path} has changed since it was first read. Start or resume again.")
        return file


@dataclass(frozen=True, slots=True)
class Member(LazyImage):
    archive: Archive
    name: str  # its path inside the archive; of a cell without one, its number
    position: int  # no other member of the archive has the same, but for a link to it
    size: int  # unpacked

    @property
    def path(self) -> str:
        """For messages. No such file exists."""
        return f"{self.archive.path}/{self.name}"

    def __str__(self) -> str:
        return self.path

    def read(self, limit: int | None = None) -> bytes:
        """The whole file. It is refused unread if it has more than `limit` bytes."""
        limit = limit or limits.MAX_MEMBER_BYTES
        if self.size > limit:
            sizes = f"{self.size / limits.MIB:,.1f} MiB, and the limit is {limit / limits.MIB:,g} MiB"
            raise UnreadableImage(f"it unpacks to {sizes} for such a file in an archive", self.path)
        return self.head(self.size)

    def head(self, count: int) -> bytes:
        try:
            return self._read(min(count, self.size))
        except UserError:
            raise
        except Exception as error:  # Each decompressor has errors of its own.
            raise UnreadableImage(f"the archive is damaged there ({first_line(error)})", self.path) from error

    def fetch(self) -> OpenFile:
        return OpenFile(io.BytesIO(self.read()), self.path, self.archive.once_by_pillow)

    @abstractmethod
    def _read(self, count: int) -> bytes:
        """The first `count` bytes."""


@dataclass(frozen=True, slots=True)
class PlainMember(Member):
    """Its bytes lie in the archive as they are, from `position` on."""

    def _read(self, count: int) -> bytes:
        with self.archive.open() as file:
            file.seek(self.position)
            return file.read(count)


@dataclass(frozen=True, slots=True)
class UnreadableMember(Member):
    """Fails when its turn comes, so that it is named, and skipped on request, as a damaged file is."""

    cause: str

    def _read(self, count: int) -> bytes:
        raise UnreadableImage(self.cause, self.path)
