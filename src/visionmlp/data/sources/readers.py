"""Which reader takes a source: by its type, by its suffix, or by what a folder or an archive holds."""

import posixpath
import zipfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from visionmlp.config.data import DataOptions
from visionmlp.core import limits
from visionmlp.core.errors import UserError, counted, did_you_mean, listed
from visionmlp.core.findings import Finding, Question
from visionmlp.core.naming import option
from visionmlp.core.terminal import progress
from visionmlp.data.files.listing import (
    JSON_LINES_SUFFIXES,
    PARQUET_SUFFIXES,
    SHEET_SUFFIXES,
    WORKBOOK_SUFFIXES,
    Listing,
    archive_of,
    list_archive,
    list_folder,
    name_inside,
)
from visionmlp.data.files.locating import ArchiveLocator, Locator, locator_at
from visionmlp.data.manifest import Manifest, Sample
from visionmlp.data.sources import arrays, builtin, idx_and_cifar, in_memory, parquet, webdataset
from visionmlp.data.sources.columns import roles_in
from visionmlp.data.sources.delimited import read_delimited
from visionmlp.data.sources.folders import read_class_folders, split_in_name
from visionmlp.data.sources.leaving_out import EXCLUDED_ON_REQUEST, is_excluded
from visionmlp.data.sources.shards import shards_in
from visionmlp.data.sources.sheets import Sheet
from visionmlp.data.sources.tables import Table, json_lines_table, read_workbook
from visionmlp.data.stamps import file_key, is_stored

KINDS = (
    "a folder of class folders or of shards, a label sheet (CSV, TSV, XLSX, JSONL, Parquet), a zip or tar archive, "
    "an .npz file, a YAML file or a built-in name"
)
_NAMED_SHEETS = (*SHEET_SUFFIXES, ".txt")
MOST_SHEETS_TRIED = 20


def _read_folder(root: Path, options: DataOptions) -> Manifest:
    listing = list_folder(root)
    shards = shards_in(listing)
    if shards is None:
        return read_sheets_of_splits(listing, options) or _read_class_folders(listing, options)
    # An excluded shard is not opened, so it may be damaged or have other columns.
    names = [name for name in shards.names if not is_excluded(name, options)]
    if not names:
        raise UserError(f"{option('exclude')} leaves out every shard in {root}.")
    if shards.is_parquet:
        manifest = parquet.read_parquet_folder(root, _counting(names), options)
    else:
        listings = {name: list_archive(root / name) for name in _counting(names)}
        manifest = webdataset.manifest_of_tars(root, listings, options)
    manifest.excluded += [(name, EXCLUDED_ON_REQUEST) for name in shards.names if is_excluded(name, options)]
    manifest.findings += shards.findings()
    return manifest


def _counting(shards: list[str]) -> Iterator[str]:
    with progress("Listing shards", len(shards)) as report:
        for done, name in enumerate(shards, 1):
            yield name
            report(done)


def _read_archive(path: Path, options: DataOptions) -> Manifest:
    """`path` may lead on to a sheet or a folder in the archive."""
    listing, inner = open_archive(path, options.encoding)
    if inner.lower().endswith(_NAMED_SHEETS) and inner in listing.files:
        manifest = read_packed_sheet(listing, inner, options)
    elif inner:
        folder = folder_in(listing, inner)
        manifest = read_sheets_of_splits(folder, options) or _read_class_folders(folder, options)
    elif path.suffix.lower() == ".tar" and webdataset.is_webdataset(listing, options):
        return webdataset.manifest_of_tars(path, {"": listing}, options)
    else:
        manifest = _read_whole_archive(listing, options)
    manifest.findings += listing.findings
    if manifest.unlabelled:
        manifest.unlabelled.findings += listing.findings
    return manifest


def open_archive(path: Path, encoding: str | None) -> tuple[Listing, str]:
    """The whole archive, and the name that `path` has in it."""
    archive = archive_of(path)
    assert archive
    return list_archive(archive, encoding), name_inside(archive, path)


def folder_in(listing: Listing, folder: str) -> Listing:
    inner = listing.below(folder)
    if not inner.images:
        known = {*map(posixpath.dirname, listing.images), *listing.sheets}
        raise UserError(f"{listing.root} has no sheet or folder of images {folder!r}.{did_you_mean(folder, known)}")
    return inner


def _read_whole_archive(listing: Listing, options: DataOptions) -> Manifest:
    """A sheet with labels comes before the folders, since it may also know the patients."""
    if not listing.images and not options.images:
        problem = f"{listing.root} holds no images."
        if listing.others:
            problem += f" It holds {listed(listing.others, 3)}; to read those, unpack it."
        raise UserError(problem)
    # `top` is the folder that was packed. If all images lie side by side, their own folder is the one class.
    folders = set(map(posixpath.dirname, listing.images))
    top = posixpath.commonpath(list(folders) or [""])
    if len(folders) == 1 and not listing.sheets:
        top = posixpath.dirname(top)
    has_class_folders = bool(folders - {top})

    if manifest := read_sheets_of_splits(listing.below(top), options):
        return manifest
    sheets = [name for name in listing.sheets if not is_excluded(name, options)]
    usable = [name for name in sheets[:MOST_SHEETS_TRIED] if _has_labels(listing, name, options)]
    if not usable and (options.label_column or not has_class_folders):
        usable = sheets  # Reading it tells what it lacks, or finds labels under no usual name.
    if len(usable) > 1:
        raise UserError(
            f"{listing.root} holds several sheets: {listed(usable, 5)}. Choose a sheet or a folder of class folders, "
            f"as in {option('data', str(listing.root / usable[0]))}."
        )
    if usable:
        return read_packed_sheet(listing, usable[0], options)
    manifest = _read_class_folders(listing.below(top), options)
    unread = [name for name in sheets if posixpath.dirname(name) != top]  # The folders' reader names the rest.
    if unread:
        example = option("data", str(listing.root / unread[0]))
        summary = f"The labels are the folders' names. To read them from a sheet, name it, as in {example}:"
        manifest.findings.append(Finding(summary, unread))
    return manifest


def _read_class_folders(listing: Listing, options: DataOptions) -> Manifest:
    manifest = read_class_folders(listing, options)
    for name in listing.sheets:
        if "/" in name or manifest.no_labels or is_excluded(name, options):
            continue
        summary = f"The labels are the folders' names, and {name} is not read."
        advice = f"Give it as {option('data')}, or add {option('exclude', [name])}."
        try:
            more = _beyond_folders(listing, name, manifest.samples, options)
        except UserError:  # It is no label sheet, as far as can be told.
            manifest.findings.append(Finding(f"{summary} If it describes the images, give it as {option('data')}."))
        else:
            if more:
                manifest.findings.append(Question(f"{summary} It has {more}. {advice}"))
    return manifest


def _beyond_folders(listing: Listing, name: str, samples: list[Sample], options: DataOptions) -> str:
    """What a sheet says of these images that their folders do not, and that would change a score."""
    if archive_of(listing.root):
        sheet = read_packed_sheet(listing, name, options)
    else:
        sheet = _read_sheet(listing.root / name, options)
    by_file = {file_key(sample.image): sample for sample in samples}
    labels, patients, moved = set(), [], 0
    for row in sheet.samples:
        if is_stored(row.image) and (own := by_file.get(file_key(row.image))):
            labels.add((row.label, own.label))
            patients.append(row.patient)
            moved += row.split not in (None, own.split)
    patients = list(filter(None, patients))
    if len(set(patients)) < len(patients) or (labels and sheet.suspected_columns):
        return "ids that several images share"
    if moved:
        return "a split of its own"
    if not sheet.no_labels and any(len(set(side)) < len(labels) for side in zip(*labels, strict=True)):
        return "other labels"
    return ""


def read_sheets_of_splits(listing: Listing, options: DataOptions) -> Manifest | None:
    """A sheet in each of `train/`, `valid/` and `test/`, as Roboflow and Hugging Face export a set."""
    sheets = defaultdict(list)
    for name in listing.sheets:
        if name.count("/") == 1 and split_in_name(posixpath.dirname(name)) and not is_excluded(name, options):
            sheets[posixpath.dirname(name)].append(name)
    if len(sheets) < 2:
        return None
    homes = {tuple(name.split("/")[:-1][:2]) for name in listing.images}
    splits_with = Counter(home[1] for home in homes if len(home) == 2)
    if sum(count > 1 for count in splits_with.values()) > 1 and not options.label_column:  # Those are classes.
        return None

    parts = {}
    for folder, names in sheets.items():
        # A lone sheet is read even if it has no usual header, so that it is told what it lacks.
        usable = [name for name in names if _has_labels(listing, name, options)] or names
        if len(usable) > 1:
            raise UserError(
                f"{listing.root} holds the sheets {listed(usable)}. Leave one, or {option('exclude')} some."
            )
        if archive_of(listing.root):
            locator: Locator = ArchiveLocator(listing, folder)
        else:
            locator = Locator(listing.root / folder)
        parts[folder] = _read_sheet(listing.root / usable[0], options, _content(listing, usable[0]), locator)

    first = next(iter(parts.values()))
    manifest = replace(first, samples=[], findings=[], excluded=[], suspected_columns=[])
    manifest.reading = f"a sheet in each of {listed(parts)}; {first.reading}"
    for folder, part in parts.items():
        split = None if options.is_off("split") else split_in_name(folder)
        manifest.samples += [replace(one, id=f"{folder}/{one.id}", split=one.split or split) for one in part.samples]
        manifest.excluded += [(f"{folder}/{name}", reason) for name, reason in part.excluded]
        manifest.findings += part.findings
        manifest.suspected_columns += part.suspected_columns
        manifest.no_labels = manifest.no_labels or part.no_labels
    if unread := [name for name in listing.images if name.partition("/")[0] not in parts]:
        manifest.excluded += [(name, "its folder has no sheet") for name in unread]
        manifest.findings.append(
            Finding(f"Left out {counted(len(unread), 'image')} whose folder has no sheet:", unread)
        )
    return manifest


def _content(listing: Listing, name: str) -> bytes | None:
    """Of a sheet in an archive. One on disk is read by its path."""
    file = listing.files[name]
    if isinstance(file, str):
        return None
    return file.read(limits.MAX_SHEET_BYTES)


def _has_labels(listing: Listing, name: str, options: DataOptions) -> bool:
    try:
        path, content = listing.root / name, _content(listing, name)
        if name.lower().endswith(PARQUET_SUFFIXES):
            header = parquet.parquet_header(path, content or path.read_bytes())
        else:
            header = _table(path, options, None, content).header
    except UserError:  # It is named in a warning, or its fault is raised if nothing else gives the labels.
        return False
    return roles_in(header, options) >= {"image", "label"}


def read_packed_sheet(listing: Listing, name: str, options: DataOptions) -> Manifest:
    folder = posixpath.dirname(name)
    while folder and not any(image.startswith(f"{folder}/") for image in listing.images):
        folder = posixpath.dirname(folder)  # as for `labels/all.csv` beside `images/`
    locator = locator_at(options.images, options) if options.images else ArchiveLocator(listing, folder)
    manifest = _read_sheet(listing.root / name, options, _content(listing, name), locator)
    manifest.reading = f"sheet: {name}; {manifest.reading}"
    return manifest


def _read_sheet(
    path: Path, options: DataOptions, content: bytes | None = None, locator: Locator | None = None
) -> Manifest:
    """A sheet that lies in an archive comes with its `content`, and with the `locator` of its images."""
    if path.name.lower().endswith(PARQUET_SUFFIXES):
        return parquet.read_parquet(path, options, content, locator)
    locator = locator or locator_at(options.images or path.parent, options)
    return Sheet(path, _table(path, options, locator, content), locator, options).read_file()


def _table(path: Path, options: DataOptions, locator: Locator | None, content: bytes | None) -> Table:
    name = path.name.lower()
    if name.endswith(JSON_LINES_SUFFIXES):
        return json_lines_table(path, options, content)
    # A workbook may have been renamed to .csv.
    is_zip = zipfile.is_zipfile(path) if content is None else content.startswith(b"PK\x03\x04")
    if is_zip or name.endswith(WORKBOOK_SUFFIXES):
        return read_workbook(path, options, content)
    return read_delimited(path, options, locator, content)


class Reader(NamedTuple):
    kind: str
    accepts: Callable[[Any], object]
    read: Callable[[Any, DataOptions], Manifest]


def _path(test: Callable[[Path], object]) -> Callable[[Any], object]:
    return lambda data: isinstance(data, Path) and test(data)


def _file(*suffixes: str) -> Callable[[Any], object]:
    return lambda data: isinstance(data, Path) and data.name.lower().endswith(suffixes)


# The first reader that accepts the data reads it.
READERS = (
    Reader("built-in", lambda data: isinstance(data, str), builtin.read_builtin),
    Reader("IDX", _path(idx_and_cifar.idx_files_in), idx_and_cifar.read_idx_folder),
    Reader("CIFAR", _path(idx_and_cifar.is_cifar), idx_and_cifar.read_cifar),
    Reader("folder", _path(Path.is_dir), _read_folder),
    Reader("archive", _path(archive_of), _read_archive),
    Reader("Parquet", _file(*PARQUET_SUFFIXES), parquet.read_parquet),
    Reader("sheet", _file(*_NAMED_SHEETS), _read_sheet),
    Reader("npz", _file(".npz"), arrays.read_npz),
    Reader("DataFrame", in_memory.is_dataframe, in_memory.read_dataframe),
    Reader("arrays", in_memory.is_pair, in_memory.read_pair),
    Reader("Dataset", in_memory.is_dataset, in_memory.read_dataset),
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
