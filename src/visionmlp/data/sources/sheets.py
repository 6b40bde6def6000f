"""Label sheets: which columns a table is read by, and what is doubtful about them."""

import zipfile
from collections.abc import Iterator
from pathlib import Path

from visionmlp.config.data import DataOptions
from visionmlp.core.errors import UserError, counted, listed
from visionmlp.core.naming import option
from visionmlp.core.text import GUESSED_ENCODINGS, WESTERN
from visionmlp.data.findings import Finding, PatientHint, Question
from visionmlp.data.labels import alike
from visionmlp.data.manifest import Manifest, Sample
from visionmlp.data.sources.columns import ROLES, Columns, find_columns
from visionmlp.data.sources.delimited import read_delimited
from visionmlp.data.sources.id_columns import may_be_patients_and_not_sites, may_hold_patients
from visionmlp.data.sources.label_columns import LabelColumns, find_label_columns
from visionmlp.data.sources.leaving_out import is_excluded
from visionmlp.data.sources.locating import HeldImages, Locator, locator_at
from visionmlp.data.sources.rows import Rows
from visionmlp.data.sources.tables import Table
from visionmlp.data.sources.workbooks import read_workbook

_UNNAMED_IMAGES_SHOWN = 10


def read_sheet(path: Path, options: DataOptions) -> Manifest:
    locator = locator_at(options.images or path.parent, options)
    is_workbook = path.suffix.lower() in (".xlsx", ".xlsm") or zipfile.is_zipfile(path)
    table = read_workbook(path, options) if is_workbook else read_delimited(path, options, locator)
    return manifest_of_file(path, table, locator, options)


def manifest_of_file(path: Path, table: Table, locator: Locator, options: DataOptions) -> Manifest:
    """A sheet on disk is also compared with the images around it. A DataFrame is often a choice among them."""
    manifest, named = _read(str(path), table, locator, options)
    if unnamed := [name for name in locator.images_beside(named) if not is_excluded(name, options)]:
        summary = f"No row of {path} names {counted(len(unnamed), 'image')} beside it, which will not be read, such as:"
        manifest.findings.append(Finding(summary, unnamed[:_UNNAMED_IMAGES_SHOWN]))
    return manifest


def manifest_of_table(origin: str, table: Table, locator: Locator | HeldImages, options: DataOptions) -> Manifest:
    return _read(origin, table, locator, options)[0]


def _read(origin: str, table: Table, locator: Locator | HeldImages, options: DataOptions) -> tuple[Manifest, set[str]]:
    """The manifest, and the files that the rows name."""
    columns = find_columns(origin, table.header, options, table.rows[0][1] if table.rows else ())
    labels = find_label_columns(origin, table, columns, options.task)
    columns["label"] = labels.used
    if not table.rows:
        raise UserError(f"{origin} has a header but no rows.")
    manifest = Manifest([], label_name=table.header[labels.used[0]])
    unused = [at for at in range(len(table.header)) if not any(at in own for own in columns.values())]
    if question := _ask_about_site(origin, table, columns, labels, options):
        manifest.findings.append(question)
        manifest.as_released["site_column"] = table.header[columns.pop("site")[0]]

    rows = Rows(table, columns, labels, locator, options)
    for number, cells in table.rows:
        rows.add(number, cells)
    manifest.samples = [sample for _, sample in rows.samples.values()]
    manifest.excluded = rows.excluded
    manifest.findings += rows.findings(origin)
    if "patient" in columns:
        manifest.patient_ids = "a column"
    elif len(columns["image"]) > 1:
        manifest.patient_ids = "the rows"
    if "patient" not in columns and options.patient_column is None:
        manifest.findings += _hint_from_columns(origin, table, unused, labels)
    if options.encoding is None and table.encoding in GUESSED_ENCODINGS:
        manifest.findings += _show_guessed_text(origin, GUESSED_ENCODINGS[table.encoding], manifest.samples)
        if table.encoding != WESTERN:
            manifest.as_released["encoding"] = WESTERN
    manifest.findings += _doubts(columns, manifest.samples, options)
    used = [f"{role} = {listed(table.header[at] for at in columns[role])}" for role in ROLES if role in columns]
    manifest.reading = f"columns: {', '.join(used)}"
    return manifest, rows.named


def _ask_about_site(
    origin: str, table: Table, columns: Columns, labels: LabelColumns, options: DataOptions
) -> Question | None:
    if "site" not in columns or options.site_column is not None:
        return None
    (at,) = columns["site"]
    sites, name = table.column(at), table.header[at]
    patients = table.column(columns["patient"][0]) if "patient" in columns else []
    if not may_be_patients_and_not_sites(name, sites, patients, _label_of_each_row(table, labels)):
        return None
    return Question(
        f"The column {name!r} of {origin} is named like a site, but has {len(set(sites)):,} values in "
        f"{counted(len(sites), 'row')}, as patient ids do. Say what it holds, with {option('patient_column', name)} "
        f"or {option('site_column', name)}; {option('site_column', 'none')} ignores it."
    )


def _label_of_each_row(table: Table, columns: LabelColumns) -> list[str]:
    image = next(iter(columns.by_image))
    return [columns.label(cells, image) for _, cells in table.rows]


def _hint_from_columns(origin: str, table: Table, unused: list[int], columns: LabelColumns) -> Iterator[Finding]:
    labels = _label_of_each_row(table, columns)
    if likely := [table.header[at] for at in unused if may_hold_patients(table.header[at], table.column(at), labels)]:
        summary = f"{origin} is read without patient ids, so one patient's images may be in several splits."
        advice = f"If {listed(likely)} holds them, use {option('patient_column')}; if not, give it `none`."
        yield PatientHint(f"{summary} {advice}")


def _show_guessed_text(origin: str, encoding: str, samples: list[Sample]) -> Iterator[Finding]:
    if texts := {text for sample in samples for text in (sample.label, sample.site) if text and not text.isascii()}:
        summary = f"{origin} is not UTF-8, and was read as {encoding}, which is a guess."
        yield Finding(f"{summary} If these look wrong, give {option('encoding')}:", sorted(texts))


def _doubts(columns: Columns, samples: list[Sample], options: DataOptions) -> Iterator[Finding]:
    for role, effect in (("patient", "Each counts as a patient of its own"), ("site", "They belong to no site")):
        if role in columns and (blank := [sample.id for sample in samples if getattr(sample, role) is None]):
            yield Finding(f"The {role} is blank for {counted(len(blank), 'image')}. {effect}:", blank)
    patients = set()
    for sample in samples:
        if sample.patient:
            patients.add(f"{sample.site or ''}/{sample.patient}" if options.patients_per_site else sample.patient)
    for role, names in (("patient", patients), ("site", {sample.site for sample in samples if sample.site})):
        if cases := alike(names):
            summary = f"Some {role}s differ only in case, in spacing or in how a number is written"
            yield Finding(f"{summary}, and count as separate {role}s:", cases)
