"""What `train` says of its model at the end."""

import json
import shlex

import numpy as np
import pytest

import visionmlp
from tests.training.helpers import TINY, as_flags, write_npz

LEARNING = {**TINY, "epochs": 4, "batch_size": 8}


def changed(path, **arrays):
    np.savez(path, **dict(np.load(path)) | arrays)
    return path


def test_a_model_that_has_learnt_stands_beside_the_constant_answer(tmp_path, data):
    result = visionmlp.train(data, tmp_path / "run", **LEARNING)
    assert (result.test["accuracy"], result.baseline) == (1, {"accuracy": pytest.approx(5 / 9)})
    assert "no better" not in result.summary()
    low, high = result.intervals["accuracy"]
    assert 0.5 < low < 0.8 < high == 1
    assert f"interval: accuracy {low:.4f} to 1.0000\nalways giving one answer" in result.summary()
    assert visionmlp.load(result).card.training["test"] == result.test


def test_a_model_that_is_no_better_is_called_so(tmp_path, data, cli):
    labels = np.load(data)["test_labels"]
    outcome = cli(
        "train", "--data", changed(data, test_labels=1 - labels), "--out", tmp_path / "run", *as_flags(LEARNING)
    )
    assert outcome.out.endswith("one answer: accuracy 0.4444\nThe model's accuracy is no better than that.\n")


def test_it_prints_no_line_for_an_epoch_and_ends_with_a_command_that_works(tmp_path, data, cli):
    lines = cli("train", "--data", data, "--out", tmp_path / "my run", *as_flags(LEARNING)).err.splitlines()
    assert not [line for line in lines if line.startswith("epoch")]
    assert cli(*shlex.split(lines[-1].partition(": visionmlp ")[2]), "--resamples", 0).status == 0
    assert (tmp_path / "my run-scores/report.html").exists()


def test_pictures_of_the_training_split_stay_out_of_the_test_score(tmp_path, data):
    given = dict(np.load(data))
    images = np.concatenate([given["test_images"], given["train_images"][:3]])
    labels = np.concatenate([1 - given["test_labels"], given["train_labels"][:3]])
    result = visionmlp.train(changed(data, test_images=images, test_labels=labels), tmp_path / "run", **LEARNING)
    assert (result.test["accuracy"], result.seen_in_test, result.whole_test["accuracy"]) == (0, 3, 0.25)
    assert json.loads((result.run / "run.json").read_text())["result"]["test"] == result.test


def test_there_is_no_test_score_if_the_first_weights_have_seen_every_test_image(tmp_path, data):
    first = visionmlp.train(data, tmp_path / "first", **TINY, epochs=1)
    seen = {f"test_{part}": np.load(data)[f"train_{part}"][:6] for part in ("images", "labels")}
    other = changed(write_npz(tmp_path / "other.npz", seed=1), **seen)
    second = visionmlp.train(other, tmp_path / "second", init=first, epochs=1)
    assert (second.test, second.seen_in_test) == (None, 6)
    assert "test: none, since the model has seen" in second.summary()
