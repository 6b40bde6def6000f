"""A sheet's rows as samples. Every faulty row is named, all at once."""

import re
from collections import defaultdict
from collections.abc import Iterator

from visionmlp.config.data import DataOptions
from visionmlp.core.errors import counted, listed
from visionmlp.core.naming import option
from visionmlp.core.task_names import MULTILABEL
from visionmlp.data.findings import Finding
from visionmlp.data.manifest import Sample, SheetRow, split_named
from visionmlp.data.sources.columns import Columns, where_file_names_are
from visionmlp.data.sources.label_columns import LabelColumns
from visionmlp.data.sources.label_lists import EMPTY_LIST
from visionmlp.data.sources.leaving_out import EXCLUDED_ON_REQUEST, NOTHING_KNOWN, UNLABELLED, is_excluded
from visionmlp.data.sources.locating import HeldImages, Locator
from visionmlp.data.sources.tables import Table, cell_at
from visionmlp.data.sources.walking import has_image_suffix

_SPREADSHEET_ERRORS = ("#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!")
# How a spreadsheet saves a long id as CSV. The lost digits merge patients.
_ROUNDED_NUMBER = re.compile(r"\d([.,]\d+)?E\+\d\d")


class Rows:
    """Collects the samples of a sheet's rows, and what is wrong with them."""

    def __init__(
        self, table: Table, columns: Columns, labels: LabelColumns, locator: Locator | HeldImages, options: DataOptions
    ) -> None:
        self.table, self.columns, self.labels, self.locator, self.options = table, columns, labels, locator, options
        self.samples: dict[str, tuple[int, Sample]] = {}
        self.named: set[str] = set()  # every file that a row may mean, faulty or not
        self.problems: list[str] = []
        self.repeats: list[str] = []
        self.missing: list[tuple[str, str]] = []
        self.left_out: list[tuple[str, str]] = []
        self.any_missing = self.any_unlabelled = False
        self.by_length: dict[int, list[int]] = defaultdict(list)  # row numbers, by how many cells they have
        # Only if no name fits as it is written. Otherwise a mask `1.png` could stand in for a missing `1.jpg`.
        names = (name for at in columns["image"] for name in table.column(at) if name)
        self.were_converted = not any(map(locator.find, names))

    def _find(self, name: str) -> list[str]:
        return self.locator.find(name.rpartition(".")[0] if self.were_converted and has_image_suffix(name) else name)

    def add(self, number: int, cells: list[str]) -> None:
        if faults := list(self._workbook_faults(number)):
            self.problems += [f"row {number}: {fault}" for fault in faults]
            return
        values = {role: cell_at(cells, own[0]) for role, own in self.columns.items()}
        images = self.columns["image"]
        filled = [at for at in images if cell_at(cells, at)] or images[:1]  # A patient may lack one eye's image.
        if len(images) > 1 and not values.get("patient"):
            values["patient"] = cell_at(cells, filled[0])  # The images of one row belong together.
        for at in filled:
            self._add_image(
                number, cells, values | {"image": cell_at(cells, at), "label": self.labels.label(cells, at)}
            )

    def _add_image(self, number: int, cells: list[str], values: dict[str, str]) -> None:
        name = values["image"]
        files = self._find(name) if name else []
        self.named.update(files[:5])
        file = files[0] if len(files) == 1 else name
        is_unlabelled = not values["label"] or values["label"] in _SPREADSHEET_ERRORS
        if name and is_excluded(file, self.options):
            self.left_out.append((file, EXCLUDED_ON_REQUEST))
            return
        if self.options.task == MULTILABEL:
            if name and not values["label"]:
                self.left_out.append((file, NOTHING_KNOWN))
                return
        else:
            is_unlabelled |= values["label"] == EMPTY_LIST and self.options.skip_unlabelled
        if is_unlabelled and self.options.skip_unlabelled:
            self.left_out.append((file or f"row {number}", UNLABELLED))
            return
        self.any_unlabelled |= is_unlabelled
        faults = list(self._faults(cells, values))
        if len(files) > 1:
            fitting = listed(files[:5]) + (" and more" if len(files) > 5 else "")
            faults.append(f"{name!r} fits several files: {fitting}; add its folder or extension")
        elif name and not files and self.options.skip_unreadable:
            self.missing.append((name, f"row {number}: there is no such file"))
        elif name and not files:
            self.any_missing = True
            faults.append(f"no file fits {name!r}")
        self.problems += [f"row {number}: {fault}" for fault in faults]
        if files and not faults:
            self._keep(number, file, values, SheetRow(self.table.header, cells))
            self.by_length[len(cells)].append(number)

    @property
    def excluded(self) -> list[tuple[str, str]]:
        """An image that another row labels is not left out."""
        return self.missing + [(name, why) for name, why in dict(self.left_out).items() if name not in self.samples]

    def _workbook_faults(self, number: int) -> Iterator[str]:
        for role, own in self.columns.items():
            for at in own:
                if (number, at) in self.table.uncomputed:
                    yield f"the {role} is a formula with no stored value; open the workbook in Excel, and save it"
                elif role == "image" and (shown := self.table.number_formats.get((number, at))):
                    yield (
                        f"the image is a bare number, which only its number format {shown} shows as a name; "
                        "save the sheet as CSV, or type the names as text"
                    )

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
        at = self.columns["image"][0]
        for cell in cells:
            for index, line in enumerate(cell.splitlines()):
                fields = line.split(self.table.separator)
                # After a lone ditto mark the line break has been trimmed away, and the first line is a whole row.
                is_row = len(fields) > max(at, 1) and (index > 0 or len(fields) == len(self.table.header))
                if is_row and self.locator.find(name := fields[at].strip()):
                    return name
        return None

    def _keep(self, number: int, file: str, values: dict[str, str], row: SheetRow) -> None:
        patient, site = values.get("patient") or None, values.get("site") or None
        split = split_named(values["split"]) if "split" in values else None
        sample = Sample(file, self.locator.image(file), values["label"], patient, site, split, row)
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
                header, images = self.table.header, self.columns["image"]
                summary += (
                    f". The names in its column {listed(header[at] for at in images)} were looked for in and below "
                    f"{self.locator.root}; "
                    f"{option('images')} names another folder, "
                    f"and {option('skip_unreadable', True)} leaves out missing ones"
                )
                if hint := where_file_names_are(header, self.table.rows[0][1], images):
                    summary += "." + hint.removesuffix(".")
            if self.any_unlabelled:
                summary += f". {option('skip_unlabelled', True)} leaves out the images without a label"
                if len(self.labels.used) > len(self.columns["image"]):
                    summary += f", and with {option('task', MULTILABEL)} a row of zeros is an image without a finding"
            yield Finding(f"{summary}:", self.problems, fatal=True)
        if self.were_converted and self.samples:
            number, sample = next(iter(self.samples.values()))
            yield Finding(
                f"No file has the extension that {origin} gives it, so each row takes the file of the same name with "
                f"another, as row {number} takes {sample.id!r}. Make sure that these are the pictures, and not masks."
            )
        if self.repeats:
            yield Finding(
                f"{origin} repeats {counted(len(self.repeats), 'row')}. Each image counts once:", self.repeats
            )
        if self.missing:
            cases = [f"{name} ({reason})" for name, reason in self.missing]
            yield Finding(f"Left out {counted(len(cases), 'missing image')}:", cases)
        if self.table.separator and len(self.by_length) > 1:
            # The header's length counts as the right one even if few rows have it, since most rows may be faulty.
            usual = max(self.by_length, key=lambda size: (size == len(self.table.header), len(self.by_length[size])))
            odd = sorted((row, size) for size, rows in self.by_length.items() if size != usual for row in rows)
            summary = f"Some rows of {origin} do not have {usual} cells, so their values may be in the wrong columns:"
            yield Finding(summary, [f"row {row} has {size}" for row, size in odd])
