"""Tables whose values have types: JSON lines and Parquet."""

import io
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from PIL import Image as Pillow

from visionmlp.config.data import DataOptions
from visionmlp.core import limits
from visionmlp.core.errors import UserError, first_line
from visionmlp.core.files import absolute
from visionmlp.core.text import read_text
from visionmlp.data.manifest import Manifest
from visionmlp.data.sources.columns import find_columns
from visionmlp.data.sources.locating import HeldImages, Locator, number_held_images
from visionmlp.data.sources.sheets import manifest_of_file, manifest_of_table
from visionmlp.data.sources.tables import Table, check_row_count, value_text
from visionmlp.images import UnreadableImage
from visionmlp.images.decoding import LazyImage


@dataclass(frozen=True)
class _StoredFile(LazyImage):
    """An image file's bytes, in a cell."""

    name: str
    content: bytes = field(repr=False)

    def fetch(self) -> Any:
        try:
            return Pillow.open(io.BytesIO(self.content))
        except (OSError, ValueError, Pillow.DecompressionBombError) as error:
            raise UnreadableImage("its bytes are not an image that can be read", self.name) from error


def read_json_lines(path: Path, options: DataOptions) -> Manifest:
    text, encoding = read_text(path, options.encoding)
    check_row_count(path, text.count("\n"))
    records = {}
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        try:
            records[number] = json.loads(line)
        except (ValueError, RecursionError) as error:
            raise UserError(f"{path}, line {number}: not valid JSON ({error}). Each line holds one object.") from error
        if not isinstance(records[number], dict):
            raise UserError(f'{path}, line {number}: write an object, such as {{"file_name": "1.png", "label": "a"}}.')
    if not records:
        raise UserError(f"{path} is empty.")
    header = list(dict.fromkeys(key for record in records.values() for key in record))
    rows = [(number, [value_text(record.get(key)) for key in header]) for number, record in records.items()]
    return manifest_of_file(path, Table(header, rows, encoding), _locator(path, options), options)


def read_parquet(path: Path, options: DataOptions) -> Manifest:
    """Its image column holds file names, or the files themselves, as Hugging Face stores them."""
    header, columns = _parquet_columns(path)
    image_columns = find_columns(str(path), header, options)["image"]
    held = [cell.get("bytes") if isinstance(cell, dict) else cell for at in image_columns for cell in columns[at]]
    holds_files = any(isinstance(cell, bytes) for cell in held)
    if holds_files:
        number_held_images(columns, image_columns)
    else:
        for at in image_columns:
            columns[at] = [cell.get("path") if isinstance(cell, dict) else cell for cell in columns[at]]
    rows = ([value_text(cell) for cell in row] for row in zip(*columns, strict=True))
    table = Table(header, list(enumerate(rows, 1)))
    if not holds_files:
        return manifest_of_file(path, table, _locator(path, options), options)
    images = [_StoredFile(f"Image {number} of {path}", content or b"") for number, content in enumerate(held)]
    return manifest_of_table(str(path), table, HeldImages(images), options)


def _locator(path: Path, options: DataOptions) -> Locator:
    return Locator(absolute(options.images or path.parent))


def _parquet_columns(path: Path) -> tuple[list[str], list[Sequence[Any]]]:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError as error:
        raise UserError(f"{path} needs the package pyarrow: pip install 'visionmlp[parquet]'") from error

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            check_row_count(path, file.metadata.num_rows)
            size = sum(file.metadata.row_group(group).total_byte_size for group in range(file.num_row_groups))
            if size > limits.MAX_ARRAY_BYTES:
                raise UserError(f"{path} unpacks to more than {limits.MAX_ARRAY_BYTES / limits.GIB:g} GiB. Divide it.")
            table = file.read()
    except (OSError, pyarrow.ArrowException) as error:
        raise UserError(f"{path} is damaged, or is not a Parquet file ({first_line(error)}).") from error
    columns = []
    for name, column in zip(table.column_names, table.columns, strict=True):
        cells = column.to_pylist()
        if names := _class_names(table.schema.metadata, name):
            cells = [names.get(cell) for cell in cells]  # Hugging Face writes -1 for no label.
        columns.append(cells)
    return table.column_names, columns


def _class_names(metadata: Any, column: str) -> dict[int, str]:
    """The names that Hugging Face keeps for a column's numbers."""
    try:
        return dict(enumerate(json.loads(metadata[b"huggingface"])["info"]["features"][column]["names"]))
    except (TypeError, KeyError, ValueError):
        return {}
