import json

import numpy as np
import pytest
import torch
from PIL import Image

import visionmlp
from tests.inference.helpers import CLASSES, make_model, make_sheet, noise, read_rows
from visionmlp import UserError
from visionmlp.artifacts.model_card import ModelCard
from visionmlp.artifacts.model_folder import write_model_folder
from visionmlp.config.data import DataOptions
from visionmlp.core.distributed import start_distributed
from visionmlp.data import find_source, prepare_evaluation
from visionmlp.images import Preprocessing

CALIBRATION = {"temperature": 2.0, "positive_class": "glaucoma", "threshold": 0.4, "validation_images": 50}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return make_model(tmp_path_factory.mktemp("models") / "model", calibration=CALIBRATION)


@pytest.fixture
def sheet(tmp_path):
    return make_sheet(tmp_path / "clinic", CLASSES * 15)


def risks(predictions):
    return [one.probabilities["glaucoma"] for one in predictions]


def test_many_files_keep_their_order_around_an_unreadable_one(model, tmp_path):
    files = [tmp_path / f"{number}.png" for number in range(30)]
    for number, file in enumerate(files):
        Image.fromarray(noise(number)).save(file)
    files[17].write_bytes(b"no picture")
    found = visionmlp.predict(model, files, skip_unreadable=True)
    assert [name for name, _ in found.unreadable] == [str(files[17])]
    assert risks(found) == risks(visionmlp.predict(model, [noise(number) for number in range(30) if number != 17]))
    with pytest.raises(UserError, match=r"17\.png"):
        visionmlp.predict(model, files)


def test_a_generator_may_write_one_file_again_for_each_image(model, tmp_path):
    def frames():
        for number in range(30):
            Image.fromarray(noise(number)).save(tmp_path / "frame.png")
            yield tmp_path / "frame.png"

    assert risks(visionmlp.predict(model, frames())) == risks(visionmlp.predict(model, list(map(noise, range(30)))))


def test_probabilities_are_the_softmax_at_the_stored_temperature(model):
    classifier = visionmlp.load(model)
    images = np.stack([noise(seed) for seed in range(5)])
    with torch.no_grad():
        logits = classifier.model(torch.from_numpy(classifier.preprocessing.normalize(images)))
    assert classifier.classes == CLASSES
    assert not classifier.model.training
    assert risks(classifier.predict(images)) == pytest.approx((logits / 2).softmax(dim=1)[:, 0].tolist(), abs=1e-6)


def test_every_way_to_give_an_image_gives_the_same_answer(model, tmp_path):
    pixels, file = noise(0), tmp_path / "one.png"
    Image.fromarray(pixels).save(file)
    np.savez(tmp_path / "stack.npz", images=pixels[None])
    classifier = visionmlp.load(model)
    ways = [file, str(file), Image.fromarray(pixels), pixels, pixels[None], tmp_path / "stack.npz"]
    alone = [classifier.predict(way) for way in ways]
    assert [risk for found in alone for risk in risks(found)] == pytest.approx(risks(alone[0]) * 6)
    assert risks(classifier.predict(iter(ways), batch_size=4)) == pytest.approx(risks(alone[0]) * 6, abs=1e-5)
    assert (alone[0][0].id, alone[3][0].id) == (str(file), "0")
    assert classifier.predict([]) == []


@pytest.mark.parametrize("images", [None, 3, b"bytes", torch.zeros(16, 16, 3), np.zeros((3, 16, 16), np.uint8)])
def test_what_is_not_clearly_an_image_is_refused(model, images):
    with pytest.raises(UserError):
        visionmlp.load(model).predict(images)


def test_python_predict_and_evaluate_all_apply_the_stored_threshold(model, sheet, cli, tmp_path):
    files = [sheet.parent / f"{row}.png" for row in range(30)]
    in_python = visionmlp.load(model).predict(files)
    assert any(0.4 <= risk < 0.5 for risk in risks(in_python))
    expected = ["glaucoma" if risk >= 0.4 else "normal" for risk in risks(in_python)]
    printed = cli("predict", model, *files)
    assert "glaucoma if its probability is at least 0.4" in printed.err
    visionmlp.evaluate(model, sheet, tmp_path / "out", resamples=0)
    assert [one.prediction for one in in_python] == expected
    for rows in (read_rows(printed.out), read_rows((tmp_path / "out/predictions.csv").read_text())):
        assert [row["prediction"] for row in rows] == expected
        assert [float(row["p_glaucoma"]) for row in rows] == pytest.approx(risks(in_python), abs=1e-6)


def test_a_model_made_with_test_flips_sees_a_mirror_image_as_the_same(model, tmp_path):
    flipping = make_model(tmp_path / "flips", test_flips=True)
    pair = [noise(0), noise(0)[:, ::-1]]
    assert (
        np.ptp(risks(visionmlp.load(flipping).predict(pair)))
        < 1e-6
        < np.ptp(risks(visionmlp.load(model).predict(pair)))
    )


def test_computing_logits_leaves_each_modules_mode_and_statistics(model, sheet):
    classifier = visionmlp.load(model)
    network = classifier.model
    images = prepare_evaluation(find_source(sheet, DataOptions()), classifier.task, classifier.preprocessing).images
    expected = classifier.logits_of(images, start_distributed("cpu"))
    network.train().stem.eval()
    modes = [module.training for module in network.modules()]
    logits = classifier.logits_of(images, start_distributed("cpu"), batch_size=7)
    assert (logits.shape, logits.dtype) == ((30, 2), np.float32)
    assert logits == pytest.approx(expected, abs=1e-4)
    assert [module.training for module in network.modules()] == modes


def test_predict_names_unreadable_files_and_classifies_the_rest(model, sheet, cli):
    (sheet.parent / "3.png").write_bytes(b"")
    outcome = cli("predict", model, sheet.parent)
    assert outcome.status == 2
    assert "3.png" in outcome.err
    assert "1 of 30" in outcome.err
    assert outcome.out.startswith("id,prediction,p_glaucoma,p_normal,unfamiliar\n")
    assert len(read_rows(outcome.out)) == 29
    accepted = cli("predict", model, sheet.parent, "--skip-unreadable")
    assert (accepted.status, accepted.out) == (0, outcome.out)
    assert "3.png" in accepted.err
    with pytest.raises(UserError, match=r"3\.png"):
        visionmlp.load(model).predict(sheet.parent)


def test_predict_keeps_formulas_text(sheet, cli, tmp_path):
    model = make_model(tmp_path / "model", ("=1+1", "-1"), always="=1+1")
    (row,) = read_rows(cli("predict", model, sheet.parent / "0.png").out)
    assert (row["prediction"], list(row)[2:]) == ("'=1+1", ["p_=1+1", "p_-1", "unfamiliar"])


def test_a_missing_path_prints_no_csv(model, cli, tmp_path):
    outcome = cli("predict", model, tmp_path / "absent.png")
    assert (outcome.status, outcome.out) == (2, "")
    assert "absent.png" in outcome.err


@pytest.mark.parametrize("damage", [{"temperature": -1}, {"positive_class": "cat"}])
def test_a_damaged_calibration_names_the_model(tmp_path, damage):
    file = make_model(tmp_path / "broken") / "config.json"
    config = json.loads(file.read_text())
    config["visionmlp"]["details"]["calibration"] = CALIBRATION | damage
    file.write_text(json.dumps(config))
    with pytest.raises(UserError, match=r"broken.config\.json is damaged.*calibration"):
        visionmlp.load(file.parent)


def test_the_stored_calibration_is_plain_json(model):
    assert json.dumps(visionmlp.load(model).calibration.to_dict()) == json.dumps(CALIBRATION)


def test_a_folder_without_classes_is_refused_with_its_use(tmp_path, cli):
    folder, sheet = tmp_path / "backbone", make_sheet(tmp_path / "clinic", CLASSES)
    preprocessing = Preprocessing((16, 16), 3, (0.5,) * 3, (0.25,) * 3)
    card = ModelCard(architecture="medmlp_nano", classes=(), preprocessing=preprocessing)
    write_model_folder(folder, visionmlp.create_model("medmlp_nano", img_size=16, num_classes=0, depths=1), card)
    with pytest.raises(UserError, match=r"has no classes.*init="):
        visionmlp.load(folder)
    out = tmp_path / "out"
    for name, *words in (
        ["predict", sheet.parent],
        ["evaluate", "--data", sheet, "--out", out],
        ["calibrate", "--data", sheet, "--out", out],
        ["explain", sheet.parent, "--out", out],
        ["export", "--out", out.with_suffix(".onnx")],
        ["ensemble", make_model(tmp_path / "other"), "--out", out],
        ["serve", "--port", 0],
    ):
        status, _, message = cli(name, folder, *words)
        assert status == 2, name
        assert "has no classes" in message and "--init" in message, name
    assert not list(tmp_path.glob("out*"))
