"""`embed`: the features that a model's last layer is given."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import visionmlp
from visionmlp.cli import main


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    images = np.random.default_rng(0).integers(0, 256, (24, 12, 12, 3), np.uint8)
    out = tmp_path_factory.mktemp("embed") / "run"
    return Path(visionmlp.train((images, ["a", "b"] * 12), out=out, recipe="fast", epochs=1))


@pytest.fixture
def photos(tmp_path):
    (tmp_path / "photos").mkdir()
    for number, pixels in enumerate(np.random.default_rng(1).integers(0, 256, (5, 20, 16, 3), np.uint8)):
        Image.fromarray(pixels).save(tmp_path / "photos" / f"{number}é.png")
    return tmp_path / "photos"


def test_the_file_has_the_ids_of_predict_and_the_features_before_the_head(run, photos, tmp_path):
    command = ["embed", str(run), str(photos), "--out", str(tmp_path / "features.npz"), "--batch-size", "2"]
    assert main(command) == 0
    stored, model = np.load(tmp_path / "features.npz"), visionmlp.load(run)
    assert stored["ids"].tolist() == [one.id for one in model.predict(photos)]
    images = model.preprocessing.normalize(np.stack([model.preprocessing.pixels(name) for name in stored["ids"]]))
    with torch.no_grad():
        expected = model.model.forward_head(model.model.forward_features(torch.from_numpy(images)), pre_logits=True)
    np.testing.assert_allclose(stored["embeddings"], expected, atol=1e-4)
    assert main(command) == 2  # It is not overwritten.


def test_an_ensemble_gives_its_members_features_side_by_side(run, photos, tmp_path):
    images = np.random.default_rng(2).integers(0, 256, (24, 8, 8), np.uint8)
    other = visionmlp.train((images, ["a", "b"] * 12), out=tmp_path / "other", recipe="fast", epochs=1)
    visionmlp.ensemble([run, other], tmp_path / "both")
    expected = np.hstack([visionmlp.embed(model, photos).embeddings for model in (run, other)])
    np.testing.assert_allclose(visionmlp.embed(tmp_path / "both", photos).embeddings, expected, atol=1e-4)


def test_an_unreadable_image_stops_it_unless_that_is_accepted(run, photos, tmp_path):
    (photos / "2é.png").write_bytes(b"\x89PNG")
    with pytest.raises(visionmlp.UserError, match=r"2é\.png cannot be read"):
        visionmlp.embed(run, photos, out=tmp_path / "features.npz")
    assert not (tmp_path / "features.npz").exists()
    result = visionmlp.embed(run, photos, skip_unreadable=True)
    assert (len(result.ids), len(result.embeddings), len(result.unreadable)) == (4, 4, 1)
