"""Label sheets: a row an image. Every faulty row is named, all at once."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from visionmlp.config.data import DataOptions
from visionmlp.core.errors import UserError, counted, listed
from visionmlp.core.files import absolute
from visionmlp.core.naming import option
from visionmlp.core.text import WINDOWS_ENCODING
from visionmlp.data.findings import Finding
from visionmlp.data.labels import alike
from visionmlp.data.manifest import Manifest, Sample, split_named
from visionmlp.data.sources.columns import find_columns
from visionmlp.data.sources.locating import HeldImages, Locator
from visionmlp.data.sources.tables import Table, read_table

_SPREADSHEET_ERRORS = ("#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!")
# How a spreadsheet saves a long id as CSV. The lost digits merge patients.
_ROUNDED_NUMBER = re.compile(r"\d([.,]\d+)?E\+\d\d")
# Headers that may stand for the patient, though too loosely to be taken without asking.
_PATIENT_LIKE = re.compile(r"pa[tcz]ient|subject|participant|case|record|(\b|_)id$", re.IGNORECASE)


def read_sheet(path: Path, options: DataOptions) -> Manifest:
    locator = Locator(absolute(options.images or path.parent))
    return manifest_of_table(str(path), read_table(path, options), locator, options)


def manifest_of_table(origin: str, table: Table, locator: Locator | HeldImages, options: DataOptions) -> Manifest:
    columns = find_columns(origin, table.header, options)
    if options.patients_per_site and not columns.keys() >= {"patient", "site"}:
        raise UserError(f"{option('patients_per_site')} needs a patient and a site column in {origin}.")

    rows = _Rows(table, columns, locator, options)
    for number, cells in table.rows:
        if cells != table.header:  # Joined sheets repeat their header.
            rows.add(number, cells)
    if not rows.samples and not rows.problems and not rows.excluded:
        raise UserError(f"{origin} has a header but no rows.")
    samples = [sample for _, sample in rows.samples.values()]
    used = ", ".join(f"{role} = {table.header[at]!r}" for role, at in columns.items())
    findings = [*rows.findings(origin), *_doubts(origin, table, columns, samples)]
    return Manifest(samples, (), findings, rows.excluded, f"columns: {used}")


class _Rows:
    """Collects the samples of a sheet's rows, and what is wrong with them."""

    def __init__(
        self, table: Table, columns: dict[str, int], locator: Locator | HeldImages, options: DataOptions
    ) -> None:
        self.table, self.columns, self.locator, self.options = table, columns, locator, options
        self.samples: dict[str, tuple[int, Sample]] = {}
        self.problems: list[str] = []
        self.repeats: list[str] = []
        self.excluded: list[tuple[str, str]] = []
        self.any_missing = False
        self.by_length: dict[int, list[int]] = defaultdict(list)  # row numbers, by how many cells they have
        self.maybe_patients: dict[int, list[str]] = {}  # the cells of each unused column that may hold patient ids
        if "patient" not in columns and options.patient_column is None:
            unused = ((at, name) for at, name in enumerate(table.header) if at not in columns.values())
            self.maybe_patients = {at: [] for at, name in unused if _PATIENT_LIKE.search(name)}

    def add(self, number: int, cells: list[str]) -> None:
        values = {role: cells[at] if at < len(cells) else "" for role, at in self.columns.items()}
        faults = list(self._faults(cells, values))
        name = values["image"]
        files = self.locator.find(name) if name else []
        if len(files) > 1:
            faults.append(f"{name!r} fits several files: {listed(files, 5)}; add its folder or extension")
        elif name and not files and self.options.skip_unreadable:
            self.excluded.append((name, f"row {number}: there is no such file"))
        elif name and not files:
            self.any_missing = True
            faults.append(f"no file fits {name!r}")
        self.problems += [f"row {number}: {fault}" for fault in faults]
        if files and not faults:
            self._keep(number, files[0], values)
            self.by_length[len(cells)].append(number)
            for at, seen in self.maybe_patients.items():
                seen += filter(None, cells[at : at + 1])

    def _faults(self, cells: list[str], values: dict[str, str]) -> Iterator[str]:
        if self.table.separator and any(cells[len(self.table.header) :]):
            yield "it has more cells than the header; put quotes around text that holds the separator"
        if self.table.separator and (lost := self._row_inside(cells)):
            yield f"a quotation mark runs on into the row of {lost!r}; remove it"
        for role, value in values.items():
            if not value and role in ("image", "label", "split"):
                yield f"the {role} is blank" + (f" for {values['image']!r}" if values["image"] else "")
            elif value in _SPREADSHEET_ERRORS:
                yield f"the {role} is the spreadsheet error {value}"
            elif "\n" in value or "\r" in value:
                yield f"the {role} runs over several lines; is a quotation mark left open?"
            elif role == "patient" and _ROUNDED_NUMBER.fullmatch(value):
                yield f"a spreadsheet has rounded the patient id to {value}; format the column as text"
            elif role == "split" and not split_named(value):
                remedy = f"{option('split_column', 'none')} ignores the column"
                yield f"the split {value!r} is not train, val or test ({remedy})"

    def _row_inside(self, cells: list[str]) -> str | None:
        """A note may have several lines. But one that names an image is a row, caught between two stray quotes."""
        at = self.columns["image"]
        for cell in cells:
            for index, line in enumerate(cell.splitlines()):
                fields = line.split(self.table.separator)
                # After a lone ditto mark the line break has been trimmed away, and the first line is a whole row.
                is_row = len(fields) > max(at, 1) and (index > 0 or len(fields) == len(self.table.header))
                if is_row and self.locator.find(name := fields[at].strip()):
                    return name
        return None

    def _keep(self, number: int, file: str, values: dict[str, str]) -> None:
        patient, site = values.get("patient") or None, values.get("site") or None
        if patient and self.options.patients_per_site:
            patient = f"{site or ''}/{patient}"
        split = split_named(values["split"]) if "split" in values else None
        sample = Sample(file, self.locator.image(file), values["label"], patient, site, split)
        first_number, first = self.samples.setdefault(file, (number, sample))
        if first is sample:
            return
        where = f"rows {first_number} and {number}: {file!r}"
        clashes = []
        for role in ("label", "patient", "site", "split"):
            one, two = getattr(first, role), getattr(sample, role)
            if one != two:
                clashes.append(f"{where} has two {role}s, {one!r} and {two!r}")
        self.problems += clashes
        if not clashes:
            self.repeats.append(where)

    def findings(self, origin: str) -> Iterator[Finding]:
        if self.problems:
            summary = f"{origin} has {counted(len(self.problems), 'problem')}"
            if self.any_missing:
                column = self.table.header[self.columns["image"]]
                summary += (
                    f". The names in its column {column!r} were looked for in and below {self.locator.root}; "
                    f"{option('images')} names another folder, "
                    f"and {option('skip_unreadable', True)} leaves out missing ones"
                )
            yield Finding(f"{summary}:", self.problems, fatal=True)
        if self.repeats:
            yield Finding(
                f"{origin} repeats {counted(len(self.repeats), 'row')}. Each image counts once:", self.repeats
            )
        if self.excluded:
            cases = [f"{name} ({reason})" for name, reason in self.excluded]
            yield Finding(f"Left out {counted(len(cases), 'missing image')}:", cases)
        if self.table.separator and len(self.by_length) > 1:
            # The header's length counts as the right one even if few rows have it, since most rows may be faulty.
            usual = max(self.by_length, key=lambda size: (size == len(self.table.header), len(self.by_length[size])))
            odd = sorted((row, size) for size, rows in self.by_length.items() if size != usual for row in rows)
            summary = f"Some rows of {origin} do not have {usual} cells, so their values may be in the wrong columns:"
            yield Finding(summary, [f"row {row} has {size}" for row, size in odd])
        if likely := [self.table.header[at] for at, seen in self.maybe_patients.items() if len(set(seen)) < len(seen)]:
            summary = f"{origin} is read without patient ids, so one patient's images may be in several splits."
            advice = f"If {listed(likely)} holds them, use {option('patient_column')}; if not, give it `none`."
            yield Finding(f"{summary} {advice}")


def _doubts(origin: str, table: Table, columns: dict[str, int], samples: list[Sample]) -> Iterator[Finding]:
    if table.encoding == WINDOWS_ENCODING:
        texts = {text for sample in samples for text in (sample.label, sample.site) if text and not text.isascii()}
        if texts:
            summary = f"{origin} is not UTF-8, and was read as Windows-1252. If these look wrong, save it as UTF-8:"
            yield Finding(summary, sorted(texts))
    for role, effect in (("patient", "Each counts as a patient of its own"), ("site", "They belong to no site")):
        if role in columns and (blank := [sample.id for sample in samples if getattr(sample, role) is None]):
            yield Finding(f"The {role} is blank for {counted(len(blank), 'image')}. {effect}:", blank)
    for role in ("patient", "site"):
        if cases := alike({getattr(sample, role) for sample in samples} - {None}):
            summary = f"Some {role}s differ only in case or in how a number is written, and count as separate {role}s:"
            yield Finding(summary, cases)
