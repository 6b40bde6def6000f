"""From what the user calls a source to its manifest."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from visionmlp.config.data import DataOptions
from visionmlp.config.yaml_files import read_yaml
from visionmlp.core.errors import UserError, did_you_mean, listed
from visionmlp.core.files import absolute
from visionmlp.core.naming import option
from visionmlp.core.terminal import log
from visionmlp.data.findings import Finding
from visionmlp.data.labels import apply_label_map, labels_of, natural_order, unify_spellings
from visionmlp.data.manifest import Manifest
from visionmlp.data.sources import arrays, builtin, cifar, dataframes, datasets, folders, idx, sheets

_YAML_SUFFIXES = (".yaml", ".yml")
_KINDS = "a folder of class folders, a label sheet (CSV, TSV, XLSX), an .npz file, a YAML file or a built-in name"


class Reader(NamedTuple):
    kind: str
    accepts: Callable[[Any], object]
    read: Callable[[Any, DataOptions], Manifest]


def _folder(test: Callable[[Path], object]) -> Callable[[Any], object]:
    return lambda data: isinstance(data, Path) and data.is_dir() and test(data)


def _file(*suffixes: str) -> Callable[[Any], bool]:
    return lambda data: isinstance(data, Path) and data.name.lower().endswith(suffixes)


# The first reader that accepts the data reads it.
READERS = (
    Reader("built-in", lambda data: isinstance(data, str), builtin.read_builtin),
    Reader("IDX", _folder(idx.idx_files_in), idx.read_idx_folder),
    Reader("CIFAR", _folder(cifar.cifar_folder_in), cifar.read_cifar),
    Reader("class folders", _folder(Path.is_dir), folders.read_folders),
    Reader("sheet", _file(".csv", ".tsv", ".txt", ".xlsx", ".xlsm"), sheets.read_sheet),
    Reader("npz", _file(".npz"), arrays.read_npz),
    Reader("CIFAR", _file(".tar.gz", ".tgz", ".tar"), cifar.read_cifar),
    Reader("DataFrame", dataframes.is_dataframe, dataframes.read_dataframe),
    Reader("arrays", dataframes.is_pair, dataframes.read_pair),
    Reader("Dataset", datasets.is_dataset, datasets.read_dataset),
)


@dataclass(frozen=True, eq=False, repr=False)
class Source:
    """Labelled images, with the options for reading them."""

    origin: str  # what the user named: a built-in name or an absolute path; for an object, its kind in <>
    data: Any  # a built-in name, a Path or a Python object; a YAML file's is what it points to
    options: DataOptions
    given_options: DataOptions  # without those of a YAML file, which is read again when a run resumes

    @property
    def location(self) -> str:
        """Where the data lies. A run stores this."""
        return self.origin if is_in_memory(self.origin) else str(self.data)

    @property
    def name(self) -> str:
        if is_in_memory(self.origin):
            return self.origin.strip("<>")
        path = Path(self.origin)
        return path.name if path.is_dir() else path.stem

    @cached_property
    def manifest(self) -> Manifest:
        manifest = _reader_of(self.data).read(self.data, self.options)
        if not manifest.samples and not manifest.findings:
            raise UserError(f"{self.origin} holds no images.")
        if unused := apply_label_map(manifest, self.options.label_map):
            labels = listed(natural_order(set(labels_of(manifest.samples))))
            manifest.findings.append(Finding(f"The label map names {listed(unused)}, but {self.name} has {labels}."))
        unify_spellings(manifest)
        if not manifest.reading:
            asked = self.options.model_dump(exclude_defaults=True)
            if idle := [option(name) for name in asked if name.endswith("_column") or name == "images"]:
                manifest.findings.append(Finding(f"{self.name} is not a sheet, so it ignores {', '.join(idle)}."))
        return manifest


def is_in_memory(origin: str) -> bool:
    """Whether a source was a Python object, which only its owner can give again."""
    return origin.startswith("<")


def is_source(data: Any) -> bool:
    """Whether `data` is one source, and not a collection of them."""
    return isinstance(data, os.PathLike) or any(reader.accepts(data) for reader in READERS)


def find_source(given: Any, options: DataOptions) -> Source:
    if not isinstance(given, str | os.PathLike):
        return Source(f"<{_reader_of(given).kind}>", given, options, options)
    data = _locate(given, Path())
    if isinstance(data, str) or data.is_dir() or data.suffix.lower() not in _YAML_SUFFIXES:
        return Source(str(data), data, options, options)

    settings = read_yaml(data)
    target = settings.pop("data", None)
    if not isinstance(target, str) or target.lower().endswith(_YAML_SUFFIXES):
        raise UserError(f"{data} needs a line `data: ...` with a folder, a sheet, an .npz file or a built-in set.")
    own = DataOptions.parse({name: value for name, value in settings.items() if value is not None}, data)
    # The file speaks of this source alone, and the command's options of all its sources. So the file wins.
    changes = own.model_dump(exclude_unset=True) | {"label_map": options.label_map | own.label_map}
    if own.images is not None:
        changes["images"] = str(absolute(own.images.replace("\\", "/"), data.parent))
    try:
        located = _locate(target.replace("\\", "/"), data.parent)
    except UserError as error:
        raise UserError(f"{data}: {error}") from None
    return Source(str(data), located, options.model_copy(update=changes), options)


def _locate(source: str | os.PathLike[str], base: Path) -> str | Path:
    path = absolute(source, base)
    exists = source != "" and os.path.exists(path)  # noqa: PTH110 (that one can raise)
    if isinstance(source, str) and (name := builtin.builtin_named(source)):
        if exists and source != name:
            return path
        if exists:
            log.warning(f"Using the built-in set {name}. For the folder of that name, write ./{name}")
        return name
    if not exists:
        hint = did_you_mean(os.fspath(source), builtin.builtin_sources())
        raise UserError(f"{os.fspath(source)!r} does not exist.{hint} A source is {_KINDS}, such as digits.")
    return path


def _reader_of(data: Any) -> Reader:
    for reader in READERS:
        if reader.accepts(data):
            return reader
    if not isinstance(data, Path):
        raise UserError(
            f"{option('data')} cannot be a {type(data).__name__}. Give a path, a pandas DataFrame, (images, labels), "
            "or a torch Dataset that has a length. Of a DataLoader, give its `.dataset`."
        )
    if data.suffix.lower() in (".xls", ".ods", ".numbers"):
        raise UserError(f"{data} is a kind of spreadsheet that is not read. Save it as XLSX or CSV.")
    raise UserError(f"{data} is not a source. Give {_KINDS}; for IDX files, their folder.")
