import json
import shutil

import pytest

import visionmlp
from tests.inference.helpers import CLASSES, make_sheet
from tests.studies.helpers import rows_of, write_plan


def test_a_table_takes_the_unseen_images_unless_it_has_a_papers_figure(tmp_path, cli, no_plots):
    sheet = make_sheet(tmp_path / "eyes", CLASSES * 12, split=["train"] * 10 + ["val"] * 4 + ["test"] * 10)
    for row in range(3):
        shutil.copy(sheet.parent / f"{row}.png", sheet.parent / f"{14 + row}.png")
    data = {name: {"source": str(sheet)} for name in ("ours", "theirs")}
    arms = {"one": {"paper": {"theirs": "90.0"}}}
    printed = cli("study", write_plan(tmp_path / "plan.yaml", arms, data), "--out", tmp_path / "study").out
    assert "ours were also trained or validated on. Its scores leave out those" in printed
    assert "theirs were also trained or validated on. Its scores include those images" in printed
    (one,) = json.loads(next((tmp_path / "study").rglob("metrics.json")).read_text())["sets"]
    unseen, whole = one["metrics"]["log_loss"]["value"], one["with_seen"]["metrics"]["log_loss"]["value"]
    assert unseen != whole
    assert [float(row["log_loss"]) for row in rows_of(tmp_path / "study/runs.csv")] == [unseen, whole]


def test_an_external_score_is_of_other_sites_and_never_of_seen_images_alone(tmp_path, no_plots):
    home = make_sheet(tmp_path / "home", CLASSES * 10, site=["A"] * 20, split=["train"] * 16 + ["test"] * 4)
    mixed = make_sheet(tmp_path / "mixed", CLASSES * 6, seed=1, site=["A"] * 4 + ["B"] * 8)
    copies = make_sheet(tmp_path / "copies", CLASSES * 3)
    plan = write_plan(tmp_path / "plan.yaml", {"one": {}}, str(home))
    visionmlp.study(plan, tmp_path / "study", external=[mixed, copies])
    elsewhere = visionmlp.evaluate(tmp_path / "study/runs/one/home.seed0", mixed, resamples=0).scores.sets[1]
    losses = {row["tested_on"]: row["log_loss"] for row in rows_of(tmp_path / "study/runs.csv")}
    assert (elsewhere.kind, elsewhere.count) == ("external", 8)
    assert (float(losses["mixed"]), losses["copies"]) == (pytest.approx(elsewhere.metrics["log_loss"].value), "")
