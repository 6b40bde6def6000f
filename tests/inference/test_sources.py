"""`predict` on the sources that `train` takes."""

import shutil

import numpy as np
import openpyxl
import pandas as pd
import pytest
import torch
from PIL import Image

import visionmlp
from tests.inference.helpers import make_model, noise, read_rows
from visionmlp import UserError

ANSWER = ["id", "prediction", "p_glaucoma", "p_normal"]
# It has no label, a split that `train` would refuse, two columns that could be patients, and one of our own names.
SHEET = [
    ["File", "MRN", "patient", "split", "prediction", "note"],
    ["2.png", "007", "1.50", "", "mine", 'said "no", twice'],
    ["0.png", "12", "", "later", "", "Zoë"],
    ["2.png", "007", "1e3", "", "", "NA"],
]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return visionmlp.load(make_model(tmp_path_factory.mktemp("model") / "model"), "cpu")


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "data").mkdir()
    for number in range(3):
        Image.fromarray(noise(number)).save(tmp_path / "data" / f"{number}.png")
    pd.DataFrame(SHEET[1:], columns=SHEET[0]).to_csv(tmp_path / "data" / "new.csv", index=False)
    return tmp_path / "data"


def risks(rows):
    return pytest.approx([float(row["p_glaucoma"]) for row in rows], abs=1e-5)


def expected(model, *numbers):
    return [one.probabilities["glaucoma"] for one in model.predict([noise(number) for number in numbers])]


@pytest.mark.parametrize("kind", ["csv", "xlsx", "parquet", "jsonl", "yaml", "zip"])
def test_a_sheet_comes_back_as_it_was_written(model, folder, cli, kind):
    frame, path = pd.DataFrame(SHEET[1:], columns=SHEET[0]), folder / f"new.{kind}"
    if kind == "xlsx":
        frame.to_excel(path, index=False)
    elif kind == "parquet":
        frame.to_parquet(path)
    elif kind == "jsonl":
        frame.to_json(path, orient="records", lines=True)
    elif kind == "yaml":
        path.write_text("data: new.csv\nlabel_column: diagnosis\n")
    elif kind == "zip":
        path = f"{shutil.make_archive(folder, 'zip', folder)}/new.csv"
    status, out, _ = cli("predict", model.path, path)
    rows = read_rows(out)
    titles = ["File", "MRN", "patient", "split", "sheet_prediction", "note"]
    assert (status, list(rows[0])) == (0, [*ANSWER, *titles, "unfamiliar"])
    assert [[row[title] for title in titles] for row in rows] == SHEET[1:]
    assert [row["id"] for row in rows] == ["2.png", "0.png", "2.png"]
    assert expected(model, 2, 0, 2) == risks(rows)


def test_an_archive_gives_every_image_once_and_those_of_its_sheet_first(model, folder):
    path = shutil.make_archive(folder, "zip", folder)
    rows = visionmlp.predict(model, path).rows()
    assert [(row["id"], row["MRN"]) for row in rows] == [
        (f"{path}/2.png", "007"),
        (f"{path}/0.png", "12"),
        (f"{path}/1.png", None),
    ]
    assert expected(model, 2, 0, 1) == risks(rows)


@pytest.mark.parametrize("given", [".", "../set", "../set.zip/set"])
def test_the_sheets_of_split_folders_are_read_and_drop_no_image(model, folder, cli, monkeypatch, given):
    root = folder.with_name("set")
    for split in ("test", "train"):
        shutil.copytree(folder, root / split)
    shutil.copy(folder / "1.png", root)
    shutil.make_archive(root, "zip", root.parent, "set")
    monkeypatch.chdir(root)
    status, out, err = cli("predict", model.path, given)
    rows = read_rows(out)
    assert (status, "Ignored" in err) == (0, False)
    assert [row["MRN"] for row in rows] == ["007", "12", "007", "12", "", "", ""]
    assert expected(model, 2, 0, 2, 0, 1, 1, 1) == risks(rows)
    (root / "test/new.csv").write_text("note\nMonday\n")
    assert len(model.predict(root)) == 7


def test_a_dataframe_keeps_its_types_and_finds_its_images(model, folder):
    frame = pd.DataFrame({"eye": ["1", "0"], "age": [70, 8], "code": ["007", None]}, index=[9, 4])
    rows = visionmlp.predict(model, frame, image_column="eye", images=folder).rows()
    assert [(row["id"], row["age"], row["code"]) for row in rows] == [("1.png", 70, "007"), ("0.png", 8, None)]
    assert expected(model, 1, 0) == risks(rows)


def test_parquet_that_holds_its_images(model, folder):
    images = [{"bytes": (folder / f"{number}.png").read_bytes(), "path": None} for number in (1, 0)]
    pd.DataFrame({"image": images, "age": [70, 8]}).to_parquet(folder / "a.parquet")
    rows = visionmlp.predict(model, folder / "a.parquet").rows()
    assert [(row["id"], row["age"]) for row in rows] == [(f"{folder}/a.parquet/0", 70), (f"{folder}/a.parquet/1", 8)]
    assert expected(model, 1, 0) == risks(rows)


def test_labels_in_memory_are_passed_over(model):
    stack = np.stack([noise(0), noise(1)])
    dataset = torch.utils.data.TensorDataset(torch.from_numpy(stack).permute(0, 3, 1, 2), torch.arange(2))
    for data in (dataset, (stack, np.arange(2)), (list(stack), ["a", "b"]), tuple(stack), {"a": stack}):
        assert expected(model, 0, 1) == risks(visionmlp.predict(model, data).rows())
    assert expected(model, 0, 1) == risks(visionmlp.predict(model, images=stack).rows())


def test_rows_of_labels_and_names_of_class_folders_are_no_images(model, folder, monkeypatch):
    monkeypatch.chdir(folder.parent)
    stack = np.stack([noise(0), noise(1)])
    for labels in (np.eye(2, 3), [["a", "b"], []], [[0, 1], [1, 1]], ["data", "data"]):
        assert expected(model, 0, 1) == risks(model.predict((stack, labels)).rows())
    assert len(model.predict((noise(0), noise(1)[..., 0]))) == 2
    assert len(model.predict((["data/0.png"], ["data"]))) == 4


def test_several_inputs_share_their_columns_and_keep_their_ids_apart(model, folder, cli):
    (folder / "more.csv").write_text("image,age\n2.png,70\n1.png,8\n")
    (folder / "notes.txt").write_text("Taken on Monday.\n")
    inputs = [folder / name for name in ("1.png", "more.csv", "notes.txt", "new.csv")]
    status, out, err = cli("predict", model.path, *inputs, "--skip-unreadable", "--exclude", "1.png")
    assert [(row["id"], row["age"], row["MRN"]) for row in read_rows(out)][:2] == [
        (f"{folder}/more.csv/2.png", "70", ""),
        (f"{folder}/new.csv/2.png", "", "007"),
    ]
    assert status == 0
    assert "notes.txt cannot be read" in err


def test_a_row_without_its_file_is_named_and_spoils_no_other(model, folder, cli):
    (folder / "0.png").unlink()
    status, out, err = cli("predict", model.path, folder / "new.csv")
    assert (status, len(read_rows(out))) == (2, 2)
    assert "row 3: no file fits '0.png'" in err
    with pytest.raises(UserError, match="row 3"):
        model.predict(folder / "new.csv")


def test_a_sheet_that_cannot_be_used_says_why(model, folder):
    with pytest.raises(UserError, match=r"Name it with `image_column`\. The header"):
        model.predict(pd.DataFrame({"eye": ["1.png"]}))
    with pytest.raises(UserError, match=r"No row .* `images` names another folder"):
        model.predict(shutil.copy(folder / "new.csv", shutil.copytree(model.path, folder.parent / "elsewhere")))
    book = openpyxl.Workbook()
    for sheet in (book.active, book.create_sheet("May")):
        sheet.append(["image"])
        sheet.append(["1.png"])
    book.save(folder / "two.xlsx")
    with pytest.raises(UserError, match="several worksheets with images"):
        model.predict(folder / "two.xlsx")
    assert len(visionmlp.predict(model, folder / "two.xlsx", worksheet="May")) == 1
