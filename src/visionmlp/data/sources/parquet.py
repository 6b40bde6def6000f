"""A Parquet file or a folder of them. The image column holds file names, or the files, as Hugging Face stores them."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from visionmlp.config.data import DataOptions
from visionmlp.core.errors import UserError, first_line, listed
from visionmlp.core.naming import option
from visionmlp.core.terminal import progress
from visionmlp.data.manifest import Manifest
from visionmlp.data.sources.columns import find_columns, roles_in
from visionmlp.data.sources.locating import locator_at
from visionmlp.data.sources.members import Archive, Member, UnreadableMember
from visionmlp.data.sources.parquet_cells import members_of, open_parquet
from visionmlp.data.sources.shards import Shard, ShardFolder, account_for_folder, chosen_shards, manifest_of_shards
from visionmlp.data.sources.sheets import manifest_of_file
from visionmlp.data.sources.tables import Table, check_row_count
from visionmlp.data.sources.typed_cells import column_texts

Cell = str | Member

_NO_BYTES = "its row does not hold the file's bytes"


def read_parquet(path: Path, options: DataOptions) -> Manifest:
    """A file that is given alone numbers its images, one column after the other. Runs hold those ids."""
    with _opened(path, is_alone=True) as (archive, table):
        options = _with_image_column(table, options)
        columns = _columns(archive, table, options)
    header, rows = [name for name, _ in columns], _rows(columns)
    if not any(isinstance(cell, Member) for row in rows for cell in row):
        locator = locator_at(options.images or path.parent, options)
        names = [(number, list(map(str, row))) for number, row in enumerate(rows, 1)]
        return manifest_of_file(path, Table(header, names), locator, options)
    image_columns = find_columns(str(path), header, options)["image"]
    ids = []
    for number, row in enumerate(rows):
        for at, cell in enumerate(row):
            if isinstance(cell, Member):
                ids.append(str(image_columns.index(at) * len(rows) + number))
    return manifest_of_shards(path, header, [Shard("", rows)], options, ids)


def read_parquet_folder(folder: ShardFolder, options: DataOptions) -> Manifest:
    names = chosen_shards(folder, options)
    header: list[str] = []
    shards = []
    with progress("Listing shards", len(names)) as report:
        for done, name in enumerate(names, 1):
            with _opened(folder.root / name) as (archive, table):
                options = _with_image_column(table, options)
                header = header or table.schema_arrow.names
                if sorted(table.schema_arrow.names) != sorted(header):
                    raise UserError(
                        f"In {folder.root}, {names[0]} has the columns {listed(header)}, and {name} has "
                        f"{listed(table.schema_arrow.names)}. Leave one out with {option('exclude')}."
                    )
                columns = sorted(_columns(archive, table, options), key=lambda column: header.index(column[0]))
            shards.append(Shard(name, _rows(columns)))
            if shards[-1].rows and not any(isinstance(cell, Member) for row in shards[-1].rows for cell in row):
                raise UserError(
                    f"{folder.root / name} holds no image files. If it names them, give it as {option('data')}."
                )
            report(done)
    return account_for_folder(manifest_of_shards(folder.root, header, shards, options), folder, options)


def parquet_images(path: Path) -> list[Member]:
    """The files in the image column, for which no label is needed."""
    with _opened(path) as (archive, table):
        options = _with_image_column(table, DataOptions.parse({}))
        if not options.image_column:
            held = [field.name for field in table.schema_arrow if _leaf_of(field)]
            raise UserError(
                f"{path} has several columns of files, {listed(held)}. Name the one to read `image`."
                if held
                else f"{path} holds no image files. If it names them, give their folder."
            )
        cells = _image_cells(archive, table, table.schema_arrow.field(options.image_column))
    return [
        cell if isinstance(cell, Member) else UnreadableMember(archive, cell or str(row), 0, 0, _NO_BYTES)
        for row, cell in enumerate(cells)
    ]


@contextmanager
def _opened(path: Path, is_alone: bool = False) -> Iterator[tuple[Archive, Any]]:
    try:
        import pyarrow
    except ImportError as error:
        raise UserError(f"{path} needs the package pyarrow: pip install 'visionmlp[parquet]'") from error

    archive = Archive.at(path, once_by_pillow=is_alone)
    try:
        with archive.open() as file:
            table = open_parquet(file)
            check_row_count(path, table.metadata.num_rows)
            yield archive, table
    except (OSError, pyarrow.ArrowException) as error:
        raise UserError(f"{path} is damaged, encrypted or not a Parquet file ({first_line(error)}).") from error


def _with_image_column(table: Any, options: DataOptions) -> DataOptions:
    """A column of files comes before one of names, such as `image_file_path`."""
    if options.image_column:
        return options
    held = [field for field in table.schema_arrow if _leaf_of(field)]
    likely = [field for field in held if field.name != "id" and "image" in roles_in([field.name], options)]
    # Plain bytes under another name could be anything, such as a hash.
    likely = likely or [field for field in held if field.type.num_fields]
    return options.model_copy(update={"image_column": likely[0].name}) if len(likely) == 1 else options


def _leaf_of(field: Any) -> str | None:
    """Where a column's files are: in itself, or in the `bytes` of Hugging Face's struct."""
    import pyarrow

    kind, leaf = field.type, field.name
    if pyarrow.types.is_struct(kind) and kind.get_field_index("bytes") >= 0:
        kind, leaf = kind.field("bytes").type, f"{leaf}.bytes"
    if pyarrow.types.is_dictionary(kind):
        kind = kind.value_type
    return leaf if str(kind) in ("binary", "large_binary", "binary_view") else None


def _columns(archive: Archive, table: Any, options: DataOptions) -> list[tuple[str, Sequence[Cell]]]:
    schema = table.schema_arrow
    if len(set(schema.names)) < len(schema.names):
        raise UserError(f"{archive.path} has several columns of one name. Rename all but one.")
    roles = find_columns(archive.path, schema.names, options)
    columns: list[tuple[str, Sequence[Cell]]] = []
    cells: Sequence[Cell]
    for at, field in enumerate(schema):
        if at in roles["image"]:
            cells = _image_cells(archive, table, field)
        elif _is_text(field.type, is_label=at in roles.get("label", [])):
            cells = column_texts(_values(archive, table, field.name))
        else:
            cells = [""] * table.metadata.num_rows
        columns.append((field.name, cells))
    return columns


def _rows(columns: list[tuple[str, Sequence[Cell]]]) -> list[list[Cell]]:
    return [list(row) for row in zip(*(cells for _, cells in columns), strict=True)]


def _is_text(kind: Any, is_label: bool) -> bool:
    """Masks, boxes and embeddings are not read, since they would fill the memory."""
    import pyarrow

    if "list" in str(kind).partition("<")[0]:
        kind = kind.value_type
        if pyarrow.types.is_floating(kind) and not is_label:
            return False
    return not (kind.num_fields or "binary" in str(kind) or "tensor" in str(kind))


def _image_cells(archive: Archive, table: Any, field: Any) -> list[Cell]:
    """The files. Where no row holds one, their names."""
    if not field.type.num_fields:
        paths = [""] * table.metadata.num_rows if _leaf_of(field) else column_texts(_values(archive, table, field.name))
    elif "path" in [inner.name for inner in field.type]:
        column = table.read([f"{field.name}.path"], use_threads=False).column(0)
        paths = column_texts(column.flatten()[0].to_pylist())
    else:
        paths = [""] * table.metadata.num_rows
    leaf = _leaf_of(field)
    names = [path.replace("\\", "/").strip("/") or str(row) for row, path in enumerate(paths)]
    members = members_of(archive, table, leaf, names) if leaf else []
    if not any(members):
        return list(paths)
    cells: list[Cell] = []
    for member, name, path in zip(members, names, paths, strict=True):
        cells.append(member or (UnreadableMember(archive, name, 0, 0, _NO_BYTES) if path else ""))
    return cells


def _values(archive: Archive, table: Any, name: str) -> list[Any]:
    column = table.read([name], use_threads=False).column(name)
    if str(column.type) == "float":  # Otherwise the 32-bit 0.1 would be 0.10000000149.
        column = column.cast("string").cast("double")
    values = column.to_pylist()
    classes: dict[Any, str | None] = dict(enumerate(_class_names(table.schema_arrow.metadata, name)))
    if not classes:
        return values
    count = len(classes)
    classes |= {-1: None, None: None}  # Hugging Face writes -1 for no label.
    try:
        return [[classes[one] for one in cell] if isinstance(cell, list) else classes[cell] for cell in values]
    except KeyError as error:
        raise UserError(
            f"The column {name!r} of {archive.path} holds {error}, and has class names for 0 to {count - 1} only."
        ) from error


def _class_names(metadata: Any, column: str) -> list[str]:
    """The names that Hugging Face keeps for the numbers of a ClassLabel, or of a list of them."""
    try:
        feature = json.loads(metadata[b"huggingface"])["info"]["features"][column]
        if isinstance(feature, list):  # as `datasets` wrote a list before its version 4
            feature = feature[0]
        return list(feature.get("feature", feature)["names"])
    except (TypeError, LookupError, ValueError, AttributeError):
        return []
