"""From a trained run to one file, and what `export` refuses."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image

import visionmlp
from tests.inference.helpers import make_model, noise
from tests.training.helpers import TINY, TINY_MEDMLP, write_npz
from visionmlp.cli import main
from visionmlp.exporting import export as exporting
from visionmlp.exporting.int8 import divide_by_patient

IMAGES = [noise(seed, side) for seed, side in enumerate((8, 30, 11))]
SETTINGS = {"caterpillar": TINY, "medmlp": TINY_MEDMLP | {"standardize": "histogram", "test_flips": True}}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """A folder with data.npz and a trained run of each family, which holds its export as model.onnx."""
    folder = tmp_path_factory.mktemp("export")
    data = write_npz(folder / "data.npz", test=40, channels=3)
    for name, settings in SETTINGS.items():
        visionmlp.train(data, folder / name, **settings, epochs=4, batch_size=8)
        assert main(["export", str(folder / name), "--out", str(folder / name / "model.onnx")]) == 0
    return folder


def probabilities(path, **options):
    return np.array([list(one.probabilities.values()) for one in visionmlp.load(path, **options).predict(IMAGES)])


@pytest.mark.parametrize("name", SETTINGS)
def test_the_file_alone_answers_as_its_model(runs, name, tmp_path):
    alone = shutil.copy(runs / name / "model.onnx", tmp_path)
    np.testing.assert_allclose(probabilities(alone), probabilities(runs / name), atol=1e-4)
    export, model = visionmlp.load(alone), visionmlp.load(runs / name)
    for field in ("classes", "preprocessing", "calibration", "test_flips", "architecture", "parameters", "training"):
        assert getattr(export.card, field) == getattr(model.card, field)
    assert str(runs).encode() not in Path(alone).read_bytes()


@pytest.mark.parametrize("size", [(5, 19), (24, 7)])
def test_a_medmlp_export_takes_any_size(runs, size):
    found, expected = (probabilities(runs / name, img_size=size) for name in ("medmlp/model.onnx", "medmlp"))
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_onnx_runtime_generates_a_medmlps_weights_once_for_a_size(runs, tmp_path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(tmp_path / "ready.onnx")
    for axis in ("height", "width"):
        options.add_free_dimension_override_by_name(axis, 11)
    onnxruntime.InferenceSession(runs / "medmlp/model.onnx", options)
    stored, ready = (onnx.load(path).graph.node for path in (runs / "medmlp/model.onnx", tmp_path / "ready.onnx"))
    assert "Range" in {node.op_type for node in stored} - {node.op_type for node in ready}


def test_a_caterpillar_export_says_how_to_get_another_size(runs):
    with pytest.raises(visionmlp.UserError, match="Export the model again with img_size='12x12'"):
        visionmlp.load(runs / "caterpillar/model.onnx", img_size=12)


def test_an_export_in_its_run_folder_is_scored_as_the_run(runs, tmp_path):
    models = [runs / "medmlp", runs / "medmlp/model.onnx"]
    ours, exported = visionmlp.evaluate(models, runs / "data.npz", tmp_path / "scores", resamples=0).scores.to_dict()[
        "sets"
    ]
    assert (exported["kind"], exported["count"]) == ("internal", 40)
    assert exported["metrics"]["accuracy"] == ours["metrics"]["accuracy"]


def test_the_manuals_program_needs_only_onnx_runtime(runs, tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/export.md").read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    shutil.copy(runs / "caterpillar/model.onnx", "eyes.onnx")
    Image.fromarray(IMAGES[1]).save("photo.jpg")
    names = {}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names)
    model = visionmlp.load(runs / "caterpillar")
    expected = model.backend.logits(model.preprocessing.normalize(model.preprocessing.pixels("photo.jpg")[None]))
    np.testing.assert_allclose(names["logits"], expected, atol=1e-4)


@pytest.mark.parametrize("name", SETTINGS)
def test_int8_is_calibrated_on_training_images_and_reports_what_evaluate_finds(runs, name, cli, tmp_path):
    out = tmp_path / "int8.onnx"
    status, said, _ = cli("export", runs / name, "--int8", "--calibration-images", 16, "--out", out)
    assert status == 0
    assert "16 training images" in said and "40 test images" in said
    assert onnx.TensorProto.INT8 in {weight.data_type for weight in onnx.load(out).graph.initializer}
    sets = visionmlp.evaluate([runs / name, out], runs / "data.npz", tmp_path / "scores", resamples=0).scores.to_dict()[
        "sets"
    ]
    before, after = (one["metrics"]["accuracy"]["value"] for one in sets)
    assert f"Accuracy: {before:.2%} in float32, {after:.2%} in int8" in said
    assert abs(before - after) <= 0.05


@pytest.mark.parametrize("most", [1, 7, 100])
def test_no_patient_both_calibrates_and_scores(most):
    patients = np.arange(30) % 9
    calibrating, scoring = divide_by_patient(patients, most, np.random.default_rng(0))
    assert 0 < len(calibrating) <= most and len(scoring) >= 15
    assert not set(patients[calibrating]) & set(patients[scoring])


def test_a_graph_that_differs_from_its_model_is_not_written(runs, cli, tmp_path, monkeypatch):
    graph = onnx.load(runs / "caterpillar/model.onnx")
    largest = max(graph.graph.initializer, key=lambda weight: len(weight.raw_data))
    largest.raw_data = bytes(len(largest.raw_data))
    monkeypatch.setattr(exporting, "to_onnx", lambda *_, **__: graph)
    status, _, message = cli("export", runs / "caterpillar", "--out", tmp_path / "wrong.onnx")
    assert status == 2
    assert "differs" in message
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("model --out taken.onnx", "never overwritten"),
        ("model --out model.bin", "ends in .onnx"),
        ("model --out taken.onnx/below.onnx", "Cannot write"),
        ("model --out new.onnx --data digits", "for --int8 only"),
        ("model --out new.onnx --int8", "Give --data"),
        ("taken.onnx --out new.onnx", "an export already"),
        ("absent --out new.onnx", "absent"),
    ],
)
def test_mistakes_are_explained_and_change_nothing(words, cause, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_model(tmp_path / "model")
    Path("taken.onnx").write_text(json.dumps("mine"))
    status, _, message = cli("export", *words.split())
    assert status == 2
    assert cause in message
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model", "taken.onnx"]
    assert Path("taken.onnx").read_text() == '"mine"'
