"""The image files in a Parquet column, each to be read alone and in any order.

pyarrow can start reading only at a row group, which may be gigabytes. No one way round that suits all writers:

- Uncompressed, as `datasets` writes images, a cell's bytes lie in the file as they are, and their position is noted.
- A small compressed row group, as `datasets` once wrote them, is read whole, and the last few are kept.
- A large one, as pyarrow and pandas write by default, is unpacked to a temporary file. Unpacking all would be simpler,
  but a set of any size from the Hub would then need that size again in the temporary folder.
"""

import os
import sys
import tempfile
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from multiprocessing import reduction
from typing import IO, Any

from visionmlp.core import limits
from visionmlp.core.errors import UserError
from visionmlp.data.files.members import Archive, ArchiveMember

_PLAIN_ENCODINGS = {"PLAIN", "RLE", "BIT_PACKED"}  # The last two only mark the missing values.
_ROWS_AT_ONCE = 16
_GROUPS_KEPT = 8
_SEARCH_STEP = 4096


class TemporaryCopy:
    """Unpacked images, in a file that the system deletes with its last handle, so that not even a kill leaves it."""

    def __init__(self, handle: int | None = None, name: str = "") -> None:
        self._handle, self._name = handle, name  # Workers get the handle, and on Windows the name.
        self._file: IO[bytes] | None = None  # only in the process that made it

    def read(self, start: int, count: int) -> bytes:
        if sys.platform == "win32":
            with os.fdopen(os.open(self._name, os.O_RDONLY | os.O_BINARY | os.O_TEMPORARY), "rb") as file:
                file.seek(start)
                return file.read(count)
        assert self._handle is not None
        return os.pread(self._handle, count, start)

    def append(self, content: bytes) -> int:
        """Gives the position at which `content` starts."""
        try:
            if self._file is None:
                self._file = tempfile.TemporaryFile(prefix="visionmlp-")  # noqa: SIM115 (it lasts as long as `self`)
                self._handle, self._name = self._file.fileno(), str(self._file.name)
                weakref.finalize(self, self._file.close)
            start = self._file.tell()
            self._file.write(content)
            self._file.flush()
        except OSError as error:
            problem = f"Cannot unpack a Parquet file's images in {tempfile.gettempdir()}: {error.strerror}."
            raise UserError(f"{problem} Set TMPDIR to a folder with more room.") from error
        return start

    def __reduce__(self) -> tuple[Any, ...]:
        if sys.platform == "win32" or self._handle is None:
            return TemporaryCopy, (None, self._name)
        return _received, (reduction.DupFd(self._handle),)


def _received(sent: Any) -> TemporaryCopy:
    handle = sent.detach()
    copy = TemporaryCopy(handle)
    weakref.finalize(copy, os.close, handle)
    return copy


@dataclass(frozen=True, slots=True)
class _CopiedCell(ArchiveMember):
    copy: TemporaryCopy
    start: int

    def _read(self, count: int) -> bytes:
        return self.copy.read(self.start, count)


@dataclass(frozen=True, slots=True)
class _CompressedCell(ArchiveMember):
    """Its `size` is that of its row group, which is all that is known without reading it."""

    column: int
    group: int
    row: int

    def _read(self, count: int) -> bytes:
        return _row_group(self.archive, self.column, self.group)[self.row].as_py()[:count]


def open_parquet(file: Any, **settings: Any) -> Any:
    """It reads in small pieces and starts no threads, which a fork would not inherit."""
    import pyarrow.parquet

    settings |= {"buffer_size": limits.MIB, "pre_buffer": False, "page_checksum_verification": True}
    return pyarrow.parquet.ParquetFile(file, **settings)


def members_of(
    archive: Archive, table: Any, leaf: str, names: list[str], copy: TemporaryCopy
) -> list[ArchiveMember | None]:
    """For each row, its file or None. `leaf` is the path of the bytes in the schema, such as `image.bytes`.

    The shards of a set share one `copy`, since each keeps a file open.
    """
    column = [table.schema.column(at).path for at in range(table.metadata.num_columns)].index(leaf)
    members: list[ArchiveMember | None] = []
    for group in range(table.num_row_groups):
        rows = table.metadata.row_group(group).num_rows
        if not rows:
            continue
        chunk = table.metadata.row_group(group).column(column)
        size, own_names = chunk.total_uncompressed_size, names[len(members) : len(members) + rows]
        cells = zip(own_names, _contents(table, leaf, group), strict=True)
        if chunk.compression == "UNCOMPRESSED" and set(chunk.encodings) <= _PLAIN_ENCODINGS:
            members += _located(archive, chunk.data_page_offset, cells)
            continue
        is_small = size <= limits.MAX_HELD_ROW_GROUP_BYTES
        if is_small and chunk.is_stats_set and chunk.statistics.has_null_count and not chunk.statistics.null_count:
            cells = zip(own_names, [b""] * rows, strict=True)  # No cell is empty, so none need be read yet.
        # A cell with no position in the file gets a negative number of its own. Python gives -1 the hash of -2.
        first = -(column + 1) * table.metadata.num_rows + len(members) - 1
        for row, (name, content) in enumerate(cells):
            if content is None:
                members.append(None)
            elif is_small:
                members.append(_CompressedCell(archive, name, first + row, size, column, group, row))
            else:
                members.append(_CopiedCell(archive, name, first + row, len(content), copy, copy.append(content)))
    return members


def _located(archive: Archive, position: int, cells: Iterator[tuple[str, Any]]) -> Iterator[ArchiveMember | None]:
    """Each value is stored as its length in four bytes, and then itself. pyarrow does not tell where."""
    with archive.open() as file:
        for name, content in cells:
            if content is None:
                yield None
                continue
            position = _find(file, len(content).to_bytes(4, "little") + content, position) + 4
            yield ArchiveMember(archive, name, position, len(content))
            position += len(content)


def _find(file: IO[bytes], wanted: bytes, start: int) -> int:
    """At most a page's header lies between one value and the next, so the first try nearly always succeeds."""
    while True:
        file.seek(start)
        stretch = file.read(len(wanted) + _SEARCH_STEP)
        found = stretch.find(wanted)
        if found >= 0:
            return start + found
        if len(stretch) <= len(wanted):
            raise OSError("an image is not where the file's index says")
        start += _SEARCH_STEP


def _contents(table: Any, leaf: str, group: int) -> Iterator[bytes | None]:
    for batch in table.iter_batches(_ROWS_AT_ONCE, [group], [leaf], use_threads=False):
        yield from _bytes_in(batch.column(0)).to_pylist()


def _bytes_in(column: Any) -> Any:
    return column.flatten()[0] if column.type.num_fields else column


@lru_cache(_GROUPS_KEPT)
def _row_group(archive: Archive, column: int, group: int) -> Any:
    footer = _footer(archive)
    chunk = footer.row_group(group).column(column)
    # As a dictionary, a picture that is stored once for many rows also takes its memory once. pyarrow cannot read the
    # delta encodings in that way.
    as_dictionary = [] if "DELTA" in " ".join(chunk.encodings) else [chunk.path_in_schema]
    with archive.open() as file:
        table = open_parquet(file, metadata=footer, read_dictionary=as_dictionary)
        return _bytes_in(table.read_row_group(group, [chunk.path_in_schema], use_threads=False).column(0))


@lru_cache(_GROUPS_KEPT)
def _footer(archive: Archive) -> Any:
    with archive.open() as file:
        return open_parquet(file).metadata
