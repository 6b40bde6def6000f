import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from visionmlp.core.files import escape_cell, print_csv, replacing, unescape_cell


@given(st.lists(st.text("=+-@'\t\r\n\", 1.ex", min_size=1), min_size=1))
def test_text_survives_a_csv(cells):
    stream = io.StringIO(newline="")
    print_csv(stream, [cells])
    (row,) = csv.reader(io.StringIO(stream.getvalue(), newline=""))
    assert [unescape_cell(cell) for cell in row] == cells
    assert not any(cell.startswith(("=", "@")) for cell in row)


@pytest.mark.parametrize(("text", "cell"), [("=1+1", "'=1+1"), ("-1", "-1"), ("-1+1", "'-1+1"), ("GON-", "GON-")])
def test_formulas_are_escaped_and_numbers_are_not(text, cell):
    assert escape_cell(text) == cell


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "file"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(path) as partial:
        partial.write_text("ne")
        raise KeyboardInterrupt
    assert [(entry, entry.read_text()) for entry in tmp_path.iterdir()] == [(path, "old")]
