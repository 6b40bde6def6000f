"""Training on all the training images, as the papers do."""

from collections import Counter

import pytest

import visionmlp
from tests.data.helpers import clinic
from tests.studies.helpers import rows_of
from tests.training.helpers import TINY, as_flags, write_npz


def parts(run):
    return {row["id"]: row["part"] for row in rows_of(run / "split.csv")}


def test_every_training_image_is_learnt_and_the_last_weights_stay_uncalibrated(tmp_path, cli, history_plots):
    data, run = write_npz(tmp_path / "data.npz", val=0), tmp_path / "run"
    status, printed, _ = cli("train", "--data", data, "--out", run, "--no-validation", "--epochs", 2, *as_flags(TINY))
    assert (status, "no calibration was fitted" in printed) == (0, True)
    assert Counter(parts(run).values()) == {"train": 40, "test": 9}
    result, calibration = visionmlp.train(out=run, resume=True), visionmlp.load(run).card.calibration
    assert (result.epoch, result.validation, calibration.temperature, calibration.threshold) == (2, {}, 1, None)
    card = (run / "model/README.md").read_text("utf-8")
    assert "none for validation or calibration" in card
    assert "kept from the last epoch" in card
    scores = visionmlp.evaluate(run, data, tmp_path / "scores", resamples=0, pictures=False).scores.sets[0]
    assert scores.metrics["accuracy"].value == pytest.approx(result.test["accuracy"])


@pytest.mark.parametrize(
    ("test", "expected"), [(9, {"train": 40, "excluded": 11, "test": 9}), (0, {"train": 40, "test": 11})]
)
def test_a_given_validation_split_is_never_learnt(tmp_path, test, expected):
    data = write_npz(tmp_path / "data.npz", test=test)
    result = visionmlp.train(data, tmp_path / "run", validation=False, epochs=1, ema_decay=0.9, **TINY)
    assert (Counter(parts(result.run).values()), result.weights) == (expected, "ema")
    assert visionmlp.train(out=result.run, resume=True) == result


def test_a_drawn_test_split_is_the_one_of_a_run_with_validation(tmp_path):
    sheet = clinic(tmp_path / "eyes.csv")
    usual = parts(visionmlp.train(sheet, tmp_path / "usual", epochs=1, **TINY).run)
    whole = parts(visionmlp.train(sheet, tmp_path / "whole", epochs=1, validation=False, **TINY).run)
    assert whole == {name: part.replace("val", "train") for name, part in usual.items()} != usual


@pytest.mark.parametrize("settings", [{"folds": 2}, {"sensitivity": 0.9, "positive_class": "1"}])
def test_what_needs_validation_images_is_refused(tmp_path, settings):
    with pytest.raises(visionmlp.UserError, match="need validation images"):
        visionmlp.train(write_npz(tmp_path / "data.npz"), tmp_path / "run", validation=False, **settings, **TINY)
