import zipfile

import openpyxl
import pytest

from tests.data.helpers import clinic, labels_by_id, read, save, sheet
from tests.data.sources.helpers import said, touch, touch_numbered
from visionmlp import UserError
from visionmlp.core import limits
from visionmlp.core.files import write_csv

CLEAN = "image,label\n1.png,ödem\n2.png,well\n"
EXPECTED = {"1.png": "ödem", "2.png": "well"}


@pytest.fixture
def path(tmp_path):
    for name in EXPECTED:
        save(tmp_path / name)
    return tmp_path / "labels.csv"


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        page = book.create_sheet(title)
        for row in rows:
            page.append(row)
    book.save(path.with_suffix(".xlsx"))
    return path.with_suffix(".xlsx")


@pytest.mark.parametrize(
    "content",
    [
        *(CLEAN.replace(",", mark).encode() for mark in (";", "\t", "|", " , ", "\u00a0,", ",,")),
        *(CLEAN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-32")),
        ("\ufeff" + CLEAN).encode("utf-16-be"),
        *(CLEAN.replace("\n", end).encode() for end in ("\r\n", "\r", "\n\n", ",\n,,\n")),
        *(f"{title}\n{CLEAN}".encode() for title in ("Eyes; 2024, clinic A", "Labels", "sep=,", "Image,list,of,2024")),
        (CLEAN + "image,label\n").encode(),
        'Diagnosis, "File Name"\n"ödem", "1.png"\nwell,2.png'.encode(),
    ],
)
def test_a_sheet_saved_another_way_reads_the_same(path, content):
    path.write_bytes(content)
    assert labels_by_id(path) == EXPECTED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("image,label\n", "no rows"),
        ("scan,outcome\n1.png,a\n", "image_column.*label_column.*'scan', 'outcome'"),
        ("1.png 0 1\n2.png 1 1\n", "label_column"),
        ("image,outcome\n1.png,a\n", "label_column.*'image', 'outcome'"),
        ("image,label,class\n1.png,a,b\n", "'label', 'class'. Choose with `label_column`"),
        ("image,label,label\n1.png,a,b\n", "Rename all but one"),
        ("image,label\n1.png,normal, benign\n", "row 2: it has more cells"),
        ('image,label,note\n1.png,a,"open\n2.png,b,\n', "row 2: a quotation mark is opened"),
        ('image,label\n1.png,"a\n2.png,b"\n', "row 2: a quotation mark runs on into the row of '2.png'"),
        ('image,label\n1.png,"a\nb"\n', "row 2: the label runs over several lines"),
        ('label,note,image\na,",1.png\nb,",2.png\n', "row 2: a quotation mark runs on into the row of '2.png'"),
        (CLEAN.encode("utf-16-le").decode("latin-1"), "zero bytes.*utf-16-le"),
        ('image,label,note\n1.png,a,"\n2.png,b,"\n', "row 2: a quotation mark runs on into the row of '2.png'"),
        ("image,label\n1.png,#N/A\n", "row 2: .*spreadsheet error"),
        ("image,label,patient\n1.png,a,1E+11\n", "row 2: .*rounded the patient id"),
        ("image,label,patient\n1.png,a,1.23457E+11\n", "row 2: .*rounded the patient id"),
        ("image,label,split\n1.png,a,fold1\n", "row 2: the split 'fold1'"),
    ],
)
def test_an_ambiguous_sheet_is_refused_with_the_cause(path, content, message):
    path.write_text(content, "latin-1")
    with pytest.raises(UserError, match=message):
        read(path)


@pytest.mark.parametrize(
    ("encoding", "labels"),
    [
        ("cp1252", ("gutartig", "bösartig")),
        ("big5", ("良性", "惡性")),
        ("euc-kr", ("정상", "녹내장")),
        ("gbk", ("正常", "青光眼")),
        ("gbk", ("正常", "异常")),
        ("euc-kr", ("양성", "음성")),
    ],
)
def test_a_guessed_encoding_is_printed_with_the_classes(tmp_path, encoding, labels):
    expected = dict(zip(touch_numbered(tmp_path, 20), labels * 10, strict=True))
    path = tmp_path / "a.csv"
    path.write_text("image,label\n" + "".join(f"{name},{label}\n" for name, label in expected.items()), encoding)
    assert labels_by_id(path) == expected
    assert "is a guess" in said(path)
    assert labels[1] in said(path)
    assert ("fits as well" in said(path)) == (labels[1] in ("异常", "음성"))


@pytest.mark.parametrize(
    ("encoding", "label"), [("cp1250", "złośliwy"), ("gbk", "猫"), ("gbk", "模"), ("utf-16-le", "ödem")]
)
def test_a_given_encoding_always_wins(path, encoding, label):
    """In GBK, the third label has bytes that are also UTF-8."""
    path.write_text(f"image,label\n1.png,{label}\n2.png,well\n", encoding)
    assert labels_by_id(path, encoding=encoding) == {"1.png": label, "2.png": "well"}
    assert said(path, encoding=encoding) == ""


@pytest.mark.parametrize(("separator", "cell"), [(",", "1,2"), (";", "2;1"), (",", "2.png,1.png")])
def test_a_quoted_cell_that_looks_like_a_row_is_a_cell(path, separator, cell):
    path.write_text(f'image{separator}label{separator}note\n1.png{separator}a{separator}"{cell}"\n')
    assert labels_by_id(path) == {"1.png": "a"}


@pytest.mark.parametrize("options", [{}, {"label_column": "Round"}, {"image_column": "Dark", "label_column": "Round"}])
@pytest.mark.parametrize(
    "content",
    [
        "2\nDark Large Round \n1.png 1 -1 1\n2.png -1 1 1\n",
        "Dark,Large,Round\n1.png,1,-1,1\n2.png,-1,1,1\n",
        "Dark\tLarge\tRound\t\n1.png\t1\t-1\t1\n2.png\t-1\t1\t1\n",
        '"image" "Dark" "Round" \n"1" "2.png" 0 1\n"2" "1.png" 1 0\n',
    ],
)
def test_a_header_that_is_shorter_than_its_rows_is_refused_with_the_cause(path, content, options):
    path.write_text(content)
    with pytest.raises(UserError, match=r"header names 3 columns.*rows have 4 cells"):
        read(path, **options)


def test_a_last_column_needs_no_name(path):
    path.write_text("image,label,\n1.png,ödem,blurred\n2.png,well,dark\n", "utf-8")
    assert labels_by_id(path) == EXPECTED


@pytest.mark.parametrize("separator", [" ", ",", "\t"])
@pytest.mark.parametrize("name", ["scan-{}.png", "left eye {}.png", "scan-{}"])
def test_without_a_header_the_patient_may_come_first(tmp_path, separator, name):
    files = [name.format(row).removesuffix(".png") + ".png" for row in range(4)]
    # The last row holds the numbers of the columns, and is no header for that.
    rows = [(f"p{row // 2}", name.format(row), str(row), "2") for row in range(4)]
    path = touch(tmp_path, files) / "list.txt"
    path.write_text("".join(separator.join(row) + "\n" for row in rows))
    samples = read(path, patient_column="1", image_column="2", label_column="3", task="classification").samples
    assert [(one.id, one.patient, one.label) for one in samples] == [
        (file, row[0], row[2]) for file, row in zip(files, rows, strict=True)
    ]


def test_columns_can_be_named_and_ignored(path):
    path.write_text("scan,label,Eye Exam,patient,split\n1.png,x,ödem,1,fold1\n2.png,y,well,1,fold2\n", "utf-8")
    named = {"image_column": "scan", "label_column": "eye_exam", "patient_column": "none", "split_column": "none"}
    assert [(s.label, s.patient, s.split) for s in read(path, **named).samples] == [
        ("ödem", None, None),
        ("well", None, None),
    ]
    with pytest.raises(UserError, match=r"no column 'patent' .*Did you mean patient"):
        read(path, **named | {"patient_column": "patent"})


def test_doubts_are_reported(path):
    path.write_bytes("image,label,Patient hash,site\n1.png,ödem,x,\n2.png,1,x,A\n2.png,1,x,A\n".encode("cp1252"))
    text = said(path)
    assert all(words in text for words in ("is a guess", "'Patient hash'", "site is blank", "rows 3 and 4"))


@pytest.mark.parametrize(("one", "other"), [("P1", "p1"), ("12", "12.0"), ("007", "7")])
def test_one_patient_spelt_in_two_ways_is_one(path, one, other):
    path.write_text(f"image,label,patient\n1.png,a,{one}\n2.png,a,{other}\n")
    assert len({sample.patient for sample in read(path).samples}) == 1
    assert "1 patient spelt in several ways" in read(path).reading


@pytest.mark.parametrize("name", ["ID", "lesion_id", "Record number"])
def test_an_unused_column_of_ids_is_reported_if_they_repeat(path, name):
    path.write_text(f"{name},file,label\n7,1.png,a\n7,2.png,b\n")
    with pytest.raises(UserError, match=f"may be in the column '{name}'"):
        read(path)
    assert read(path, patient_column="none").findings == []
    path.write_text(f"{name},file,label\n7,1.png,a\n8,2.png,b\n")
    assert read(path).findings == []


@pytest.mark.parametrize(("row", "cells"), [("2.png,normal, benign,p2,", 5), ("2.png,p2,blurred", 3)])
def test_a_row_whose_cells_may_have_slipped_is_reported(path, row, cells):
    path.write_text(f"image,label,patient,note\n1.png,a,p1,\n{row}\n")
    assert [finding.cases for finding in read(path).findings] == [[f"row 3 has {cells}"]]


def test_a_note_may_have_several_lines(path):
    path.write_text('image,label,note\n1.png,ödem,"blurred, as is\n2.png\nagain, later"\n2.png,well,\n', "utf-8")
    assert labels_by_id(path) == EXPECTED


def test_a_merged_cell_counts_for_each_of_its_rows(path):
    rows = [("Title",), ("site", "image", "label", "patient"), ("A", "1.png", "a", 7), (None, "2.png", "b")]
    book = openpyxl.load_workbook(path := workbook(path, labels=rows))
    for cells in ("A1:D1", "A3:A9", "D3:D4"):
        book["labels"].merge_cells(cells)
    book.save(path)
    assert [(s.label, s.patient, s.site) for s in read(path).samples] == [("a", "7", "A"), ("b", "7", "A")]


def test_text_stays_as_typed(tmp_path):
    rows = [("image", "label", "patient"), ("007", "NA", "007"), ("7", "None", "8")]
    for name in ("007.png", "7.png"):
        save(tmp_path / name)
    for path in (sheet(tmp_path / "a.csv", rows, images=False), workbook(tmp_path / "a", labels=rows)):
        found = [(sample.id, sample.label, sample.patient) for sample in read(path, label_map={"NA": "NA"}).samples]
        assert found == [("007.png", "NA", "007"), ("7.png", "None", "8")]


def test_a_number_cell_reads_as_it_is_shown(path):
    path = workbook(
        path, labels=[("Title",), (), (None, "image", "label", "patient"), (None, 1, 1.0, 7), (None, 2.0, 2.5, 8)]
    )
    book = openpyxl.load_workbook(path)
    book["labels"]["D4"].number_format = "000"
    book.save(path)
    assert [(s.id, s.label, s.patient) for s in read(path).samples] == [("1.png", "1", "007"), ("2.png", "2.5", "8")]


def test_several_worksheets_with_labels_need_a_choice(path):
    path = workbook(path, old=[("image", "label"), ("1.png", "a")], new=[("image", "label"), ("1.png", "b")])
    with pytest.raises(UserError, match=r"'old', 'new'\. Choose with `worksheet`"):
        read(path)
    assert labels_by_id(path, worksheet="New") == {"1.png": "b"}


@pytest.mark.parametrize(
    "name", ["x", "X.PNG", "eyes\\left\\x.png", "left/x", ".\\x.png", "D:\\old\\eyes\\left\\x.png"]
)
def test_a_name_is_found_when_one_file_fits(tmp_path, name):
    save(tmp_path / "eyes/left/x.png")
    (tmp_path / "x.json").touch()
    assert labels_by_id(sheet(tmp_path / "a.csv", [("image", "label"), (name, "a")], images=False)) == {
        "eyes/left/x.png": "a"
    }


def test_a_name_never_finds_a_file_by_chance(tmp_path):
    for name in ("left/x.png", "right/x.jpg", "right/y.png"):
        save(tmp_path / name)
    path = sheet(tmp_path / "a.csv", [("image", "label"), ("x", "a"), ("left/y.png", "a")], images=False)
    with pytest.raises(UserError, match=r"(?s)row 2: .*'left/x.png', 'right/x.jpg'.*row 3: no file fits 'left/y.png'"):
        read(path)


def test_images_may_lie_elsewhere(tmp_path):
    save(tmp_path / "photos/x.png")
    path = sheet(tmp_path / "sheets/a.csv", [("image", "label"), ("photos/x.png", "a")], images=False)
    assert labels_by_id(path, images=tmp_path / "photos") == {"x.png": "a"}
    with pytest.raises(UserError, match="`images` names another folder"):
        read(path)
    for wrong in ("~photos", "x" * 300):
        with pytest.raises(UserError, match="`images` must name a folder"):
            read(path, images=wrong)


def test_all_faulty_rows_are_named_at_once(path):
    path.write_text("Title\n\nimage,label\n1.png,\n3.png,a\n2.png,a\n\n2,b\n")
    with pytest.raises(UserError) as raised:
        read(path)
    assert str(raised.value).splitlines()[1:] == [
        "  row 4: the label is blank for '1.png'",
        "  row 5: no file fits '3.png'",
        "  rows 6 and 8: '2.png' has two labels, 'a' and 'b'",
    ]


def test_a_missing_file_is_skipped_on_request_and_listed(path):
    path.write_text(CLEAN + "3.png,well\n", "utf-8")
    assert read(path, skip_unreadable=True).excluded == [("3.png", "row 4: there is no such file")]


@pytest.mark.parametrize("label", ["=1+1", "<b>x", "-1", "@a", "'=1", "'a"])
def test_a_label_that_we_wrote_reads_back(path, label):
    write_csv(path, [("image", "label"), ("1.png", label)])
    assert labels_by_id(path) == {"1.png": label}


def test_a_yaml_file_names_a_sheet_with_its_own_columns_and_labels(tmp_path):
    clinic(tmp_path / "site/a.csv", ("image", "no", "patient", "site"))
    path = tmp_path / "site.yaml"
    path.write_text("data: site/a.csv\nimages: site\nlabel_column: no\nlabel_map: {ill: 01}\n")
    labels = labels_by_id(path, label_column="label", label_map={"ill": "x", "well": "yes"})
    assert set(labels.values()) == {"01", "yes"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("images: x", "needs a line `data"),
        ("data: digits\nlabelmap: {}", "Did you mean label_map"),
        ("data: x.csv", "does not exist"),
    ],
)
def test_a_faulty_yaml_file_is_named(tmp_path, content, message):
    (tmp_path / "site.yaml").write_text(content)
    with pytest.raises(UserError, match=f"site.yaml.*{message}"):
        read(tmp_path / "site.yaml")


def test_too_many_rows_are_refused(path, monkeypatch):
    path.write_text(CLEAN, "utf-8")
    for source in (path, workbook(path, labels=[("image", "label"), *EXPECTED.items()])):
        monkeypatch.setattr(limits, "MAX_SHEET_ROWS", 2)
        assert labels_by_id(source) == EXPECTED
        monkeypatch.setattr(limits, "MAX_SHEET_ROWS", 1)
        with pytest.raises(UserError, match="more than 1 rows"):
            read(source)


def test_a_workbook_that_is_too_large_or_damaged_is_refused(path, monkeypatch):
    path = workbook(path, labels=[("image", "label"), *EXPECTED.items()])
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("padding", bytes(2**20))
    monkeypatch.setattr(limits, "MAX_SHEET_BYTES", 2**20)
    with pytest.raises(UserError, match="unpacks to"):
        read(path)
    path.write_bytes(path.read_bytes()[:999])
    with pytest.raises(UserError, match="damaged"):
        read(path)
