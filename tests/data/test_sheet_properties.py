import csv
import io

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.data.helpers import save
from tests.data.sources.helpers import manifest_of
from visionmlp import UserError
from visionmlp.core.files import escape_cell
from visionmlp.core.findings import Question, stop_if_fatal

HEADER = ["image", "label", "patient"]
text = st.text("aZ07 .,;|\t\"'=+-<éß€", min_size=1, max_size=6).filter(lambda cell: cell == cell.strip())
# Each patient ends in a letter of its own, since ids that differ only in zeros or punctuation are one patient.
tables = st.lists(st.tuples(text, text), min_size=1, max_size=5).map(
    lambda rows: [[f"{row}.png", label, patient + "bcdfg"[row]] for row, (label, patient) in enumerate(rows)]
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sheets")
    for number in range(5):
        save(folder / f"{number}.png")
    return folder


def rows_of(path, written=(), encoding=None):
    """Random labels may look like lists, like each other or like no label. Named in the map, they stay as they are."""
    label_map = {label: label for _, label, _ in written}
    manifest = manifest_of(path, encoding=encoding, task="classification", label_map=label_map)
    stop_if_fatal([finding for finding in manifest.findings if not isinstance(finding, Question)])
    return [[sample.id, sample.label, sample.patient] for sample in manifest.samples]


@st.composite
def untidy(draw, rows):
    """The rows under a title, with empty rows and columns, padded cells, and columns in any order."""
    order = draw(st.permutations([0, 1, 2, None]))
    pad = draw(st.sampled_from(["", " "]))
    laid_out = [[title] for title in draw(st.lists(text, max_size=2))]
    for row in [HEADER, *rows]:
        laid_out += [[]] * draw(st.integers(0, 1))
        laid_out.append(["" if at is None else f"{pad}{row[at]}{pad}" for at in order])
    return laid_out


@settings(max_examples=300)
@given(
    tables,
    st.data(),
    st.sampled_from(",;\t|"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_any_table_reads_back_however_it_is_saved(folder, rows, data, separator, encoding, line_end, quoting):
    out = io.StringIO()
    laid_out = data.draw(untidy([[escape_cell(cell) for cell in row] for row in rows]))
    csv.writer(out, delimiter=separator, lineterminator=line_end, quoting=quoting).writerows(laid_out)
    (folder / "a.csv").write_bytes(out.getvalue().encode(encoding))
    # Random accents are as good a word in Cyrillic or Chinese.
    is_ambiguous = encoding == "cp1252" and not out.getvalue().isascii()
    assert rows_of(folder / "a.csv", rows, encoding if is_ambiguous else None) == rows


@given(tables, st.data())
def test_any_table_reads_back_from_a_workbook(folder, rows, data):
    book = openpyxl.Workbook()
    for row in data.draw(untidy(rows)):
        book.active.append(row)
    for row in book.active.iter_rows():
        for cell in row:
            cell.data_type = "s" if cell.value else "n"
    book.save(folder / "a.xlsx")
    assert rows_of(folder / "a.xlsx", rows) == rows


pieces = st.sampled_from(
    [b"image,label\n", b"0.png,", b"1", b"a", b"\n", b'"', b",", b";", b"\0", b"\xff\xfe", b"/", b".."]
)


@settings(max_examples=300)
@given(st.lists(pieces | st.binary(max_size=3), max_size=12).map(b"".join), st.booleans())
def test_any_bytes_give_labelled_files_or_a_message(folder, content, with_header):
    (folder / "a.csv").write_bytes(b"image,label\n" * with_header + content)
    try:
        rows = rows_of(folder / "a.csv")
    except UserError as error:
        assert "a.csv" in str(error)
    else:
        assert rows
        assert all((folder / name).is_file() and label for name, label, _ in rows)
