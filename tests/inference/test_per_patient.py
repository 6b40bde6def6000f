"""A decision for each patient, on eyes that disagree."""

import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.special import expit

import visionmlp
from tests.data.test_dicom import dataset
from tests.inference.helpers import make_model, make_sheet, read_rows
from tests.training.helpers import TINY, as_flags
from visionmlp import UserError
from visionmlp.data import Sample
from visionmlp.inference.patients import Patients
from visionmlp.tasks import task_for

SETTINGS = {**TINY, "epochs": 4, "batch_size": 16, "per": "patient"}
EYES = [("normal", "normal"), ("glaucoma", "normal"), ("normal", "normal"), ("normal", "glaucoma")]


def make_clinic(folder, patients, seed=0):
    """Every other patient has one bright eye, which is glaucoma. The left eyes come first in the sheet."""
    random, rows = np.random.default_rng(seed), []
    for side, eye in enumerate(("left", "right")):
        for number in range(patients):
            name, label = f"{seed}-{number}/{eye}.png", EYES[number % 4][side]
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            pixels = random.integers(100, size=(8, 8)) + 120 * (label == "glaucoma")
            Image.fromarray(pixels.astype(np.uint8)).save(folder / name)
            rows.append({"image": name, "label": label, "patient": f"{seed}-{number}", "eye": eye, "age": 40 + number})
    pd.DataFrame(rows).to_csv(folder / "eyes.csv", index=False)
    return folder / "eyes.csv"


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return make_clinic(tmp_path_factory.mktemp("home"), 80)


@pytest.fixture(scope="module")
def away(tmp_path_factory):
    return make_clinic(tmp_path_factory.mktemp("away"), 16, seed=1)


@pytest.fixture(scope="module")
def run(home, tmp_path_factory):
    return visionmlp.train(home, tmp_path_factory.mktemp("runs") / "run", **SETTINGS)


def risks(rows):
    return pytest.approx([float(row["p_glaucoma"]) for row in rows], abs=1e-3)


def answers(model, data, **options):
    return visionmlp.predict(model, data, per="patient", **options).rows()


def test_one_diseased_eye_decides_and_every_command_agrees(run, home, away, cli, tmp_path):
    status, out, err = cli("predict", run.run, away, "--per", "patient")
    rows = read_rows(out)
    assert [(row["id"], row["prediction"]) for row in rows] == [(f"1-{n}", EYES[1][1 - n % 2]) for n in range(16)]
    assert [rows[1][name] for name in ("images", "age", "eye")] == ["2", "41", ""]
    assert (status, "the worst of the patient's images" in err) == (0, True)

    classifier = visionmlp.load(run)
    rule, files = classifier.card.patient_rule, [away.parent / f"1-1/{eye}.png" for eye in ("left", "right")]
    logits = classifier.logits(np.stack([classifier.preprocessing.pixels(file) for file in files]))
    log_odds = (logits[:, 0] - logits[:, 1]).max() / rule.temperature + rule.intercepts[0] - rule.intercepts[1]
    assert [expit(log_odds)] == risks(rows[1:2])
    assert (rule.pooling, rule.validation_images) == ("max", 8)

    result = visionmlp.evaluate(run, [away, home], tmp_path / "scores", resamples=0, pictures=False)
    assert [row["p_glaucoma"] for row in result.patients()[:16]] == risks(rows)
    assert [row["label"] for row in read_rows((tmp_path / "scores/patients.csv").read_text())[:2]] == [
        "normal",
        "glaucoma",
    ]
    elsewhere, tested = (one.per_patient for one in result.scores.sets)
    assert (elsewhere.count, elsewhere.metrics["sensitivity"].value) == (16, 1)
    assert {name: tested.metrics[name].value for name in run.test_per_patient} == run.test_per_patient
    assert "Per patient (16 patients" in result.summary()
    assert "fitted on 8 validation patients" in (run.run / "model/README.md").read_text()


def test_single_images_keep_their_own_rule(run, home, away, cli, tmp_path):
    plain = visionmlp.train(home, tmp_path / "plain", **SETTINGS | {"per": "image"})
    with_rule, without = cli("predict", run.run, away), cli("predict", plain.run, away)
    assert with_rule.out == without.out
    assert ("--per patient" in with_rule.err, "--per patient" in without.err) == (True, False)
    with pytest.raises(UserError, match=r"no rule for patients.*calibrate"):
        answers(plain, away)
    fitted = visionmlp.calibrate(plain, away, tmp_path / "fitted", per="patient")
    assert (fitted.patients, "worst" in fitted.rule) == (16, True)


def test_the_rule_travels_through_calibrate_ensemble_and_export(run, away, tmp_path, cli):
    before = [row["p_glaucoma"] for row in answers(run, away)]
    assert before == risks(answers(visionmlp.ensemble([run, run], tmp_path / "twice"), away))
    visionmlp.export(run, tmp_path / "eyes.onnx")
    assert before == risks(answers(tmp_path / "eyes.onnx", away))

    local = visionmlp.calibrate(tmp_path / "eyes.onnx", away, tmp_path / "local", sensitivity=0.75)
    assert "16 patients with 32 images" in local.summary()
    assert [row["prediction"] for row in answers(local, away)[1::2]].count("glaucoma") == 6

    by_image = visionmlp.calibrate(run, away, tmp_path / "by-image", per="image")
    assert visionmlp.load(by_image).card.patient_rule is None
    assert "no rule for patients" in cli("ensemble", run.run, by_image.path, "--out", tmp_path / "mixed").err


def test_patients_by_their_folders_and_at_several_sites(run, away, tmp_path):
    expected = {row["id"]: row["prediction"] for row in answers(run, away)}
    assert {row["id"]: row["prediction"] for row in answers(run, away.parent, patient_pattern="^([^/]+)/")} == expected
    frame = pd.read_csv(away).assign(site=["North"] * 16 + ["South"] * 16)
    with pytest.raises(UserError, match=r"'North' and 'South' have a patient '1-0'.*patients_per_site"):
        answers(run, frame, images=away.parent)
    assert len(answers(run, frame, images=away.parent, patients_per_site=True)) == 32
    assert len(answers(run, frame, images=away.parent, site_column="none")) == 16


def test_patients_by_a_row_with_both_eyes_and_by_dicom_headers(run, away, tmp_path):
    frame = pd.DataFrame({eye: [f"1-{number}/{eye}.png" for number in range(4)] for eye in ("left", "right")})
    rows = answers(run, frame, images=away.parent, image_column=["left", "right"])
    assert [(row["prediction"], row["images"]) for row in rows] == [("normal", 2), ("glaucoma", 2)] * 2
    files = [tmp_path / f"{number}.dcm" for number in range(3)]
    for file, patient in zip(files, ("A7", "B1", "A7"), strict=True):
        dataset(PatientID=patient).save_as(file, enforce_file_format=True)
    assert [(row["id"], row["images"]) for row in answers(run, files)] == [("A7", 2), ("B1", 1)]
    files[1].unlink()
    assert [(row["id"], row["images"]) for row in answers(run, tmp_path)] == [("A7", 2)]


def test_patients_by_the_sheets_of_split_folders(run, away, tmp_path):
    for split, patient in (("test", "1-0"), ("train", "1-1")):
        shutil.copytree(away.parent / patient, tmp_path / split)
        right = away.parent / patient / "right.png"
        (tmp_path / split / "right.png").unlink()
        (tmp_path / split / "eyes.csv").write_text(f"image,patient\nleft.png,{patient}\n{right},{patient}\n")
    rows = answers(run, tmp_path)
    assert [(row["id"], row["images"]) for row in rows] == [("1-0", 2), ("1-1", 2)]
    assert [row["p_glaucoma"] for row in answers(run, away)[:2]] == risks(rows)


@pytest.mark.parametrize("patients_per_site", [False, True])
def test_a_word_for_no_id_pools_nobody(run, away, patients_per_site):
    frame = pd.read_csv(away)[:8].assign(patient=["0", "0", "N/A", "N/A", "-", "-", "Unknown", "Unknown"], site="North")
    rows = answers(run, frame, images=away.parent, patients_per_site=patients_per_site)
    assert [row["images"] for row in rows] == [2, 1, 1, 1, 1, 1, 1]
    assert [row["id"] for row in rows[1:]] == list(frame["image"][2:])


def test_a_patient_is_not_decided_on_one_eye_unasked(run, away, tmp_path, cli):
    sheet = shutil.copytree(away.parent, tmp_path / "copy") / away.name
    (sheet.parent / "1-1/left.png").write_bytes(b"")
    assert cli("predict", run.run, sheet, "--per", "patient")[:2] == (2, "")
    status, out, err = cli("predict", run.run, sheet, "--per", "patient", "--skip-unreadable")
    assert (status, {row["id"]: row["images"] for row in read_rows(out)}["1-1"]) == (0, "1")
    assert "might have changed their answer: '1-1'" in err
    (sheet.parent / "1-1/left.png").unlink()
    with pytest.raises(UserError, match=r"1-1/left\.png cannot be read"):
        answers(run, shutil.make_archive(sheet.parent, "zip", sheet.parent))


def test_without_named_patients_it_asks(run, home, tmp_path, cli):
    sheet = home.with_name("unnamed.csv")
    pd.read_csv(home)[["image", "label"]].to_csv(sheet, index=False)
    assert "no patient column" in cli("predict", run.run, sheet, "--per", "patient").err
    assert "--patient-pattern" in cli("train", "--data", sheet, "--out", tmp_path / "a", *as_flags(SETTINGS)).err
    assert not (tmp_path / "a/run.json").exists()
    with pytest.raises(UserError, match="finds no id in names like"):
        answers(run, sheet, patient_pattern="Z(.)")
    unnamed = make_sheet(tmp_path / "other", ["glaucoma", "normal"] * 10)
    assert "--per image" in cli("calibrate", run.run, "--data", unnamed, "--out", tmp_path / "b").err
    assert visionmlp.evaluate(run, unnamed, resamples=0).scores.sets[0].per_patient is None


def test_labels_that_disagree_without_a_worst_are_asked_about(home, tmp_path):
    renamed = {"label_map": {"glaucoma": "a", "normal": "b"}}
    with pytest.raises(UserError, match=r"40 patients differ.*`positive_class`(.|\n)*patient 0-\d+: '[ab]', '[ab]'"):
        visionmlp.train(home, tmp_path / "a", **SETTINGS | renamed)
    folds = visionmlp.train(home, tmp_path / "b", folds=2, positive_class="a", **SETTINGS | renamed)
    rule = visionmlp.load(folds).card.patient_rule
    assert (rule.pooling, rule.positive_class, rule.validation_images) == ("max", "a", 64)
    assert len(read_rows((folds.run / "out-of-fold/patients.csv").read_text())) == 64


@pytest.mark.parametrize(
    ("task", "images", "expected"),
    [
        (task_for(["mild", "none", "severe"], class_order=["none", "mild", "severe"]), [1, 0, 2, 0], [0, 2]),
        (task_for(["cat", "cyst", "dog"], "cyst"), [0, 1, 2, 2], [1, 2]),
        (task_for(["cat", "cyst", "dog"], "cyst"), [0, 1, 2, 0], None),
        (task_for("ab", name="multilabel"), [[1, 0], [np.nan, 0], [0, np.nan], [0, 0]], [[1, 0], [0, np.nan]]),
        (task_for(["age"], name="regression"), [1.0, 2.0, 7.0, 7.0], [1.5, 7]),
    ],
)
def test_a_patients_label(task, images, expected):
    patients = Patients([Sample(str(row), None, patient="aabb"[row]) for row in range(4)])
    if expected is None:
        with pytest.raises(UserError, match="patient b: 'dog', 'cat'"):
            patients.targets(task, np.array(images), was_chosen=True)
    else:
        np.testing.assert_array_equal(patients.targets(task, np.array(images), was_chosen=True), expected)


@pytest.mark.parametrize(("views_that_show_it", "pooling"), [(8, "mean"), (1, "max")])
@pytest.mark.parametrize("name", ["classification", "multilabel"])
def test_the_validation_patients_choose_the_pooling(views_that_show_it, pooling, name):
    is_ill, task = np.arange(200) % 2, task_for(["normal", "tumour"], name=name)
    scores = np.random.default_rng(0).normal(size=(200, 8))
    scores[:, :views_that_show_it] += is_ill[:, None] * 4 / views_that_show_it**0.7
    logits = np.stack([np.zeros(1600), scores.ravel()], axis=1)
    targets = is_ill if name == "classification" else np.stack([np.zeros(200), is_ill], axis=1)
    patients = Patients([Sample(str(row), None, patient=f"p{row // 8}") for row in range(1600)])
    assert patients.fit_rule(task, targets, logits, None, was_chosen=True).pooling == pooling


@pytest.mark.parametrize("name", ["classification", "multilabel", "regression"])
def test_every_task_is_calibrated_predicted_and_scored_per_patient(name, tmp_path):
    labels, classes = {
        "classification": (["0", "1", "2", "0", "0", "0", "1", "1"] * 4, ["0", "1", "2"]),
        "multilabel": (["a|b", "a", "none", "b", "none", "none", "a", "a"] * 4, ["a", "b"]),
        "regression": (np.linspace(1, 9, 32).tolist(), ["label"]),
    }[name]
    sheet = make_sheet(tmp_path / "site", labels, patient=[f"p{row // 2}" for row in range(32)])
    model = make_model(tmp_path / "model", classes, calibration=task_for(classes, name=name).uncalibrated())
    fitted = visionmlp.calibrate(model, sheet, tmp_path / "fitted", per="patient")
    scored = visionmlp.evaluate(fitted, sheet, resamples=0).patients()
    assert [row["prediction"] for row in scored] == pytest.approx([row["prediction"] for row in answers(fitted, sheet)])
    assert (
        scored[0]["label"] == {"classification": "1", "multilabel": "a|b", "regression": pytest.approx(35 / 31)}[name]
    )
