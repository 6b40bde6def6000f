import csv

import numpy as np
import pytest

from tests.data.helpers import ids, prepare
from visionmlp import UserError
from visionmlp.images import decode, render


def test_every_sample_file_decodes_or_names_its_cause(shared):
    pytest.importorskip("pydicom")
    refused = {}
    for path in (shared / "data/formats").glob("[dip]*/*"):
        try:
            assert render(decode(path)).max() > 100, path
        except UserError as error:
            refused[path.name] = str(error)
    assert "no pixels" in refused.pop("rtplan.dcm")
    assert refused == {}


@pytest.mark.parametrize(
    ("pattern", "tolerance"),
    [
        ("dicom/MR_small*", 0),
        ("dicom/SC_*", 3),
        ("images/16bit*", 0),
        ("images/hopper[._][jwo]*", 12),
        ("images/Landscape*", 3),
    ],
)
def test_one_picture_in_several_encodings_decodes_alike(shared, pattern, tolerance):
    pytest.importorskip("pydicom")
    first, *others = (render(decode(path)).astype(int) for path in sorted((shared / "data/formats").glob(pattern)))
    assert max(np.abs(other - first).mean() for other in others) <= tolerance


def test_the_unedited_hygd_sheet_splits_by_patient_and_shows_its_copies(shared, cli, tmp_path):
    folder = shared / "data/glaucoma"
    report = cli("check", "--data", folder / "hygd-labels.csv", "--contact-sheet", tmp_path / "a.png").out
    assert "747 images, 2 classes, 288 patients" in report
    assert "10 pairs of identical pictures:" in report

    data = prepare(folder / "hygd-labels.csv", label_map={"GON+": "glaucoma", "GON-": "normal"})
    parts = {name: part for part in (data.train, data.val, data.test) for name in ids(part)}
    assert sum(len({sample.patient for sample in part.samples}) for part in set(parts.values())) == 288
    for kind, one, other, _ in csv.reader((folder / "hygd-duplicates.csv").read_text().splitlines()):
        if kind == "identical":
            assert f"{one} = {other}" in report or f"{other} = {one}" in report
            assert parts[one] is parts[other]


def test_the_unedited_hygd_sheet_trains_with_its_patient_ids(shared, cli, tmp_path):
    source = shared / "data/glaucoma/hygd-labels.csv"
    assert cli("train", "--data", source, "--out", tmp_path / "run", "--epochs", 1, "--img-size", 8).status == 0
    rows = list(csv.DictReader((tmp_path / "run/split.csv").read_text().splitlines()))
    assert (len(rows), len({(row["patient"], row["part"]) for row in rows})) == (747, 288)


def test_medmnist_by_name_has_its_class_names(shared, monkeypatch):
    monkeypatch.setenv("VISIONMLP_DATA", str(shared / "data/medmnist"))
    data = prepare("PneumoniaMNIST")
    assert data.task.classes == ("normal", "pneumonia")
    assert [np.bincount(part.labels).tolist() for part in (data.train, data.test)] == [[1214, 3494], [234, 390]]
