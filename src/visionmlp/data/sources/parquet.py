"""A Parquet file or a folder of them. The image column holds file names, or the files, as Hugging Face stores them."""

import io
import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

from visionmlp.config.data import DataOptions
from visionmlp.core.errors import UserError, first_line, listed
from visionmlp.core.findings import Question
from visionmlp.core.naming import option
from visionmlp.data.files.listing import archive_of
from visionmlp.data.files.locating import Locator, locator_at
from visionmlp.data.files.members import Archive, ArchiveMember, UnreadableMember
from visionmlp.data.files.parquet_cells import TemporaryCopy, members_of, open_parquet
from visionmlp.data.manifest import Manifest
from visionmlp.data.sources.columns import find_columns, roles_in
from visionmlp.data.sources.shards import manifest_of_shards
from visionmlp.data.sources.sheets import Sheet
from visionmlp.data.sources.tables import Table, check_row_count
from visionmlp.tasks.cells import Cell, as_cell, cell_text, named, yes_or_no

_NO_BYTES = "its row does not hold the file's bytes"


def read_parquet(
    path: Path, options: DataOptions, content: bytes | None = None, locator: Locator | None = None
) -> Manifest:
    """A file that lies in an archive comes with its `content`, and with the `locator` of the images that it names."""
    archive = Archive.at(archive_of(path) or path, once_by_pillow=True)
    with _opened(path, archive if content is None else content) as table:
        options = _with_image_column(table, options)
        image_columns = find_columns(str(path), table.schema_arrow.names, options)["image"]
        if content and any(_leaf_of(table.schema_arrow.field(at)) for at in image_columns):
            raise UserError(f"{path} holds its images, and lies in an archive. Unpack it.")
        columns = _columns(archive, table, options, TemporaryCopy())
    header, rows = list(columns), _rows(columns.values())
    if _holds_files(rows):
        # A file that is given alone numbers its images, one column after the other. Runs hold those ids.
        ids = []
        for number, row in enumerate(rows):
            for at, cell in enumerate(row):
                if isinstance(cell, ArchiveMember):
                    ids.append(str(image_columns.index(at) * len(rows) + number))
        manifest = manifest_of_shards(path, header, {"": rows}, options, ids)
    else:
        locator = locator or locator_at(options.images or path.parent, options)
        manifest = Sheet(path, Table(header, list(enumerate(rows, 1))), locator, options).read_file()
    return _with_class_names(manifest, table.schema_arrow.metadata, options)


def read_parquet_folder(root: Path, names: Iterable[str], options: DataOptions) -> Manifest:
    header: list[str] = []
    shards: dict[str, list[list[Any]]] = {}
    copy = TemporaryCopy()
    for name in names:
        archive = Archive.at(root / name)
        with _opened(root / name, archive) as table:
            options = _with_image_column(table, options)
            header = header or table.schema_arrow.names
            if sorted(table.schema_arrow.names) != sorted(header):
                raise UserError(
                    f"In {root}, {next(iter(shards))} has the columns {listed(header)}, and {name} has "
                    f"{listed(table.schema_arrow.names)}. Leave one out with {option('exclude')}."
                )
            columns = _columns(archive, table, options, copy)
        shards[name] = _rows(columns[column] for column in header)
        if shards[name] and not _holds_files(shards[name]):
            raise UserError(f"{root / name} holds no image files. If it names them, give it as {option('data')}.")
    return _with_class_names(manifest_of_shards(root, header, shards, options), table.schema_arrow.metadata, options)


def parquet_header(path: Path, content: bytes) -> list[str]:
    with _opened(path, content) as table:
        return table.schema_arrow.names


@contextmanager
def _opened(path: Path, content: Archive | bytes) -> Iterator[Any]:
    try:
        import pyarrow
    except ImportError as error:
        raise UserError(f"{path} needs the package pyarrow: pip install 'visionmlp[parquet]'") from error
    try:
        with content.open() if isinstance(content, Archive) else io.BytesIO(content) as file:
            table = open_parquet(file)
            check_row_count(path, table.metadata.num_rows)
            yield table
    except (OSError, pyarrow.ArrowException) as error:
        raise UserError(f"{path} is damaged, encrypted or not a Parquet file ({first_line(error)}).") from error


def _with_image_column(table: Any, options: DataOptions) -> DataOptions:
    """A column of files comes before one of names, such as `image_file_path`."""
    held = list(filter(_leaf_of, table.schema_arrow))
    likely = [field for field in held if field.name != "id" and "image" in roles_in([field.name], options)]
    # Plain bytes under another name could be anything, such as a hash.
    likely = likely or [field for field in held if field.type.num_fields]
    if options.image_column or len(likely) != 1:
        return options
    return options.model_copy(update={"image_column": likely[0].name})


def _leaf_of(field: Any) -> str | None:
    """Where a column's files are: in itself, or in the `bytes` of Hugging Face's struct."""
    import pyarrow

    kind, leaf = field.type, field.name
    if pyarrow.types.is_struct(kind) and kind.get_field_index("bytes") >= 0:
        kind, leaf = kind.field("bytes").type, f"{leaf}.bytes"
    if pyarrow.types.is_dictionary(kind):
        kind = kind.value_type
    if str(kind) not in ("binary", "large_binary", "binary_view"):
        return None
    return leaf


def _columns(archive: Archive, table: Any, options: DataOptions, copy: TemporaryCopy) -> dict[str, Sequence[Any]]:
    schema = table.schema_arrow
    if len(set(schema.names)) < len(schema.names):
        raise UserError(f"{archive.path} has several columns of one name. Rename all but one.")
    roles = find_columns(archive.path, schema.names, options)
    columns: dict[str, Sequence[Any]] = {}
    for at, field in enumerate(schema):
        if at in roles["image"]:
            columns[field.name] = _image_cells(archive, table, field, copy)
        elif _is_read(field.type, is_label=at in roles.get("label", [])):
            columns[field.name] = _values(archive, table, field.name)
        else:
            columns[field.name] = [None] * table.metadata.num_rows
    return columns


def _rows(columns: Iterable[Sequence[Any]]) -> list[list[Any]]:
    return list(map(list, zip(*columns, strict=True)))


def _holds_files(rows: list[list[Any]]) -> bool:
    return any(isinstance(cell, ArchiveMember) for cell in chain.from_iterable(rows))


def _is_read(kind: Any, is_label: bool) -> bool:
    """Masks, boxes and embeddings are not, since they would fill the memory."""
    import pyarrow

    if "binary" in str(kind) or "tensor" in str(kind):
        return False
    if "list" in str(kind).partition("<")[0]:
        kind = kind.value_type
        return not kind.num_fields and (is_label or not pyarrow.types.is_floating(kind))
    return is_label or not kind.num_fields


def _image_cells(archive: Archive, table: Any, field: Any, copy: TemporaryCopy) -> list[Any]:
    """The files. Where no row holds one, their names."""
    leaf = _leaf_of(field)
    paths = [""] * table.metadata.num_rows
    if not field.type.num_fields and not leaf:
        paths = list(map(cell_text, _values(archive, table, field.name)))
    elif field.type.num_fields and "path" in [inner.name for inner in field.type]:
        column = table.read([f"{field.name}.path"], use_threads=False).column(0)
        paths = list(map(cell_text, map(as_cell, column.flatten()[0].to_pylist())))
    names = [path.replace("\\", "/").strip("/") or str(row) for row, path in enumerate(paths)]
    members = members_of(archive, table, leaf, names, copy) if leaf else []
    if not any(members):
        return list(paths)
    cells: list[Any] = []
    for member, name, path in zip(members, names, paths, strict=True):
        if path and not member:
            member = UnreadableMember(archive, name, 0, 0, _NO_BYTES)
        cells.append(member or "")
    return cells


def _values(archive: Archive, table: Any, name: str) -> list[Cell]:
    column = table.read([name], use_threads=False).column(name)
    if str(column.type) == "float":  # Otherwise the 32-bit 0.1 would be 0.10000000149.
        column = column.cast("string").cast("double")
    cells = list(map(as_cell, column.to_pylist()))
    names = _class_names(table.schema_arrow.metadata, name)
    return named(cells, names, f"The column {name!r} of {archive.path}")


def _with_class_names(manifest: Manifest, metadata: Any, options: DataOptions) -> Manifest:
    names = _class_names(metadata, manifest.label_name)
    if None in map(yes_or_no, names):  # Otherwise they are the answers in a row of labels.
        manifest.class_names = names
    equal = [name for name, count in Counter(names).items() if count > 1 and name not in options.label_map]
    if equal:
        summary = (
            f"Several class numbers of the column {manifest.label_name!r} are named {listed(equal)}. Rename them in "
            f"the file, or make each name one class with {option('label_map', {name: name for name in equal})}."
        )
        manifest.findings.append(Question(summary))
    return manifest


def _class_names(metadata: Any, column: str) -> list[str]:
    """The names that Hugging Face keeps for the numbers of a ClassLabel, or of a list of them."""
    try:
        feature = json.loads(metadata[b"huggingface"])["info"]["features"][column]
        if isinstance(feature, list):  # as `datasets` wrote a list before its version 4
            feature = feature[0]
        return [cell_text(as_cell(name)) for name in feature.get("feature", feature)["names"]]
    except (TypeError, LookupError, ValueError, AttributeError):
        return []
