"""A table as JSON lines."""

import json
from pathlib import Path

from visionmlp.config.data import DataOptions
from visionmlp.core.errors import UserError
from visionmlp.core.text import read_text
from visionmlp.data.manifest import Manifest
from visionmlp.data.sources.locating import locator_at
from visionmlp.data.sources.sheets import manifest_of_file
from visionmlp.data.sources.tables import Table, check_row_count
from visionmlp.data.sources.typed_cells import column_texts


def read_json_lines(path: Path, options: DataOptions) -> Manifest:
    table = json_lines_table(path, options)
    return manifest_of_file(path, table, locator_at(options.images or path.parent, options), options)


def json_lines_table(path: Path, options: DataOptions, content: bytes | None = None) -> Table:
    text, encoding = read_text(path, options.encoding, content)
    check_row_count(path, text.count("\n"))
    records = {}
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        try:
            records[number] = json.loads(line)
        except (ValueError, RecursionError) as error:
            raise UserError(f"{path}, line {number}: not valid JSON ({error}). Each line holds one object.") from error
        if not isinstance(records[number], dict):
            raise UserError(f'{path}, line {number}: write an object, such as {{"file_name": "1.png", "label": "a"}}.')
    if not records:
        raise UserError(f"{path} is empty.")
    header = list(dict.fromkeys(key for record in records.values() for key in record))
    columns = [column_texts([record.get(key) for record in records.values()]) for key in header]
    rows = [(number, [column[at] for column in columns]) for at, number in enumerate(records)]
    return Table(header, rows, encoding)
