"""What a model has seen, after its data, its run or its module has changed."""

import copy
import pickle
import shutil
import unicodedata
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from torch import nn

import visionmlp
from tests.data.helpers import folders, sheet
from tests.inference.helpers import CLASSES, make_run, make_sheet, read_rows
from tests.training.helpers import TINY
from visionmlp import UserError

QUICK = {"epochs": 1, "workers": 0, "device": "cpu", "img_size": 8, "batch_size": 8}


def scored(model, data, **settings):
    return visionmlp.evaluate(model, data, resamples=0, **settings).scores.sets


def ids_in(run, split):
    return [row["id"] for row in read_rows((run / "split.csv").read_text("utf-8-sig")) if row["part"] == split]


def rewrite(path, old, new):
    path.write_text(path.read_text("utf-8").replace(old, new), "utf-8")


@pytest.fixture
def home(tmp_path):
    return make_sheet(tmp_path / "home", CLASSES * 20, site=["North"] * 40)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    root = tmp_path_factory.mktemp("trained")
    data = make_sheet(root / "home", CLASSES * 20)
    return data, visionmlp.train(data, root / "run", **TINY | QUICK).run


def test_the_runs_images_stay_internal_at_a_site_that_is_spelt_otherwise(home, tmp_path):
    run = make_run(tmp_path / "run", home)
    rewrite(home, "North", "N. Clinic")
    assert [(one.kind, one.count) for one in scored(run, home)] == [("internal", len(ids_in(run, "test")))]


def test_a_class_folder_in_another_normal_form_keeps_its_test_images(tmp_path):
    old, new = (unicodedata.normalize(form, "lésion") for form in ("NFD", "NFC"))
    root = folders(tmp_path / "data", {old: 15, "normal": 25})
    run = make_run(tmp_path / "run", root)
    (before,) = scored(run, root)
    (root / old).rename(root / new)
    (after,) = scored(run, root)
    assert (after.count, after.metrics, after.excluded) == (before.count, before.metrics, [])


def test_files_that_have_each_others_names_keep_their_splits(tmp_path):
    root = folders(tmp_path / "data", dict.fromkeys(CLASSES, 20))
    run = make_run(tmp_path / "run", root)
    (before,) = scored(run, root)
    for path in list(root.glob("*/*.png")):
        moved = tmp_path / "moved" / path.parent.name / f"{(int(path.stem) + 1) % 20}.png"
        moved.parent.mkdir(parents=True, exist_ok=True)
        path.rename(moved)
    (after,) = scored(run, tmp_path / "moved")
    assert (after.split, after.count, after.seen.pictures) == (before.split, before.count, 0)
    assert after.metrics["log_loss"].value == pytest.approx(before.metrics["log_loss"].value)


def test_a_renamed_class_is_asked_about(tmp_path, cli):
    root = folders(tmp_path / "data", dict.fromkeys(CLASSES, 20))
    run = make_run(tmp_path / "run", root)
    (before,) = scored(run, root)
    (root / "glaucoma").rename(root / "ill")
    assert "--label-map ill=glaucoma" in cli("evaluate", run, "--data", root, "--out", tmp_path / "out").err
    (after,) = scored(run, root, label_map={"ill": "glaucoma"})
    assert (after.count, after.metrics["accuracy"]) == (before.count, before.metrics["accuracy"])


def test_a_corrected_label_is_named_and_asked_about(tmp_path):
    rows = [["image", "label"], *([f"{n}.png", CLASSES[n % 2]] for n in range(40))]
    path = sheet(tmp_path / "a.csv", rows)
    run = make_run(tmp_path / "run", path)
    row = next(row for row in rows if row[0] in ids_in(run, "test") and row[1] == "normal")
    row[1] = "glaucoma"
    sheet(path, rows, images=False)
    with pytest.raises(UserError, match=f"(?s)relabelled=True.*{row[0]} has 'glaucoma', and had 'normal'"):
        scored(run, path)
    labels = visionmlp.evaluate(run, path, resamples=0, relabelled=True).predictions()
    assert [one["label"] for one in labels if one["id"] == row[0]] == ["glaucoma"]


def test_the_runs_label_map_does_not_undo_a_mended_sheet(tmp_path):
    path = sheet(tmp_path / "a.csv", [["image", "label"], *([f"{n}.png", n % 2] for n in range(40))])
    run = visionmlp.train(path, tmp_path / "run", label_map={0: 1, 1: 0}, **TINY | QUICK)
    (before,) = scored(run, path)
    sheet(path, [["image", "label"], *([f"{n}.png", 1 - n % 2] for n in range(40))], images=False)
    assert scored(run, path)[0].metrics == before.metrics


def test_ids_that_are_corrected_after_training_count(tmp_path):
    visits = [f"P{n % 10}-V{n // 10}" for n in range(40)]
    path = make_sheet(
        tmp_path / "home", CLASSES * 20, patient=visits, split=["train"] * 20 + ["val", "val", "test", "test"] * 5
    )
    run = make_run(tmp_path / "run", path)
    for visit in range(4):
        rewrite(path, f"-V{visit}", "")
    assert scored(run, path)[0].seen.images_of_patients == 10


def test_a_stated_kind_leaves_the_home_set_internal_and_may_name_its_source(trained, tmp_path):
    data, run = trained
    sources = [data, *(make_sheet(tmp_path / name, CLASSES * 4, seed=seed) for seed, name in enumerate("ab", 1))]
    assert [one.kind for one in scored(run, sources, kind="external")] == ["internal", "external", "external"]
    each = scored(run, sources, kind={"a": "internal", sources[2]: "external"})
    assert [(one.kind, one.kind_is_assumed) for one in each[1:]] == [("internal", False), ("external", False)]
    with pytest.raises(UserError, match="names 'c'"):
        scored(run, sources, kind={"c": "external"})


def test_the_runs_patient_ids_in_another_sheet_are_seen_unless_it_is_external(tmp_path):
    run = make_run(tmp_path / "run", make_sheet(tmp_path / "home", CLASSES * 10, patient=range(20)))
    later = make_sheet(tmp_path / "later", CLASSES * 20, seed=1, patient=range(40))
    assert scored(run, later)[0].seen.images_of_patients == len(ids_in(run, "train") + ids_in(run, "val"))
    assert scored(run, later, kind="external")[0].seen.images_of_patients == 0


def test_a_module_carries_what_it_has_seen_until_its_weights_are_restored(trained, tmp_path):
    data, _ = trained
    turned = make_sheet(tmp_path / "turned", CLASSES * 20, split=["test"] * 20 + ["val"] * 6 + ["train"] * 14)
    torch.manual_seed(0)
    module = nn.Sequential(nn.Conv2d(3, 2, 8), nn.Flatten())
    first_weights = copy.deepcopy(module.state_dict())
    first = visionmlp.train(data, tmp_path / "first", model=module, **QUICK)
    seen = sum(int(name.removesuffix(".png")) < 20 for name in ids_in(first.run, "train") + ids_in(first.run, "val"))
    wrapped = nn.Sequential(copy.deepcopy(module))
    assert scored(visionmlp.train(turned, tmp_path / "second", model=wrapped, **QUICK), turned)[0].seen.pictures == seen
    assert b".png" not in pickle.dumps(module)
    module.load_state_dict(first_weights)
    assert scored(visionmlp.train(turned, tmp_path / "third", model=module, **QUICK), turned)[0].seen.pictures == 0


def test_a_module_that_comes_from_a_file_knows_its_set(trained, tmp_path):
    turned = make_sheet(tmp_path / "turned", CLASSES * 20, split=["test"] * 20 + ["val"] * 6 + ["train"] * 14)
    saved = pickle.dumps(visionmlp.load(trained[1]).model)
    assert b".png" not in saved
    by_timm = timm.create_model(f"local-dir:{trained[1] / 'model'}", pretrained=True)
    for name, module in (("pickled", pickle.loads(saved)), ("by timm", by_timm)):
        assert visionmlp.train(turned, tmp_path / name, model=module, **QUICK).seen_in_test > 10


@pytest.mark.parametrize("folds", [None, 2])
def test_what_the_first_weights_have_learnt_calibrates_nothing(trained, tmp_path, folds):
    splits = ["train"] * 20 + ["val"] * 48 + ["test"] * 2
    more = make_sheet(tmp_path / "more", CLASSES * 35, split=splits)
    learnt = {int(name.removesuffix(".png")) for name in ids_in(trained[1], "train")}
    run = visionmlp.train(more, tmp_path / "run", init=trained[1], folds=folds, **QUICK)
    assert visionmlp.load(run).calibration.validation_images == len(set(range(0 if folds else 20, 68)) - learnt)


def test_a_later_sheet_may_spell_the_runs_patients_otherwise(tmp_path):
    homes = [make_sheet(tmp_path / name, CLASSES * 5, seed=n, patient=range(n, 20, 2)) for n, name in enumerate("ab")]
    run = make_run(tmp_path / "run", homes)
    later = make_sheet(tmp_path / "later", CLASSES * 10, seed=2, patient=[f"{n}.0" for n in range(20)])
    assert scored(run, later)[0].seen.images_of_patients == len(ids_in(run, "train") + ids_in(run, "val"))


def test_a_loaded_model_and_a_later_run_outlive_the_first_runs_folder(trained, tmp_path, monkeypatch):
    data, run = trained[0], shutil.copytree(trained[1], tmp_path / "run")
    turned = make_sheet(tmp_path / "turned", CLASSES * 20, split=["test"] * 20 + ["val"] * 6 + ["train"] * 14)
    seen = sum(int(name.removesuffix(".png")) < 20 for name in ids_in(run, "train") + ids_in(run, "val"))
    tested = ids_in(run, "test")
    monkeypatch.chdir(tmp_path)
    loaded, later = visionmlp.load("run"), visionmlp.train(turned, "later", init="run", **QUICK)
    shutil.rmtree(run)
    monkeypatch.chdir(tmp_path / "turned")
    assert [row["id"] for row in visionmlp.evaluate(loaded, data, resamples=0).predictions()] == tested
    assert scored(later, turned)[0].seen.pictures == seen
    again = visionmlp.train(turned, tmp_path / "again", model=loaded.model, **QUICK)
    assert scored(again, turned)[0].seen.pictures == seen
    # Its module has now been trained on the second half of the images too.
    assert scored(loaded, data)[0].seen.pictures == sum(int(name.removesuffix(".png")) >= 20 for name in tested) > 0


def test_a_shared_model_recognises_its_set_as_a_whole_and_no_single_image(trained, tmp_path):
    data, run = trained
    shared = shutil.copytree(run / "model", tmp_path / "shared")
    with pytest.raises(UserError, match="is the set that this model was trained on"):
        scored(shared, data)
    (whole,) = scored(shared, data, split="all")
    assert (whole.kind, whole.all_seen) == ("internal", True)
    assert [one.count for one in scored([run, shared], data)] == [len(ids_in(run, "test"))] * 2
    (most,) = scored(shared, data, exclude=ids_in(run, "train")[0])
    assert (most.kind, most.seen) == ("unknown", None)
    pictures = [row["picture"] for row in read_rows((run / "split.csv").read_text("utf-8-sig"))]
    assert not any(picture in (shared / "config.json").read_text() for picture in pictures)

    turned = make_sheet(tmp_path / "turned", CLASSES * 20, split=["test"] * 20 + ["val"] * 6 + ["train"] * 14)
    with pytest.raises(UserError, match="is the set that this model was trained on"):
        scored(shared, turned)
    assert visionmlp.train(turned, tmp_path / "later", init=shared, **QUICK).test is None


def test_an_ensemble_is_scored_on_what_no_member_has_seen(tmp_path):
    splits = np.array(["test"] * 12 + ["val"] * 8 + ["train"] * 20)
    sheets = [make_sheet(tmp_path / f"s{by}", CLASSES * 20, split=np.roll(splits, by).tolist()) for by in (0, 6, 12)]
    runs = [make_run(tmp_path / f"run-{path.stem}", path) for path in sheets]
    result = visionmlp.evaluate(visionmlp.ensemble(runs[:2], tmp_path / "both"), sheets[0], resamples=0)
    assert [row["id"] for row in result.predictions()] == [f"{n}.png" for n in range(6, 12)]
    with pytest.raises(UserError, match="by some member"):
        scored(visionmlp.ensemble(runs[::2], tmp_path / "apart"), sheets[0])


def test_a_member_without_its_run_still_spoils_a_test_split_of_its_set(trained, tmp_path):
    shared = shutil.copytree(trained[1] / "model", tmp_path / "shared")
    turned = make_sheet(tmp_path / "turned", CLASSES * 20, split=["test"] * 20 + ["val"] * 6 + ["train"] * 14)
    other = visionmlp.ensemble([make_run(tmp_path / "run", turned), shared], tmp_path / "other")
    same = visionmlp.ensemble([trained[1], shared], tmp_path / "same")
    assert (scored(other, turned)[0].all_seen, scored(same, trained[0])[0].seen.pictures) == (True, 0)


def test_a_run_whose_split_is_anothers_counts_as_a_shared_model(trained, monkeypatch):
    def refusing(path, *arguments, **settings):
        if path.name == "split.csv":
            raise PermissionError(13, "Permission denied")
        return opening(path, *arguments, **settings)

    opening = Path.open
    monkeypatch.setattr(Path, "open", refusing)
    assert scored(visionmlp.load(trained[1]), trained[0], split="all")[0].seen.as_whole
