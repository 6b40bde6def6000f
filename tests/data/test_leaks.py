"""What the source hints at, or spells in two ways, must not end up on both sides of the split."""

import io
import shutil
from collections import defaultdict

import pandas as pd
import pytest

import visionmlp
from tests.data.helpers import folders, save, sheet
from tests.data.sources.helpers import manifest_of, table
from visionmlp.config.data import DataOptions, SplitOptions
from visionmlp.config.recipe import Recipe
from visionmlp.data import PreprocessingRequest, find_source, prepare_training
from visionmlp.data.sources import source as sources
from visionmlp.tasks import task_for

GIVEN = ["train"] * 20 + ["val"] * 4 + ["test"] * 6


def split(data, folds=None, seed=0, stored=None, sibling=None, **settings):
    source = find_source(data, DataOptions.take(settings))
    arguments = source, SplitOptions.parse(settings), PreprocessingRequest(8), Recipe(seed=seed)
    return prepare_training(*arguments, folds=folds, stored=stored, sibling=sibling)


def parts(data, **settings):
    return {row.id: row.split for row in split(data, **settings).record.rows}


def divided(data, patient_of, **settings):
    """How many patients are in several splits."""
    sides = defaultdict(set)
    for name, part in parts(data, **settings).items():
        sides[patient_of(name)].add(part)
    return sum(len(own) > 1 for own in sides.values())


def by_number(name):
    return int(name.rpartition("/")[2].removesuffix(".png")) // 4


def with_column(root, header, cell, count=80):
    rows = [(f"{n}.png", "ab"[n // 4 % 2], cell(n)) for n in range(count)]
    return sheet(root / "labels.csv", [("image", "label", header), *rows])


def in_split_folders(root):
    rows = [(f"images/{part}/{n}.png", "ab"[n % 2]) for n, part in enumerate(GIVEN)]
    return sheet(root / "labels.csv", [("image", "label"), *rows])


def test_ids_in_names_keep_their_images_together_until_that_is_turned_off(tmp_path, capsys):
    for n in range(80):
        save(tmp_path / "ab"[n // 4 % 2] / f"patient{n // 4}_{n % 4}.png")
    assert divided(tmp_path, lambda name: name.partition("_")[0]) == 0
    assert "patient_column='none' turns that off" in capsys.readouterr().err
    assert divided(tmp_path, lambda name: name.partition("_")[0], patient_column="none") > 5


@pytest.mark.parametrize(
    ("header", "cell"),
    [
        ("lesion_id", lambda n: f"HAM_{n // 4:04}"),
        ("patient", lambda n: f"{n // 4}{'.0' * (n % 2)}"),
        ("patient", lambda n: f"{('P-', 'p ')[n % 2]}{n // 4}"),
        ("patient", lambda n: ("P{}", "p-{:03}")[n % 2].format(n // 4)),
        ("patient", lambda n: ("{}", "{:,}", "{},0")[n % 3].format(1000 + n // 4)),
    ],
)
def test_ids_in_a_column_keep_their_images_together(tmp_path, header, cell):
    assert divided(with_column(tmp_path, header, cell), by_number) == 0


@pytest.mark.parametrize("name", ["slice{image}_p{patient}.png", "P{patient}S{image}.png", "{image}_{patient:04}.png"])
def test_any_number_in_the_names_is_an_id_if_the_labels_follow_it(tmp_path, name):
    rows = [(name.format(patient=n // 6, image=n % 6), "ab"[n // 6 % 2]) for n in range(72)]
    samples = manifest_of(sheet(tmp_path / "a.csv", [("image", "label"), *rows])).samples
    assert [int(one.patient) for one in samples] == [n // 6 for n in range(72)]


def test_two_suspected_columns_both_count(tmp_path):
    lesions, people = [f"L{n // 2}" for n in range(80)], [f"R{n // 4}" for n in range(80)]
    manifest = manifest_of(table(tmp_path, label="ab" * 40, lesion_id=lesions, record=people))
    assert len({sample.patient for sample in manifest.samples}) == 20


def test_a_record_number_in_two_joined_sheets_is_one_patient(tmp_path):
    both = [with_column(tmp_path / name, "mrn", lambda n: 7000 + n // 4) for name in ("early", "late")]
    assert divided(both, by_number) == 0
    assert divided(both, by_number, patients_per_site=True) > 0
    with pytest.raises(visionmlp.UserError, match="patients_per_site"):
        split(both, holdout_site="late")


def test_a_held_out_site_is_held_out_however_it_is_spelt(tmp_path):
    path = with_column(tmp_path, "site", lambda n: ("St Mary", "st  mary", "Lyon", "Lyon")[n % 4])
    assert len(split(path, holdout_site="St Mary").test) == 40


def test_a_rare_class_keeps_its_suspected_patients_together(tmp_path, capsys):
    rows = [(f"{n}.png", "c" if n < 8 else "ab"[n // 4 % 2], f"L{n // 4}") for n in range(80)]
    assert divided(sheet(tmp_path / "a.csv", [("image", "label", "lesion_id"), *rows]), by_number) == 0
    assert "test split has no image of 'c'" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("cell", "folds"),
    [(lambda n: f"S{n % 4}", None), (lambda n: f"S{n % 7}", 8), (lambda n: f"S{n % 2 if n // 4 % 2 else n + 9}", None)],
    ids=["few in all", "fewer than the folds", "few in one of two classes"],
)
def test_too_few_suspected_ids_are_asked_about(tmp_path, cell, folds):
    path = with_column(tmp_path, "scanner_id", cell)
    with pytest.raises(visionmlp.UserError, match=r"too few.*patient_column='none'"):
        split(path, folds=folds)
    begun = split(path, folds=folds, patient_column="none")
    stopped = find_source(path, DataOptions()).for_run("ab")
    resumed = prepare_training(
        stopped, SplitOptions(), PreprocessingRequest(8), Recipe(), stored=begun.record, folds=folds
    )
    assert resumed.record.rows == begun.record.rows


def test_suspected_ids_neither_change_nor_refuse_a_given_split(tmp_path, capsys):
    rows = [(f"patient{n % 10}_{n}.png", "ab"[n % 2], part) for n, part in enumerate(GIVEN)]
    assert list(parts(sheet(tmp_path / "a.csv", [("image", "label", "split"), *rows])).values()) == GIVEN
    assert "suspected patients in several splits" in capsys.readouterr().err


def test_suspected_ids_may_be_numbered_by_each_site(tmp_path):
    path = table(tmp_path, label="ab" * 40, lesion_id=[f"L{n // 4}" for n in range(80)], site="AABB" * 20)
    assert len({sample.patient for sample in manifest_of(path).samples}) == 20
    assert len({sample.patient for sample in manifest_of(path, patients_per_site=True).samples}) == 40


def test_a_regression_is_not_scored_against_a_column_of_something_else(tmp_path):
    source = find_source(table(tmp_path, grade=range(20)), DataOptions())
    task = task_for(("age",), name="regression")
    assert [finding.fatal for finding in source.for_model(task).manifest.findings] == [True]
    assert not find_source(source.data, DataOptions(label_column="grade")).for_model(task).manifest.findings


def test_dicom_in_parquet_needs_no_path_to_tell_its_patients(tmp_path):
    pydicom = pytest.importorskip("pydicom")
    pytest.importorskip("pyarrow")
    files = []
    for row in range(12):
        header, file = pydicom.Dataset(), io.BytesIO()
        header.PatientID, header.preamble = f"P{row // 3}", bytes(128)
        header.save_as(file, implicit_vr=True)
        files.append({"bytes": file.getvalue(), "path": None})
    pd.DataFrame({"image": files, "label": list("aaaaaabbbbbb")}).to_parquet(tmp_path / "a.parquet")
    assert [one.patient for one in manifest_of(tmp_path / "a.parquet").samples] == [f"P{n // 3}" for n in range(12)]


def test_a_sheet_whose_images_lie_in_splits_folders_has_that_split(tmp_path):
    path = in_split_folders(tmp_path / "test")
    assert list(parts(path).values()) == GIVEN
    frame = pd.read_csv(path).assign(image=lambda frame: f"{path.parent}/" + frame.image)
    assert list(parts(frame).values()) == GIVEN
    assert list(parts(path, split_column="none").values()) != GIVEN


@pytest.mark.parametrize(
    ("header", "name", "words"),
    [
        ("Usage", "{}.png", ("Training", "PublicTest")),
        ("is_training_image", "{}.png", (1, 0)),
        ("is_test", "{}.png", (False, True)),
        ("", "{1}_{0}.png", ("Train", "Test")),
        ("", "{1}/{0}.png", ("train", "holdout")),
    ],
)
def test_a_split_is_found_in_any_column_and_in_file_names(tmp_path, header, name, words):
    rows = [(name.format(n, words[n > 7]), "ab"[n % 2], words[n > 7] if header else "") for n in range(12)]
    path = sheet(tmp_path / "a.csv", [("image", "label", header), *rows])
    assert [one.split for one in manifest_of(path).samples] == ["train"] * 8 + ["test"] * 4
    assert not any(one.split for one in manifest_of(path, split_column="none").samples)


def test_classes_named_like_splits_give_none(tmp_path):
    rows = [(f"{name}/{n}.png", name) for name in ("bullet_train", "test_tube") for n in range(3)]
    assert not any(one.split for one in manifest_of(sheet(tmp_path / "a.csv", [("image", "label"), *rows])).samples)


def test_a_sheet_in_each_splits_folder_gives_that_split(tmp_path):
    root, sheets = tmp_path / "set", []
    for folder in ("train", "valid", "test"):
        rows = [(f"{n}.png", "ab"[n % 2]) for n, part in enumerate(GIVEN) if folder.startswith(part)]
        sheets.append(sheet(root / folder / "labels.csv", [("image", "label"), *rows]))
    expected = {f"{part.replace('val', 'valid')}/{n}.png": part for n, part in enumerate(GIVEN)}
    for data in (root, sheets, shutil.make_archive(tmp_path / "packed", "zip", tmp_path, "set")):
        assert parts(data) == expected
    assert parts(root, split_column="none") != expected


def test_only_the_split_seed_draws_another_split_and_other_folds(tmp_path):
    folders(tmp_path, {"a": 15, "b": 15})
    first, again, other = (split(tmp_path, 3, **seeds) for seeds in ({}, {"seed": 5}, {"split_seed": 5}))
    assert first.record.rows == again.record.rows != other.record.rows
    assert first.folds.numbers.tolist() == again.folds.numbers.tolist()


@pytest.mark.parametrize(
    "write",
    [
        in_split_folders,
        lambda root: with_column(root, "lesion_id", lambda n: f"HAM_{n // 4:04}"),
        lambda root: with_column(root, "patient", lambda n: f"{n // 4}{'.0' * (n % 2)}"),
    ],
)
def test_what_began_with_the_source_as_stated_goes_on_so(tmp_path, monkeypatch, write):
    path = write(tmp_path)
    with monkeypatch.context() as earlier:
        for step in ("merge_spellings", "use_split_of_paths", "use_suspected_ids"):
            earlier.setattr(sources, step, lambda *_: None)
        begun = split(path).record
    assert split(path).record.rows != begun.rows
    assert split(path, stored=begun).record.rows == split(path, sibling=begun).record.rows == begun.rows


@pytest.mark.parametrize(("version", "splits"), [(1, 2), (2, 1)])
def test_a_studys_seeds_share_a_split_unless_its_plan_is_of_version_1(tmp_path, version, splits):
    folders(tmp_path / "set", {"a": 8, "b": 8})
    plan = tmp_path / "plan.yaml"
    plan.write_text(f"format_version: {version}\ndata: set\nseeds: [0, 1]\narms: {{one: {{recipe: fast, epochs: 1}}}}")
    visionmlp.study(plan, tmp_path / "study", device="cpu")
    assert len({path.read_text() for path in (tmp_path / "study").glob("runs/*/*/split.csv")}) == splits
