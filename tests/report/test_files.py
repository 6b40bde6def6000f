import base64
import io
import re
from xml.etree import ElementTree

import numpy as np
from PIL import Image

import visionmlp
from tests.inference.helpers import CLASSES, make_model, make_sheet, noise, read_rows
from tests.report.test_page import HOSTILE
from tests.training.helpers import TINY_MEDMLP


def test_every_plot_is_an_svg_file_and_every_table_a_csv_file(tmp_path):
    classes = (HOSTILE[2], "=1+1\x07")
    models = [make_model(tmp_path / f"net{seed}", classes, seed=seed) for seed in (0, 1)]
    sheet = make_sheet(tmp_path / "set", classes * 6, ward=HOSTILE * 2, patient=list("abcd") * 3)
    result = visionmlp.evaluate(models, sheet, tmp_path / "out", by="ward", resamples=30)
    figures = sorted((tmp_path / "out/report-figures").glob("1-*"))
    kinds = ["calibration", "confusion", "decision", "precision-recall", "roc", "subgroups"]
    assert [file.stem for file in figures] == [*(f"1-net0-on-set-{kind}" for kind in kinds), "1-net0-results"]
    for file in figures:
        tags = {element.tag.partition("}")[2] for element in ElementTree.parse(file).iter()}
        assert tags <= {"svg", "rect", "path", "text", "polyline", "circle"}
    tables = {file.stem: read_rows(file.read_text()) for file in (tmp_path / "out/report-tables").iterdir()}
    unrounded = {name for name in tables if not name[0].isdigit()} - {"data"}
    assert unrounded == {"data-sets", "results", "subgroups", "comparisons", "classes", "confusion"}
    (data,) = tables["data-sets"]
    assert (data["images"], data["patients"], data[f"labelled {classes[0]}"]) == ("12", "4", "6")
    auroc = next(row for row in tables["results"] if row["metric"] == "AUROC")
    assert {key: float(auroc[key]) for key in ("value", "low", "high")} == result.scores.to_dict()["sets"][0][
        "metrics"
    ]["auroc"]
    assert tables["classes"][-1]["class"].startswith("'=")


def test_mistakes_are_sharp_and_one_for_each_patient(tmp_path):
    sheet = make_sheet(tmp_path / "set", ["glaucoma"] * 6, patient=list("aaabbc"))
    for row in range(6):
        Image.fromarray(noise(row, 400)).save(sheet.parent / f"{row}.png")
    visionmlp.evaluate(make_model(tmp_path / "net", always="normal"), sheet, tmp_path / "out", resamples=0)
    pictures = re.findall(r'src="data:image/jpeg;base64,([^"]+)"', (tmp_path / "out/report.html").read_text())
    assert [Image.open(io.BytesIO(base64.b64decode(one))).size for one in pictures] == [(320, 320)] * 3


def test_the_methods_are_sentences_without_raw_keys_and_kappa_leads_for_grades(tmp_path):
    sheet = make_sheet(tmp_path / "set", np.arange(60) % 3)
    run = visionmlp.train(sheet, tmp_path / "run", epochs=1, **TINY_MEDMLP)
    result = visionmlp.evaluate(run, sheet, tmp_path / "out", resamples=20)
    text = re.sub(r"<style>.*</style>|<[^>]+>", " ", (tmp_path / "out/report.html").read_text(), flags=re.DOTALL)
    assert "trained from scratch on 42 images, with 6 others for validation" in text
    assert "come from 20 bootstrap resamples" in text
    assert set(re.findall(r"\w+_\w+", text)) == {"medmlp_nano"}
    assert result.summary().splitlines()[1].startswith("  Weighted kappa")


def test_the_folders_are_not_overwritten(tmp_path, cli):
    (tmp_path / "out/report-tables").mkdir(parents=True)
    outcome = cli(
        "evaluate",
        make_model(tmp_path / "net"),
        "--data",
        make_sheet(tmp_path / "set", CLASSES),
        "--out",
        tmp_path / "out",
    )
    assert "report-tables exists already" in outcome.err
