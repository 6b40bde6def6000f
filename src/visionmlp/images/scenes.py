"""An image that is taken a window at a time. Of a TIFF, only the tiles or strips under the window are decoded."""

import math
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from visionmlp.core import limits
from visionmlp.images.decoding import decode, explaining_failures
from visionmlp.images.image import Image, UnreadableImage, check_size, frame_index
from visionmlp.images.tiff import TIFF_STARTS, check_compression, frames_of, image_of

# Decoded tiles and strips are kept for the windows beside and below them.
_CACHED_BYTES = 384 * limits.MIB
# ModelPixelScale, ModelTiepoint, ModelTransformation, the three of GeoKeys, and RPCCoefficient.
_GEOREFERENCE = (33550, 33922, 34264, 34735, 34736, 34737, 50844)

Tag = tuple[int, int, int, Any, bool]  # as tifffile writes it: code, type, count, value, and for the first page alone


class Scene:
    """An image that was decoded whole."""

    def __init__(self, image: Image, georeference: list[Tag]) -> None:
        self._image, self.georeference = image, georeference
        self.name, (self.height, self.width) = image.name, image.values.shape[:2]

    def window(self, rows: slice, columns: slice) -> Image:
        cut = {}
        for name in ("values", "opacity", "unshown_band", "missing"):
            if (values := getattr(self._image, name)) is not None:
                cut[name] = values[rows, columns]
        return replace(self._image, **cut)


class _TiffScene(Scene):
    def __init__(self, path: Path, pages: list[Any], mask: Any, georeference: list[Tag]) -> None:
        self.name, self.height, self.width = str(path), pages[0].imagelength, pages[0].imagewidth
        self.georeference = georeference
        self._pages = [_Page(path, page, _CACHED_BYTES // len(pages)) for page in pages]
        self._mask = mask and _Page(path, mask, _CACHED_BYTES // 4)

    def window(self, rows: slice, columns: slice) -> Image:
        with explaining_failures(self.name):
            by_page, stored = zip(*(page.window(rows, columns) for page in self._pages), strict=True)
            image = image_of([page.page for page in self._pages], np.concatenate(by_page, axis=2))
            has_data = np.logical_or.reduce(stored)
            if self._mask:
                has_data &= self._mask.window(rows, columns)[0][..., 0] > 0
        if not has_data.all():
            missing = np.broadcast_to(~has_data[..., None], image.values.shape)
            image.missing = missing if image.missing is None else missing | image.missing
        image.name = self.name
        return image


class _Page:
    """Windows of one page, whose tiles or strips tifffile decodes. It calls both segments."""

    def __init__(self, path: Path, page: Any, cached_bytes: int) -> None:
        self.path, self.page = path, page
        check_compression(page)
        if np.add(page.dataoffsets, page.databytecounts).max() > page.parent.filehandle.size:
            raise UnreadableImage("it is cut short; copy it again")
        self.planes, _, self.height, self.width, self.interleaved = page.shaped
        self.tall, self.wide = page.chunks[:2]
        if not page.is_final:
            check_size(self.tall, self.wide, self.interleaved, page.dtype.itemsize)
        segment_bytes = self.tall * self.wide * self.interleaved * page.dtype.itemsize
        self.segment = lru_cache(max(cached_bytes // segment_bytes, 1))(self._decode)

    def window(self, rows: slice, columns: slice) -> tuple[np.ndarray, np.ndarray]:
        """The values (H, W, bands), and where the file stores any: a sparse one leaves out its empty tiles."""
        page, shape = self.page, (rows.stop - rows.start, columns.stop - columns.start)
        check_size(*shape, page.samplesperpixel, page.dtype.itemsize)
        values = np.zeros((*shape, self.planes, self.interleaved), page.dtype)
        if page.is_final:  # Without compression, one strip may be the whole image.
            dtype = page.dtype.newbyteorder(page.parent.byteorder)
            mapped = np.memmap(self.path, dtype, "r", page.dataoffsets[0], page.shaped)
            values[:] = mapped[:, 0, rows, columns].transpose(1, 2, 0, 3)
            return values.reshape(*shape, -1), np.ones(shape, bool)

        is_stored = np.zeros(shape, bool)
        grid = (self.planes, math.ceil(self.height / self.tall), math.ceil(self.width / self.wide))
        pieces = product(range(self.planes), _pieces(rows, self.tall), _pieces(columns, self.wide))
        for plane, (down, from_rows, to_rows), (across, from_columns, to_columns) in pieces:
            segment = self.segment(int(np.ravel_multi_index((plane, down, across), grid)))
            if segment is not None:
                values[to_rows, to_columns, plane] = segment[0, from_rows, from_columns]
                is_stored[to_rows, to_columns] = True
        return values.reshape(*shape, -1), is_stored

    def _decode(self, index: int) -> np.ndarray | None:
        page, file = self.page, self.page.parent.filehandle
        if not page.databytecounts[index]:
            return None
        file.seek(page.dataoffsets[index])
        content = file.read(page.databytecounts[index])
        return page.decode(content, index, jpegtables=page.jpegtables, jpegheader=page.jpegheader)[0]


def _pieces(span: slice, length: int) -> list[tuple[int, slice, slice]]:
    """For each segment that the span touches: its number, its part, and that part's place in the span."""
    pieces = []
    for number in range(span.start // length, math.ceil(span.stop / length)):
        first = number * length
        start, stop = max(span.start, first), min(span.stop, first + length)
        pieces.append((number, slice(start - first, stop - first), slice(start - span.start, stop - span.start)))
    return pieces


@contextmanager
def open_scene(given: Any, frame: int | None) -> Iterator[Scene]:
    """`given` and `frame` are as for `decode`."""
    with ExitStack() as stack:
        scene = None
        georeference: list[Tag] = []
        if isinstance(given, str | os.PathLike) and Path(given).is_file():
            with explaining_failures(os.fspath(given)), Path(given).open("rb") as file:
                if file.read(4) in TIFF_STARTS:
                    import tifffile

                    tiff = stack.enter_context(tifffile.TiffFile(given, _multifile=False))
                    scene, georeference = _open_tiff(Path(given), tiff, frame)
        # No side is too long, so that a JPEG is not decoded at a smaller size.
        yield scene or Scene(decode(given, limits.MAX_PIXELS, frame), georeference)


def _open_tiff(path: Path, tiff: Any, frame: int | None) -> tuple[Scene | None, list[Tag]]:
    """There is no scene for a TIFF that only `decode` can read, or explain."""
    from tifffile import COMPRESSION, PHOTOMETRIC

    # A slide's other pages are smaller copies of it, and its label.
    frames = [[0]] if frame is None or (tiff.is_svs and not frame) else frames_of(tiff)
    pages = [tiff.pages.get(index, aspage=True) for index in frames[frame_index(frame, len(frames))]]
    page = pages[0]
    georeference: list[Tag] = []
    if page.tags.valueof("Orientation", 1) != 1:  # It is turned upright, which its georeference would not follow.
        return None, georeference
    for tag in tiff.pages.first.tags:
        if tag.code in _GEOREFERENCE:
            value = tag.value
            if isinstance(value, str):  # The keys count its bytes, and tifffile writes no text beyond ASCII.
                tiff.filehandle.seek(tag.valueoffset)
                value = tiff.filehandle.read(tag.count)
            georeference.append((tag.code, tag.dtype, tag.count, value, True))

    is_plain = page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB, PHOTOMETRIC.PALETTE)
    is_plain |= (page.photometric, page.compression) == (PHOTOMETRIC.YCBCR, COMPRESSION.JPEG)
    is_one_of_several = (len(frames) > 1 and not frame) or page.imagedepth > 1
    if not is_plain or is_one_of_several or page.bitspersample < 8:
        return None, georeference
    # GDAL keeps where a JPEG has no data in a page of its own.
    masks = [one for one in tiff.pages if one.is_mask and one.shaped[2:4] == page.shaped[2:4]]
    return _TiffScene(path, pages, masks[0] if masks else None, georeference), georeference
