"""What was found in each file of a source.

After the header comes a record for each file: its thumbnail as `packed` gives it, then any pixels. An index follows, in
checked JSON, and last its position in eight bytes.
"""

import math
import os
import zlib
from collections.abc import Iterable
from contextlib import suppress
from typing import IO, Any, NamedTuple

import numpy as np

from visionmlp.data.cache.folder import AuditCache
from visionmlp.data.cache.results import checked, read_checked
from visionmlp.data.stamps import file_key

Shape = tuple[int, int, int]  # height, width, channels

_INDEX_BYTES = 150  # for each file, roughly
_POSITION_BYTES = 8


class Scanned(NamedTuple):
    fingerprints: tuple[str, ...]  # today's, then any that an earlier release gave the same file
    shape: Shape
    frames: int
    thumbnail: bytes  # packed; empty for a picture that is too small
    pixels: tuple[np.ndarray, ...]  # for keeping in memory: resized, then uncropped
    pixel_bytes: int  # what those take, if that is known, even where they were dropped for lack of memory


class _Layout(NamedTuple):
    """What many records have in common, which the index therefore says once."""

    shape: Shape
    frames: int
    thumbnail_bytes: int
    pixel_shapes: tuple[Shape, ...]
    pixel_bytes: int


class KeptScan:
    """An earlier start's records, by their file's path and stamp. One that is damaged counts as absent."""

    def __init__(self, cache: AuditCache | None, settings: str, dtype: type[np.generic] = np.uint8) -> None:
        """`settings` says how the records' pixels were made."""
        self._cache, self._dtype = cache, np.dtype(dtype)
        self._key = f"scan {cache.scope} {settings}" if cache else ""
        self._file = cache.open(self._key) if cache else None
        self._rows: dict[str, int] = {}
        self.has_pixels = False
        if self._file:
            with suppress(OSError, ValueError):
                self._read_index(self._file, self._key)

    def __len__(self) -> int:
        return len(self._rows)

    def close(self) -> None:
        if self._file:
            self._file.close()

    def find(self, image: Any, stamp: int | None) -> int | None:
        """The number of a file's record, if the file has not changed since."""
        row = None if stamp is None else self._rows.get(file_key(image))
        return row if row is not None and self._stamps[row] == stamp else None

    def least_bytes(self, rows: Iterable[int | None], resized_bytes: int) -> int:
        """What the pixels of these records take at the least."""
        return sum(self._layouts[row].pixel_bytes or resized_bytes for row in rows if row is not None)

    def replace(self, records: Iterable[tuple[str, int, Scanned]], count: int, size: int) -> None:
        """Keep `count` records of `size` bytes in all for the next start. Each comes with its file's path and stamp."""
        if self._cache:
            self._cache.write(self._key, size + count * _INDEX_BYTES, lambda file: _write(file, self._key, records))

    def read(self, row: int) -> Scanned | None:
        assert self._file
        try:
            self._file.seek(self._positions[row])
            record = self._file.read(self._positions[row + 1] - self._positions[row])
        except OSError:
            return None
        if zlib.crc32(record) != self._checksums[row]:
            return None
        shape, frames, start, pixel_shapes, pixel_bytes = self._layouts[row]
        thumbnail, pixels = record[:start], []
        for pixel_shape in pixel_shapes:
            stop = start + math.prod(pixel_shape) * self._dtype.itemsize
            pixels.append(np.ndarray(pixel_shape, self._dtype, record[start:stop]))
            start = stop
        return Scanned(tuple(self._fingerprints[row].split()), shape, frames, thumbnail, tuple(pixels), pixel_bytes)

    def _read_index(self, file: IO[bytes], key: str) -> None:
        end = file.seek(-_POSITION_BYTES, os.SEEK_END)
        start = min(int.from_bytes(file.read(), "little"), end)
        file.seek(start)
        index = read_checked(file, key, end - start)
        layouts = []
        for shape, frames, thumbnail_bytes, pixel_shapes, pixel_bytes in index["layouts"]:
            layouts.append(_Layout(tuple(shape), frames, thumbnail_bytes, tuple(map(tuple, pixel_shapes)), pixel_bytes))
        self.has_pixels = all(layout.pixel_shapes for layout in layouts)
        self._layouts = [layouts[number] for number in index["layout"]]
        self._positions = [*index["position"], start]
        self._stamps, self._checksums, self._fingerprints = index["stamp"], index["checksum"], index["fingerprints"]
        self._rows = {path: row for row, path in enumerate(index["path"])}


def _write(file: IO[bytes], key: str, records: Iterable[tuple[str, int, Scanned]]) -> None:
    columns: dict[str, list[Any]] = {
        name: [] for name in ("path", "stamp", "fingerprints", "layout", "position", "checksum")
    }
    layouts: dict[_Layout, int] = {}
    position = file.tell()
    for path, stamp, scanned in records:
        record = scanned.thumbnail + b"".join(pixels.tobytes() for pixels in scanned.pixels)
        pixel_shapes = tuple(pixels.shape for pixels in scanned.pixels)
        layout = _Layout(scanned.shape, scanned.frames, len(scanned.thumbnail), pixel_shapes, scanned.pixel_bytes)
        number = layouts.setdefault(layout, len(layouts))
        cells = path, stamp, " ".join(scanned.fingerprints), number, position, zlib.crc32(record)
        for column, cell in zip(columns.values(), cells, strict=True):
            column.append(cell)
        position += file.write(record)
    file.write(checked({"layouts": list(layouts), **columns}, key))
    file.write(position.to_bytes(_POSITION_BYTES, "little"))
