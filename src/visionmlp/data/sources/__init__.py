"""From what the user calls a source to its samples. No picture is decoded here."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from visionmlp.config.data import DataOptions
from visionmlp.config.options import read_yaml
from visionmlp.core import limits
from visionmlp.core.errors import UserError, did_you_mean, listed
from visionmlp.core.naming import flag
from visionmlp.core.terminal import log
from visionmlp.data.findings import Finding
from visionmlp.data.labels import apply_label_map, labels_of, natural_order, unify_spellings
from visionmlp.data.manifest import Listing, Sample
from visionmlp.data.reuse import reused
from visionmlp.data.sources.arrays import read_npz, read_npz_images
from visionmlp.data.sources.builtin import builtin_named, builtin_sources
from visionmlp.data.sources.cifar import cifar_folder_in, read_cifar
from visionmlp.data.sources.folders import read_folders
from visionmlp.data.sources.idx import idx_files_in, read_idx_folder
from visionmlp.data.sources.locating import absolute
from visionmlp.data.sources.sheets import read_sheet
from visionmlp.data.sources.walking import is_image, walk

_SHEET_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xlsm")
_YAML_SUFFIXES = (".yaml", ".yml")
_KINDS = "a folder of class folders, a label sheet (CSV, TSV, XLSX), an .npz file, a YAML file or a built-in name"


@dataclass(frozen=True)
class Source:
    origin: str  # what the user named: a built-in name or an absolute path
    data: str | Path  # a built-in name, or where the data lies; a YAML file points elsewhere
    options: DataOptions

    @property
    def name(self) -> str:
        path = Path(self.origin)
        return path.name if path.is_dir() else path.stem

    def read(self) -> Listing:
        return reused(("listing", self.origin), self, self._read)

    def _read(self) -> Listing:
        memory = limits.cache_bytes(self.options.cache_gb)
        if isinstance(self.data, str):
            listing = builtin_sources()[self.data](memory)
        else:
            listing = _read_path(self.data, self.options, memory)
        if not listing.samples and not listing.findings:
            raise UserError(f"{self.origin} holds no images.")
        if unused := apply_label_map(listing, self.options.label_map):
            labels = listed(natural_order(set(labels_of(listing.samples))))
            listing.findings.append(Finding(f"The label map names {listed(unused)}, but {self.name} has {labels}."))
        unify_spellings(listing)
        if not listing.reading:
            asked = self.options.model_dump(exclude_defaults=True)
            if idle := [flag(name) for name in asked if name.endswith("_column") or name == "images"]:
                listing.findings.append(Finding(f"{self.name} is not a sheet, so it ignores {', '.join(idle)}."))
        return listing


def find_source(source: str | os.PathLike[str], options: DataOptions) -> Source:
    data = _locate(source, Path())
    if isinstance(data, str) or data.is_dir() or data.suffix.lower() not in _YAML_SUFFIXES:
        return Source(str(data), data, options)

    settings = read_yaml(data)
    target = settings.pop("data", None)
    if not isinstance(target, str) or target.lower().endswith(_YAML_SUFFIXES):
        raise UserError(f"{data} needs a line `data: ...` with a folder, a sheet, an .npz file or a built-in set.")
    own = DataOptions.parse({name: value for name, value in settings.items() if value is not None}, data)
    # The file speaks of this source alone, and flags of all sources: so the file wins.
    changes = own.model_dump(exclude_unset=True) | {"label_map": options.label_map | own.label_map}
    if own.images is not None:
        changes["images"] = str(absolute(own.images.replace("\\", "/"), data.parent))
    try:
        return Source(str(data), _locate(target.replace("\\", "/"), data.parent), options.model_copy(update=changes))
    except UserError as error:
        raise UserError(f"{data}: {error}") from None


def _locate(source: str | os.PathLike[str], base: Path) -> str | Path:
    path = absolute(source, base)
    exists = source != "" and os.path.exists(path)  # noqa: PTH110 (that one can raise)
    if isinstance(source, str) and (name := builtin_named(source)):
        if exists and source != name:
            return path
        if exists:
            log.warning(f"Using the built-in set {name}. For the folder of that name, write ./{name}")
        return name
    if not exists:
        hint = did_you_mean(os.fspath(source), builtin_sources())
        raise UserError(f"{os.fspath(source)!r} does not exist.{hint} A source is {_KINDS}, such as digits.")
    return path


def _read_path(path: Path, options: DataOptions, memory: float) -> Listing:
    if path.is_dir():
        if idx_files_in(path):
            return read_idx_folder(path)
        cifar = cifar_folder_in(path)
        return read_cifar(cifar) if cifar else read_folders(path)
    name = path.name.lower()
    if name.endswith(_SHEET_SUFFIXES):
        return read_sheet(path, options)
    if name.endswith(".npz"):
        return read_npz(path, memory)
    if name.endswith((".tar.gz", ".tgz", ".tar")):
        return read_cifar(path)
    if name.endswith((".xls", ".ods", ".numbers")):
        raise UserError(f"{path} is a kind of spreadsheet that is not read. Save it as XLSX or CSV.")
    raise UserError(f"{path} is not a source. Give {_KINDS}; for IDX files, their folder.")


def find_images(paths: Iterable[str | os.PathLike[str]]) -> list[Sample]:
    """The images in files, folders (at any depth) and .npz files, without labels. An id starts with the path given."""
    samples = []
    for path in map(Path, paths):
        if path.is_dir():
            files = {file: is_image(file) for _, file in walk(path)}
            if not any(files.values()):
                raise UserError(f"{path} holds no images.")
            if others := [file for file, kept in files.items() if not kept]:
                log.warning(f"Ignored as not images: {listed(others, 3)}.")
            samples += [Sample(file, file) for file, kept in files.items() if kept]
        elif not path.exists():
            raise UserError(f"{path} does not exist.")
        elif path.suffix.lower() == ".npz":
            samples += read_npz_images(path)
        else:
            samples.append(Sample(str(path), str(path)))
    return samples
