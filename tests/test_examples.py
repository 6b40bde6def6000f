"""The scripts in examples/ run, and their models learn."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_digits

import visionmlp

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.mark.parametrize(
    ("script", "library"), [("segmentation.py", "segmentation_models_pytorch"), ("detection.py", "torchvision")]
)
def test_an_example_learns_at_every_size(script, library, monkeypatch):
    pytest.importorskip(library)
    monkeypatch.syspath_prepend(EXAMPLES)
    main = runpy.run_path(str(EXAMPLES / script))["main"]
    assert max(main(steps=0).values()) < 0.5
    assert min(main().values()) > 0.75


def test_segmentation_learns_from_folders_and_names_an_image_without_a_mask(monkeypatch, tmp_path):
    pytest.importorskip("segmentation_models_pytorch")
    random = np.random.default_rng(0)
    for name in ("images", "masks"):
        (tmp_path / name).mkdir()
    for number in range(10):
        mask, (top, left) = np.zeros((20, 20), np.uint8), random.integers(8, size=2)
        mask[top : top + 12, left : left + 12] = 128
        mask[top : top + 6, left : left + 12] = 255
        Image.fromarray(mask // 2 + random.integers(30, size=mask.shape, dtype=np.uint8)).save(
            tmp_path / f"images/{number}.bmp"
        )
        Image.fromarray(mask).save(tmp_path / f"masks/{number}.png")
    flags = ["--encoder", "caterpillar_nano", "--size", "16", "--steps", "60"]
    monkeypatch.setattr("sys.argv", ["segmentation.py", str(tmp_path / "images"), str(tmp_path / "masks"), *flags])
    monkeypatch.syspath_prepend(EXAMPLES)
    scores = runpy.run_path(str(EXAMPLES / "segmentation.py"), run_name="__main__")["scores"]
    assert list(scores) == [128, 255]
    assert min(scores.values()) > 0.8
    (tmp_path / "masks/3.png").unlink()
    with pytest.raises(SystemExit, match="3 is in only one"):
        runpy.run_path(str(EXAMPLES / "segmentation.py"), run_name="__main__")


def test_a_mixer_of_ones_own_learns(monkeypatch, tmp_path):
    monkeypatch.setattr("sys.argv", ["own_mixer.py", str(tmp_path / "run")])
    script = runpy.run_path(str(EXAMPLES / "own_mixer.py"), run_name="__main__")
    classifier = visionmlp.load(script["run"], "cpu")
    assert type(classifier.model.stages[0].blocks[0].local_mix.mix) is script["PoolMixer"]
    digits = load_digits()
    answers = classifier.predict(list((digits.images[:100] * 255 / 16).astype("uint8")))
    assert np.mean([int(answer.prediction) for answer in answers] == digits.target[:100]) > 0.75
