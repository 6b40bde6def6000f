"""Stored models of several labels, of a number, of chosen bands and of pooled tokens."""

import json
import shutil
from pathlib import Path

import pytest

import visionmlp
from visionmlp.artifacts.scores import Scores

STORED = Path(__file__).parents[1] / "stored" / "tasks-v3"


@pytest.mark.parametrize(
    ("model", "images"), [("labels-run", "labels.npz"), ("number.onnx", "colour.npz"), ("probe", "colour.npz")]
)
def test_each_predicts_as_it_did(monkeypatch, model, images):
    monkeypatch.chdir(STORED)
    expected = json.loads((STORED / "expected.json").read_text())[model]
    for row, was in zip(visionmlp.predict(model, images).rows()[:3], expected, strict=True):
        for name, value in was.items():
            assert row[name] == (pytest.approx(value, rel=1e-3, abs=1e-4) if isinstance(value, float) else value)


def test_the_run_finds_its_test_split(tmp_path):
    copy = shutil.copytree(STORED, tmp_path / "copy")
    (scored,) = visionmlp.evaluate(copy / "labels-run", copy / "labels.npz", resamples=0).scores.sets
    stored = json.loads((STORED / "labels-run/run.json").read_text())
    assert (stored["format_version"], scored.kind) == (2, "internal")
    assert scored.metrics["auroc"].value == pytest.approx(stored["result"]["test"]["auroc"])


def test_the_scores_of_a_number_open():
    scores = Scores.read(STORED / "number-metrics.json")
    assert (scores.format_version, scores.task) == (2, "regression")
    assert len(scores.sets[0].agreement.labels) == scores.sets[0].count
