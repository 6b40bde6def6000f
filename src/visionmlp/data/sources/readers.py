"""The table of readers, each of which turns one kind of source into a manifest."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from visionmlp.config.data import DataOptions
from visionmlp.core.errors import UserError
from visionmlp.core.naming import option
from visionmlp.data.manifest import Manifest
from visionmlp.data.sources import (
    archives,
    arrays,
    builtin,
    cifar,
    dataframes,
    datasets,
    folders,
    idx,
    parquet,
    records,
    sheets,
)
from visionmlp.data.sources.shards import PARQUET_SUFFIXES, shards_in
from visionmlp.data.sources.webdataset import read_tar_folder

KINDS = (
    "a folder of class folders or of shards, a label sheet (CSV, TSV, XLSX, JSONL, Parquet), a zip or tar archive, "
    "an .npz file, a YAML file or a built-in name"
)


class Reader(NamedTuple):
    kind: str
    accepts: Callable[[Any], object]
    read: Callable[[Any, DataOptions], Manifest]


def _folder(test: Callable[[Path], object]) -> Callable[[Any], object]:
    return lambda data: isinstance(data, Path) and data.is_dir() and test(data)


def _file(*suffixes: str) -> Callable[[Any], bool]:
    return lambda data: isinstance(data, Path) and data.name.lower().endswith(suffixes)


def _read_shards(root: Path, options: DataOptions) -> Manifest:
    folder = shards_in(root)
    assert folder
    return parquet.read_parquet_folder(folder, options) if folder.is_parquet else read_tar_folder(folder, options)


# The first reader that accepts the data reads it.
READERS = (
    Reader("built-in", lambda data: isinstance(data, str), builtin.read_builtin),
    Reader("IDX", _folder(idx.idx_files_in), idx.read_idx_folder),
    Reader("CIFAR", _folder(cifar.cifar_folder_in), cifar.read_cifar),
    Reader("shards", _folder(shards_in), _read_shards),
    Reader("class folders", _folder(Path.is_dir), folders.read_folders),
    Reader("archive", archives.is_in_archive, archives.read_archive),
    Reader("sheet", _file(".csv", ".tsv", ".txt", ".xlsx", ".xlsm"), sheets.read_sheet),
    Reader("sheet", _file(".jsonl", ".ndjson"), records.read_json_lines),
    Reader("sheet", _file(*PARQUET_SUFFIXES), parquet.read_parquet),
    Reader("npz", _file(".npz"), arrays.read_npz),
    Reader("CIFAR", _file(".tar.gz", ".tgz", ".tar"), cifar.read_cifar),
    Reader("DataFrame", dataframes.is_dataframe, dataframes.read_dataframe),
    Reader("arrays", dataframes.is_pair, dataframes.read_pair),
    Reader("Dataset", datasets.is_dataset, datasets.read_dataset),
)


def reader_of(data: Any) -> Reader:
    for reader in READERS:
        if reader.accepts(data):
            return reader
    if not isinstance(data, Path):
        raise UserError(
            f"{option('data')} cannot be a {type(data).__name__}. Give a path, a pandas DataFrame, (images, labels), "
            "a torch Dataset that has a length, or a list of these. Of a DataLoader, give its `.dataset`."
        )
    if data.suffix.lower() in (".xls", ".ods", ".numbers"):
        raise UserError(f"{data} is a kind of spreadsheet that is not read. Save it as XLSX or CSV.")
    raise UserError(f"{data} is not a source. Give {KINDS}; for IDX files, their folder.")
