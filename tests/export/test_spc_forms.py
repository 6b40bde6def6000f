"""Training and exporting a Caterpillar of dynamic size, with other forms of SPC."""

import numpy as np
import pytest

import visionmlp
from tests.inference.helpers import noise
from tests.training.helpers import TINY, write_npz

IMAGES = [noise(seed, side) for seed, side in enumerate((8, 30))]


@pytest.mark.parametrize(
    ("arguments", "settings"),
    [
        ({"dynamic_img_size": "true", "directions": "up,left,center", "shift": "2,1"}, {"train_sizes": "6,8,11"}),
        ({"merge": "depthwise"}, {}),
    ],
    ids=["dynamic", "depthwise"],
)
def test_an_export_at_another_size_answers_as_its_model(arguments, settings, tmp_path):
    data, run, export = write_npz(tmp_path / "data.npz", channels=3), tmp_path / "run", tmp_path / "model.onnx"
    visionmlp.train(data, run, **TINY | {"model_args": TINY["model_args"] | arguments}, **settings, epochs=1)
    visionmlp.export(run, export, img_size=(13, 5))
    answers = []
    for classifier in (visionmlp.load(export), visionmlp.load(run, img_size=(13, 5))):
        answers.append([list(one.probabilities.values()) for one in classifier.predict(IMAGES)])
    np.testing.assert_allclose(*answers, atol=1e-4)
