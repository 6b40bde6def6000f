"""A zip or tar archive as a source: class folders, a sheet with its images, or one WebDataset shard."""

import posixpath
import tarfile
import zlib
from contextlib import suppress
from itertools import islice
from pathlib import Path

from visionmlp.config.data import DataOptions
from visionmlp.core import limits
from visionmlp.core.errors import UserError, did_you_mean, listed
from visionmlp.core.naming import option
from visionmlp.data.findings import Finding
from visionmlp.data.manifest import Manifest
from visionmlp.data.sources.cifar import is_cifar_file
from visionmlp.data.sources.columns import roles_in
from visionmlp.data.sources.delimited import read_delimited
from visionmlp.data.sources.folders import manifest_of_folders
from visionmlp.data.sources.leaving_out import is_excluded
from visionmlp.data.sources.listing import Listing, archive_of, list_archive, name_inside
from visionmlp.data.sources.locating import ArchiveLocator, Locator, locator_at
from visionmlp.data.sources.records import json_lines_table
from visionmlp.data.sources.sheets import manifest_of_file
from visionmlp.data.sources.tables import Table
from visionmlp.data.sources.walking import has_image_suffix
from visionmlp.data.sources.webdataset import is_webdataset, manifest_of_tars
from visionmlp.data.sources.workbooks import read_workbook

_WORKBOOKS, _JSON_LINES = (".xlsx", ".xlsm"), (".jsonl", ".ndjson")
# A .txt file is seldom the sheet, so it is read only if it is named.
_SHEETS = (".csv", ".tsv", *_WORKBOOKS, *_JSON_LINES)
_MOST_SHEETS_TRIED = 20
_MEMBERS_LOOKED_AT = 20


def is_in_archive(data: object) -> bool:
    """Any archive but CIFAR's, or a path that leads into one."""
    archive = archive_of(data) if isinstance(data, Path) else None
    return archive is not None and not (archive == data and _is_cifar(archive))


def read_archive(path: Path, options: DataOptions) -> Manifest:
    archive = archive_of(path)
    assert archive
    listing = list_archive(archive, options.encoding)
    inner = name_inside(archive, path)
    if inner.lower().endswith((*_SHEETS, ".txt")) and inner in listing.others:
        manifest = _read_sheet(listing, inner, options)
    elif inner:
        manifest = _read_folders(folder_in(listing, inner), options)
    elif archive.suffix.lower() == ".tar" and is_webdataset(listing, options):
        return manifest_of_tars(archive, {"": listing}, options)
    else:
        manifest = _read_whole(listing, options)
    manifest.findings += listing.findings
    return manifest


def folder_in(listing: Listing, folder: str) -> Listing:
    inner = listing.below(folder)
    if not inner.images:
        known = {name.rpartition("/")[0] for name in listing.images}
        known.update(name for name in listing.others if name.lower().endswith(_SHEETS))
        raise UserError(f"{listing.root} has no sheet or folder of images {folder!r}.{did_you_mean(folder, known)}")
    return inner


def _read_whole(listing: Listing, options: DataOptions) -> Manifest:
    """A sheet with labels comes before the folders, since it may also know the patients."""
    sheets = [name for name in listing.others if name.lower().endswith(_SHEETS) and not is_excluded(name, options)]
    if not listing.images and not options.images:
        found = f" It holds {listed(listing.others, 3)}; to read those, unpack it." if listing.others else ""
        raise UserError(f"{listing.root} holds no images.{found}")
    top = _top_folder(listing)
    has_class_folders = any("/" in name.removeprefix(f"{top}/") for name in listing.images)
    usable = [name for name in sheets[:_MOST_SHEETS_TRIED] if _has_labels(listing, name, options)]
    if not usable and (options.label_column or not has_class_folders):
        usable = sheets  # Reading it tells what it lacks, or finds labels under no usual name.
    if len(usable) > 1:
        raise UserError(
            f"{listing.root} holds several sheets: {listed(usable, 5)}. Choose a sheet or a folder of class folders, "
            f"as in {option('data', str(listing.root / usable[0]))}."
        )
    if usable:
        return _read_sheet(listing, usable[0], options)
    manifest = _read_folders(listing.below(top), options)
    if unread := [name for name in sheets if name.rpartition("/")[0] != top]:  # The folders' reader names the rest.
        example = option("data", str(listing.root / unread[0]))
        summary = f"The labels are the folders' names. To read them from a sheet, name it, as in {example}:"
        manifest.findings.append(Finding(summary, unread))
    return manifest


def _top_folder(listing: Listing) -> str:
    """The folder that was packed. If all images lie side by side, their own folder is the one class."""
    folders = {name.rpartition("/")[0] for name in listing.images}
    shared = posixpath.commonpath(list(folders) or [""])
    has_sheet = any(name.lower().endswith(_SHEETS) for name in listing.others)
    return shared.rpartition("/")[0] if len(folders) == 1 and not has_sheet else shared


def _read_folders(listing: Listing, options: DataOptions) -> Manifest:
    images, others = list(listing.images.items()), list(listing.others)
    return manifest_of_folders(listing.root, images, others, listing.folders_in, options)


def _has_labels(listing: Listing, name: str, options: DataOptions) -> bool:
    try:
        header = _table(listing, name, None, options).header
    except UserError:  # It is named in a warning, or its fault is raised if nothing else gives the labels.
        return False
    return roles_in(header, options) >= {"image", "label"}


def _read_sheet(listing: Listing, name: str, options: DataOptions) -> Manifest:
    folder = name.rpartition("/")[0]
    while folder and not any(image.startswith(f"{folder}/") for image in listing.images):
        folder = folder.rpartition("/")[0]  # as for `labels/all.csv` beside `images/`
    locator = locator_at(options.images, options) if options.images else ArchiveLocator(listing, folder)
    manifest = manifest_of_file(listing.root / name, _table(listing, name, locator, options), locator, options)
    manifest.reading = f"sheet: {name}; {manifest.reading}"
    return manifest


def _table(listing: Listing, name: str, locator: Locator | None, options: DataOptions) -> Table:
    path, content = listing.root / name, listing.others[name].read(limits.MAX_SHEET_BYTES)
    if name.lower().endswith(_JSON_LINES):
        return json_lines_table(path, options, content)
    if name.lower().endswith(_WORKBOOKS) or content.startswith(b"PK\x03\x04"):
        return read_workbook(path, options, content)
    return read_delimited(path, options, locator, content)


def _is_cifar(path: Path) -> bool:
    if not path.name.lower().endswith((".tar", ".tar.gz", ".tgz")):
        return False
    names: list[str] = []
    with suppress(OSError, EOFError, tarfile.TarError, zlib.error), tarfile.open(path) as archive:
        for member in islice(archive, _MEMBERS_LOOKED_AT):
            if has_image_suffix(member.name):
                return False
            if is_cifar_file(member.name):
                return True
            names.append(member.name)
    return any("cifar" in name.lower() for name in (path.name, *names))
