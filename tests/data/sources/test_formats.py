import json

import openpyxl
import pytest

from tests.data.helpers import labels_by_id, noise, read, save
from tests.data.sources.helpers import said, touch, touch_numbered
from visionmlp import UserError
from visionmlp.images import decode


@pytest.fixture
def root(tmp_path):
    touch_numbered(tmp_path, 2)
    return tmp_path


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("train.txt", "0.png 0\n1.png   1\n"),
        ("train.txt", "0 0\n1 1\n"),
        ("train.txt", "image label\n0.png 0\n1.png 1\n"),
        ("train.csv", "0,0.png\n1,1.png\n"),
        ("train.tsv", "0.png\t0\n1.png\t1\n"),
        ("metadata.jsonl", '{"file_name": "0.png", "label": 0}\n\n{"label": ["1"], "file_name": "1.png"}\n'),
    ],
)
def test_lists_without_a_header_and_json_lines_are_read(root, name, content):
    (root / name).write_text(content)
    assert labels_by_id(root / name) == {"0.png": "0", "1.png": "1"}


def test_without_a_header_columns_go_by_their_numbers(tmp_path):
    (touch(tmp_path, ["left eye.png"]) / "list.txt").write_text("left eye.png 3 cat\n")
    assert labels_by_id(tmp_path / "list.txt", label_column="3") == {"left eye.png": "cat"}


def test_a_faulty_json_line_is_named(root):
    (root / "a.jsonl").write_text('{"file_name": "0.png", "label": 0}\n{"file_name": \n')
    with pytest.raises(UserError, match="line 2: not valid JSON"):
        read(root / "a.jsonl")


def test_a_parquet_table_holds_names_or_the_files_themselves(root):
    pyarrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    path = root / "a.parquet"
    parquet.write_table(pyarrow.table({"path": ["0.png", "1.png"], "label": [0.0, 1.0]}), path)
    assert labels_by_id(path) == {"0.png": "0", "1.png": "1"}

    images = [{"bytes": save(root / "x.png", noise(row)).read_bytes(), "path": None} for row in range(2)]
    about = {"huggingface": json.dumps({"info": {"features": {"label": {"names": ["oak", "elm"]}}}})}
    parquet.write_table(pyarrow.table({"image": images, "label": [1, 0]}, metadata=about), path)
    samples = read(path).samples
    assert [sample.label for sample in samples] == ["elm", "oak"]
    assert (decode(samples[1].image).values == noise(1)).all()

    path.write_bytes(path.read_bytes()[:99])
    with pytest.raises(UserError, match="damaged"):
        read(path)


@pytest.mark.parametrize("rows", [10, 40])
@pytest.mark.parametrize(
    ("encoding", "labels"),
    [
        ("cp1251", ("норма", "глаукома")),
        ("gbk", ("良性", "恶性")),
        ("shift-jis", ("正常", "緑内障")),
        ("cp1252", ("sano", "daño")),
        ("cp1252", ("größe", "5 µm – 30°")),
    ],
)
def test_a_guessed_encoding_is_shown_until_it_is_given(tmp_path, encoding, labels, rows):
    expected = {name: labels[row % 2] for row, name in enumerate(touch_numbered(tmp_path, rows))}
    path = tmp_path / "a.csv"
    path.write_text("image,label\n" + "".join(f"{name},{label}\n" for name, label in expected.items()), encoding)
    assert labels_by_id(path) == labels_by_id(path, encoding=encoding) == expected
    assert "`encoding`" in said(path)
    assert labels[1] in said(path)
    assert said(path, encoding=encoding) == ""
    with pytest.raises(UserError, match="not text in utf-8"):
        read(path, encoding="utf-8")


def test_labels_too_short_to_tell_their_encoding_get_a_warning_and_the_flag_settles_it(tmp_path):
    expected = dict(zip(touch_numbered(tmp_path, 2), ("あり", "なし"), strict=True))
    path = tmp_path / "a.csv"
    path.write_text("image,label\n" + "".join(f"{name},{label}\n" for name, label in expected.items()), "shift-jis")
    assert "is a guess. If these look wrong, give `encoding`" in said(path)
    assert labels_by_id(path, encoding="shift-jis") == expected


def test_what_a_workbook_shows_and_does_not_hold_is_named(root):
    book = openpyxl.Workbook()
    for row in [("image", "label", "note"), ("0.png", '=IF(1>0,"a","b")'), (1, "b"), ("1.png", "b", "=1+1")]:
        book.active.append(row)
    book.active["A3"].number_format = '"IMG_"0000'
    book.save(root / "a.xlsx")
    with pytest.raises(UserError, match=r'(?s)2 problems.*row 2: .*formula with no stored.*row 3: .*format "IMG_"0000'):
        read(root / "a.xlsx", skip_unlabelled=True)
