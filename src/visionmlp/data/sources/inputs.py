"""The images of one source for a model that exists already. No label is needed, and a table's rows come with them."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

from visionmlp.config.data import DataOptions
from visionmlp.core.errors import UserError, counted, listed
from visionmlp.core.files import absolute
from visionmlp.core.findings import Question, announce
from visionmlp.core.naming import option
from visionmlp.core.terminal import log
from visionmlp.data.files.listing import Listing, archive_of, has_image_suffix, is_special, list_archive, list_folder
from visionmlp.data.manifest import Manifest, Sample
from visionmlp.data.sources import arrays, builtin, patients, readers, webdataset
from visionmlp.data.sources.leaving_out import is_excluded
from visionmlp.data.sources.shards import ShardFolder, image_ids, shards_in
from visionmlp.data.sources.source import YAML_SUFFIXES, find_source
from visionmlp.images import UnreadableImage
from visionmlp.images.decoding import LazyImage

_NOT_A_FILE = "it is a pipe or a device, and not a file"


@dataclass(frozen=True)
class _Unreadable(LazyImage):
    """Fails when its turn comes, so that it is named, and skipped on request, as a damaged file is."""

    path: str
    cause: str

    def fetch(self) -> Any:
        raise UnreadableImage(self.cause, self.path)


def images_in(given: Any, options: DataOptions, prefix: str) -> list[Sample]:
    """An id starts with the path of the folder or file that holds the image, and otherwise with `prefix`."""
    data = given
    if isinstance(given, str | os.PathLike):
        data = Path(given)
        exists = archive_of(data) or data.exists()
        if not exists and not builtin.builtin_named(str(given)):
            raise UserError(f"{data} does not exist.")
        if is_special(data):
            return [Sample(str(data), _Unreadable(str(data), _NOT_A_FILE))]
        if not exists or (data.is_file() and data.suffix.lower() in YAML_SUFFIXES):
            source = find_source(given, options)
            data, options = source.data, source.options

    samples = _read(data, options, prefix)
    if not (options.exclude or options.patient_pattern):
        return samples
    # A pattern must find the same in an image's name as in training, where that does not start with the source's path.
    root = f"{data}{os.sep}" if isinstance(data, Path) else ""
    inside = Manifest([replace(sample, id=sample.id.removeprefix(prefix).removeprefix(root)) for sample in samples])
    if options.patient_pattern and not options.is_off("patient"):
        patients.find_patients(inside, options)
    kept, left_out = [], []
    for sample, own in zip(samples, inside.samples, strict=True):
        if is_excluded(own.id, options):
            left_out.append(sample.id)
        else:
            kept.append(replace(own, id=sample.id))
    if left_out:
        log.warning(f"Left out {counted(len(left_out), 'image')}, for {option('exclude')}: {listed(left_out, 3)}.")
    return kept


def with_patients(samples: list[Sample], options: DataOptions) -> list[Sample]:
    """The images of all inputs, each once, with one id for each person."""
    manifest = Manifest(list(dict.fromkeys(samples)))
    if not any(sample.patient for sample in samples):
        if options.patient_pattern:
            names = listed(sample.id for sample in samples[:3])
            raise UserError(f"{option('patient_pattern', options.patient_pattern)} finds no id in names like {names}.")
        patients.find_patients(manifest, options, will_split=False)  # in DICOM headers
    patients.merge_spellings(manifest, "site")
    if options.patients_per_site:
        manifest.samples = [replace(one, patient=patients.patient_at_site(one)) for one in manifest.samples]
    patients.merge_spellings(manifest, "patient")
    if not options.is_off("site"):
        _refuse_ids_at_two_sites(manifest.samples)
    return manifest.samples


def _refuse_ids_at_two_sites(samples: list[Sample]) -> None:
    sites: dict[str, str] = {}
    for one in samples:
        if one.patient and one.site and sites.setdefault(one.patient, one.site) != one.site:
            raise UserError(
                f"Both {sites[one.patient]!r} and {one.site!r} have a patient {one.patient!r}. If they are two, "
                f"add {option('patients_per_site', True)}, and if one person, {option('site_column', 'none')}."
            )


def _read(data: Any, options: DataOptions, prefix: str) -> list[Sample]:
    reader = next((one for one in readers.READERS if one.accepts(data)), None)
    if reader is None:
        return [Sample(str(data), str(data))]
    if reader.kind == "folder":
        return _in_folder(data, options)
    if reader.kind == "archive":
        return _in_archive(data, options, prefix)
    if reader.kind == "npz":
        return arrays.read_npz_images(data)
    try:
        manifest = reader.read(data, options)
    except UserError as error:
        if not (prefix and reader.kind == "sheet"):
            raise
        # Among several inputs it may be a stray note, which a shell's `*` has brought in.
        return [Sample(str(data), _Unreadable(str(data), str(error).removeprefix(f"{data}: ").rstrip(".")))]
    if reader.kind == "Parquet" and not any(isinstance(sample.image, str) for sample in manifest.samples):
        prefix = f"{data}/"
    return _rows(manifest, prefix)


def _rows(manifest: Manifest, prefix: str) -> list[Sample]:
    """One for each row of a table, even if two name one image. Of several tables, each is a site, as in `train`."""
    announce([finding for finding in manifest.findings if not isinstance(finding, Question)])
    samples, faults = [], []
    for sample in manifest.samples:
        name, image = prefix + sample.id, sample.image
        if sample.row and sample.row.faults:
            faults.append(sample.row.faults[0])
            image = _Unreadable(name, faults[-1].problem)
        samples.append(replace(sample, id=name, image=image, label=None, site=sample.site or prefix[:-1] or None))
    if faults and len(faults) == len(samples):
        raise UserError(f"No row of the table gives an image: {faults[0].problem}. {faults[0].remedy}".rstrip())
    return samples


def _in_folder(root: Path, options: DataOptions) -> list[Sample]:
    listing = list_folder(root, skip_locked=True)
    shards = shards_in(listing)
    if shards is None:
        return _with_sheets_of_splits(listing, options)
    if shards.is_parquet:
        return _rows(readers.reader_of(root).read(root, options), f"{root}/")
    return _in_tars(shards, options)


def _with_sheets_of_splits(listing: Listing, options: DataOptions) -> list[Sample]:
    """Unlike in `train`, an image that no row names is kept."""
    try:
        manifest = readers.read_sheets_of_splits(listing, options)
    except UserError as error:
        log.warning(f"The sheets beside the images are not read. {error}")
        manifest = None
    if manifest is None:
        return _listed(listing)
    folders = {row.id.partition("/")[0] for row in manifest.samples}
    read = [name for name in listing.sheets if name.rpartition("/")[0] in folders]
    # A row may name a file outside the folder.
    named = [Sample(row.image, row.image) for row in manifest.samples if isinstance(row.image, str)]
    return _with_rows(named + _listed(listing, read), manifest.samples, options)


def _in_tars(shards: ShardFolder, options: DataOptions) -> list[Sample]:
    root = shards.root
    listings = {name: list_archive(root / name) for name in shards.names}
    by_shard = {name: list(listing.images.values()) for name, listing in listings.items()}
    members = list(chain.from_iterable(by_shard.values()))
    if not members:
        raise UserError(f"{root} holds no images.")
    announce(list(shards.findings()))
    samples = [Sample(f"{root}/{name}", one) for name, one in zip(image_ids(by_shard), members, strict=True)]
    return _with_rows(samples, _webdataset_rows(root, listings, options), options)


def _in_archive(path: Path, options: DataOptions, prefix: str) -> list[Sample]:
    listing, inner = readers.open_archive(path, options.encoding)
    if inner in listing.images:
        return [Sample(str(path), listing.images[inner])]
    if inner in listing.files:
        return _rows(readers.read_packed_sheet(listing, inner, options), prefix)
    if inner:
        return _with_sheets_of_splits(readers.folder_in(listing, inner), options)
    rows, read = [], []
    if path.suffix.lower() == ".tar":
        rows += _webdataset_rows(path, {"": listing}, options)
    for name in listing.sheets[: readers.MOST_SHEETS_TRIED]:
        with suppress(UserError):  # It is then named among the files that are ignored.
            rows += readers.read_packed_sheet(listing, name, options).samples
            read.append(name)
    return _with_rows(_listed(listing, read), rows, options)


def _webdataset_rows(origin: Path, listings: dict[str, Listing], options: DataOptions) -> list[Sample]:
    try:
        if all(webdataset.is_webdataset(listing, options) for listing in listings.values()):
            return webdataset.manifest_of_tars(origin, listings, options).samples
    except UserError as error:
        log.warning(f"The files beside the images are not read. {error}")
    return []


def _with_rows(samples: list[Sample], rows: list[Sample], options: DataOptions) -> list[Sample]:
    """Each image once: first those that a row names, in the rows' order."""
    if not rows:
        return samples
    by_file, named = {absolute(str(sample.image)): sample for sample in samples}, []
    for row in rows:
        if sample := by_file.pop(absolute(str(row.image)), None):
            named.append(replace(sample, row=row.row, patient=row.patient, site=row.site))
        elif row.image is None and row.patient and not options.is_off("patient"):  # Their answer would lack an image.
            named.append(replace(row, image=_Unreadable(row.id, "its row finds no file"), label=None))
    if faults := [row.row.faults[0].problem for row in rows if row.row and row.row.faults]:
        log.warning(f"A sheet beside the images has {counted(len(faults), 'faulty row')}, such as {faults[0]}.")
    return [*named, *by_file.values()]


def _listed(listing: Listing, sheets_read: Sequence[str] = ()) -> list[Sample]:
    samples, ignored = [], []
    for name, file in listing.files.items():
        if name in listing.images:
            samples.append(Sample(str(file), file))
        elif has_image_suffix(name):
            samples.append(Sample(file, _Unreadable(file, _NOT_A_FILE)))
        elif name not in sheets_read:
            ignored.append(name)
    for folder in listing.locked:
        samples.append(Sample(folder, _Unreadable(folder, "it is a folder that may not be opened")))
    if not samples:
        raise UserError(f"{listing.root} holds no images.")
    announce(listing.findings)
    if ignored:
        log.warning(f"Ignored as not images in {listing.root}: {listed(ignored, 3)}.")
    return samples
