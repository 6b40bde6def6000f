"""Choosing on validation data, ensembles as arms, and each data set's own test sets."""

import shlex
from pathlib import Path

import pytest

import visionmlp
from tests.inference.helpers import CLASSES, make_sheet
from tests.studies.helpers import planned, rows_of, write_plan
from tests.training.helpers import write_npz
from visionmlp import UserError

ARMS = {"slow": {"lr": 1e-9}, "quick": {"lr": 0.3}, "both": {"ensemble_of": ["slow", "quick"]}}


def choosing_plan(folder, arms=ARMS, **rest):
    return write_plan(folder / "plan.yaml", arms, {"own": {}}, choose=True, metric="auroc", **rest)


def ids_in(run, *splits):
    return {row["id"] for row in rows_of(run / "split.csv") if row["part"] in splits}


def test_it_names_the_best_arm_without_the_test_split_and_its_commands_train_it(tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sheet = make_sheet(tmp_path / "clinic", CLASSES * 25)
    result = visionmlp.study(choosing_plan(tmp_path), tmp_path / "study", data=sheet, seeds=[1])
    means = {row["arm"]: row["mean"] for row in result.rows()}
    assert (result.failures, means[result.chosen]) == ({}, max(means.values()))
    assert {row["runs"] for row in result.rows()} == {3}
    assert f"**Use {result.chosen}.**" in result.summary()
    assert "other data" not in result.summary()

    for line in result.summary().splitlines():
        if line.startswith("    visionmlp"):
            assert cli(*shlex.split(line)[1:]).status == 0
    assert visionmlp.load(f"runs/{result.chosen}").classes == CLASSES
    trained = next(Path("runs").glob("*/run.json")).parent
    folds = list((tmp_path / "study/runs/quick").iterdir())
    assert all(not ids_in(fold, "train", "val", "test") & ids_in(trained, "test") for fold in folds)
    assert sorted(name for fold in folds for name in ids_in(fold, "test")) == sorted(ids_in(trained, "train", "val"))


def test_it_leaves_out_each_site_but_the_one_that_is_kept_for_the_test(tmp_path):
    # The site c has one class, so no arm has an AUROC there.
    labels, sites = [*CLASSES * 18, *[CLASSES[0]] * 4], ["a"] * 12 + ["b"] * 12 + ["abroad"] * 12 + ["c"] * 4
    sheet = make_sheet(tmp_path / "clinic", labels, site=sites)
    plan = choosing_plan(tmp_path, {"quick": {"lr": 0.3}, "broken": {"optimizer": "none"}})
    result = visionmlp.study(plan, tmp_path / "study", data=sheet, holdout_site="abroad")
    assert {row["site"] for row in result.runs()} == {"a", "b", "c"}
    for run in (tmp_path / "study/runs/quick").iterdir():
        assert {row["part"] for row in rows_of(run / "split.csv") if row["site"] == "abroad"} == {"excluded"}
    assert result.chosen == "quick"
    assert "Not ranked, for lack of scores: broken." in result.summary()
    assert "--holdout-site abroad" in result.summary().splitlines()[-1]
    with pytest.raises(UserError, match="no external set"):
        visionmlp.study(plan, tmp_path / "other", data=sheet, external=sheet.parent)


def test_any_table_can_show_the_validation_scores(tmp_path):
    write_npz(tmp_path / "data.npz")
    plan = write_plan(tmp_path / "plan.yaml", {"one": {}}, metric="log_loss")
    tested = visionmlp.study(plan, tmp_path / "study")
    validated = visionmlp.study(plan, tmp_path / "study", split="val")
    trained = visionmlp.train(out=tmp_path / "study/runs/one/data.seed0", resume=True)
    assert tested.rows()[0]["mean"] == pytest.approx(trained.test["loss"], abs=1e-4)
    assert validated.rows()[0]["mean"] == pytest.approx(trained.validation["loss"], abs=1e-4)
    assert ("Validation set" in validated.summary(), "flatters" in validated.summary()) == (True, False)


def test_an_ensemble_arm_joins_its_members_and_notices_when_they_change(tmp_path):
    write_npz(tmp_path / "data.npz")
    plan = write_plan(tmp_path / "plan.yaml", ARMS)
    rows = {row["arm"]: row for row in visionmlp.study(plan, tmp_path / "study", arms=["both"]).rows()}
    assert rows["both"]["model"] == "ensemble"
    for size in ("parameters", "multiply_adds"):
        assert rows["both"][size] == rows["slow"][size] + rows["quick"][size]
    with pytest.raises(UserError, match=r"both/data\.seed0"):
        visionmlp.study(plan, tmp_path / "study", epochs=2)
    for arm in ({"ensemble_of": ["slow"]}, {"ensemble_of": ["slow", "quick"], "lr": 1}, {"init_from": "both"}):
        with pytest.raises(UserError, match="ensemble"):
            planned(write_plan(plan, ARMS | {"wrong": arm}))


def test_a_data_set_names_its_own_test_sets(tmp_path):
    data = {name: {"source": write_npz(tmp_path / f"{name}.npz").name} for name in "abcd"}
    data["a"]["tested_on"], data["b"]["tested_on"] = ["b", "c"], ["d"]
    data["c"]["role"] = data["d"]["role"] = "external"
    plan = write_plan(tmp_path / "plan.yaml", {"one": {}}, data)

    def tests(**flags):
        return ["".join(test.name for test in run.tests) for run in planned(plan, **flags)[2]]

    assert (tests(), tests(datasets=["a"]), tests(datasets=["b"])) == (["abc", "bd"], ["abc"], ["bd"])
