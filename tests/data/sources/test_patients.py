import random
import re

import pytest

from tests.data.helpers import read, sheet
from tests.data.sources.helpers import manifest_of, said, table, touch
from visionmlp import UserError
from visionmlp.config.data import DataOptions
from visionmlp.evaluation.names import name_sources

CLASSES = ("ill", "well")
LABELS = [CLASSES[row // 4 % 2] for row in range(120)]


def named(root, template, views=("left", "right"), count=12):
    names = []
    for number in range(count):
        names += [template.format(c=CLASSES[number % 2], n=700 + number, k=number // 2, v=view) for view in views]
    return touch(root, names)


@pytest.mark.parametrize(
    ("template", "views"),
    [
        ("{c}/{n}_{v}.png", ("left", "right")),
        ("{c}/scans/patient{n}/visit1/{v}.png", ("front", "side")),
        ("{c}/{n}{v}.png", "LR"),
        ("{c}/{v}/{n}.png", ("OD", "OS")),
        ("{c}/CNV-{n}-{v}.jpeg", "12"),
        ("{c}/00000{n}_00{v}.png", "01"),
        ("{c}/person{n}_virus_{v}.jpeg", "12"),
        ("{c}/A{n}/{v}.png", "12"),
        ("{c}/2024_{n}_{v}.png", "ab"),
        ("{c}/P{n}.{v}.png", "01"),
        ("{c}/{n}{v}.png", "ab"),
        ("{c}/{v}_P{n}.png", ("front", "side")),
        ("{c}/5afb9{n}_{v}.png", "01"),
        ("{c}/leaf-{c}{k}_jpg.rf.{v}.jpg", ("0af3", "b771")),
    ],
)
def test_ids_in_names_are_used_and_their_pattern_is_said(tmp_path, template, views):
    suspected = manifest_of(named(tmp_path, template, views))
    assert len({sample.patient for sample in suspected.samples}) == 12
    assert not any(sample.patient for sample in manifest_of(tmp_path, patient_column="none").samples)
    pattern = re.search(r"by the pattern (.*)", suspected.reading)[1]
    manifest = manifest_of(tmp_path, patient_pattern=pattern)
    assert len({sample.patient for sample in manifest.samples}) == 12
    assert manifest.patient_ids == "a pattern"
    assert "patient" not in said(tmp_path, patient_pattern=pattern) + said(tmp_path, patient_column="none")


@pytest.mark.parametrize(
    "template",
    [
        "{c}/img_{n}{v}.png",
        "{c}/{c}_{k}{v}.png",
        "{c}/{k}{v}_{c}.png",
        "{c}/IMG_2024010{k}_{n}{v}.jpg",
        "{c}/case{k}{v}.png",
    ],
)
def test_plain_counters_are_no_ids(tmp_path, template):
    assert manifest_of(named(tmp_path, template, views="12")).patient_ids == ""


def test_an_id_for_each_class_gets_no_warning(tmp_path):
    assert said(touch(tmp_path, [f"n0{c}/n0{c}_{n}.JPEG" for c in range(8) for n in range(3)])) == ""


def test_a_pattern_that_fails_is_named(tmp_path):
    touch(named(tmp_path, "{c}/{n}_{v}.png"), ["ill/other.png"])
    assert "no patient id for 1 image" in said(tmp_path, patient_pattern=r"^(\d+)_")
    with pytest.raises(UserError, match="finds no id"):
        read(tmp_path, patient_pattern=r"p(\d+)")
    with pytest.raises(UserError, match="not a regular expression"):
        DataOptions.parse({"patient_pattern": "("})


@pytest.mark.parametrize(
    ("patient_of", "count"), [(lambda row: f"P{row // 3}", 4), (lambda row: "A1", 0), (lambda row: "Anonymous", 0)]
)
def test_dicom_headers_group_the_images_unless_all_are_one(tmp_path, patient_of, count):
    pydicom = pytest.importorskip("pydicom")
    for row in range(12):
        header = pydicom.Dataset()
        header.PatientID, header.preamble = patient_of(row), bytes(128)
        path = tmp_path / CLASSES[row // 6] / (f"{row}.dcm" if row % 2 else f"IM{row}")
        path.parent.mkdir(exist_ok=True)
        header.save_as(path, implicit_vr=True)
    manifest = read(tmp_path)
    assert len({sample.patient for sample in manifest.samples} - {None}) == count
    assert ("patient ids: the DICOM headers" in manifest.reading) == bool(count)
    assert not any(sample.patient for sample in read(tmp_path, patient_column="none").samples)


@pytest.mark.parametrize("patient", ["", "Anonymous", "set 1"])
def test_a_studys_slices_stay_together_where_an_anonymiser_has_left_no_patients(tmp_path, patient):
    pydicom = pytest.importorskip("pydicom")
    for row in range(24):
        header = pydicom.Dataset()
        header.PatientID, header.StudyInstanceUID, header.preamble = patient, f"1.2.{row // 3}", bytes(128)
        (tmp_path / CLASSES[row // 12]).mkdir(exist_ok=True)
        header.save_as(tmp_path / CLASSES[row // 12] / f"{row}.dcm", implicit_vr=True)
    assert len({sample.patient for sample in read(tmp_path).samples} - {None}) == 8
    assert not any(sample.patient for sample in read(tmp_path, patient_column="none").samples)


def test_a_site_with_as_many_values_as_patients_is_asked_about(tmp_path):
    path = table(tmp_path, **{"Hospital Number": [f"RX{row // 4}" for row in range(120)], "Diagnosis": LABELS})
    with pytest.raises(UserError, match=r"patient_column='Hospital Number' or site_column="):
        read(path)
    assert read(path, patient_column="Hospital Number").samples[0].patient == "RX0"
    assert read(path, site_column="Hospital Number").samples[0].site == "RX0"
    ((_, scored),) = name_sources(path, DataOptions()).values()
    assert [finding.fatal for finding in scored.manifest.findings if "like a site" in finding.summary] == [False]
    assert not any(sample.site for sample in scored.manifest.samples)
    assert said(table(tmp_path, hospital=[row % 5 for row in range(120)], label=LABELS)) == ""


def test_a_column_of_ids_is_told_by_its_values(tmp_path):
    draw = random.Random(0)
    ids = {
        "NHS number": [f"485 777 {3000 + n}" for n in range(30)],
        "eid": draw.sample(range(1_000_000, 6_000_000), 30),
        "Subj": range(1, 31),
        "Lfd": range(1, 31),
        "Akte": range(517, 547),
        "Probe": range(2001, 2031),
        "Fall": range(5, 95, 3),
        "X-ray number": [f"H{5000 + n}" for n in range(30)],
        "患者ID": [f"P{n}" for n in range(30)],
        "Nr": draw.sample(range(1000, 9999), 30),
        "Who": [f"{a}ay {b}ee" for a in "DFJKMR" for b in "BDLNT"],
    }
    others = {
        "Patient Age": range(1, 31),
        "Jahre": [draw.randint(20, 90) for _ in range(30)],
        "Jahrgang": range(1950, 1980),
        "Sex": "MF" * 15,
        "Visit": [f"2024-01-{n + 1:02}" for n in range(30)],
        "IOP": [round(draw.uniform(10, 30), 1) for _ in range(30)],
        "Camera": ["Topcon 50", "Canon CR2", "Zeiss"] * 10,
        "class_id": [0, 1] * 15,
        "Patient Position": ["AP", "AP", "PA"] * 10,
        "Month": [f"{2021 + n // 12}-{n % 12 + 1:02}" for n in range(30)],
    }
    columns = {name: [value for value in values for _ in range(4)] for name, values in (ids | others).items()}
    assert manifest_of(table(tmp_path, label=LABELS, **columns)).suspected_columns == list(ids)


def test_a_row_may_have_an_image_for_each_eye(tmp_path):
    touch(tmp_path, ["a.png", "b.png", "c.png"])
    header = ("ID", "Left image", "Right image", "label", "Right grade", "Left grade")
    path = sheet(tmp_path / "s.csv", [header, (1, "a.png", "b.png", "x", 1, 0), (2, "", "c.png", "y", 1, "")], False)
    assert "`image_column` another column" in said(path)
    eyes = {"image_column": ["Left image", "Right image"]}
    found = [(sample.id, sample.label, sample.patient) for sample in read(path, **eyes).samples]
    assert found == [("a.png", "x", "a.png"), ("b.png", "x", "a.png"), ("c.png", "y", "c.png")]
    assert [sample.label for sample in read(path, **eyes, label_column=header[4:]).samples] == ["0", "1", "1"]


def test_of_the_real_sets_only_the_one_named_by_patient_is_grouped(shared):
    for name in ("glaucoma/acrima", "breast/busi", "breast/poland", "blood/cellavision", "blood/tecom"):
        assert said(shared / "data" / name) == manifest_of(shared / "data" / name).patient_ids == ""
    assert manifest_of(shared / "data/glaucoma/hygd").patient_ids == "suspected ids"


def test_a_site_is_doubted_if_each_has_one_label_and_believed_if_it_has_several(tmp_path):
    with pytest.raises(UserError, match="named like a site"):
        read(table(tmp_path, hospital=[row // 12 for row in range(120)], label=[row // 12 % 2 for row in range(120)]))
    assert said(table(tmp_path, hospital=[row // 10 for row in range(120)], label=LABELS)) == ""


def test_a_patient_column_that_only_counts_the_rows_does_not_hide_ids_in_names(tmp_path):
    rows = [(f"{row // 2}_{('left', 'right')[row % 2]}.png", LABELS[row], row) for row in range(24)]
    manifest = manifest_of(sheet(tmp_path / "a.csv", [("image", "label", "patient"), *rows]))
    assert len({sample.patient for sample in manifest.samples}) == 12
