"""After a run in folds, the labels that were spoilt come first."""

import numpy as np
import pytest
from PIL import Image

import visionmlp
from tests.inference.helpers import make_model, noise, read_rows

SPOILT = [3, 20, 41]


@pytest.mark.parametrize("task", ["classification", "multilabel", "regression"])
def test_spoilt_labels_are_ranked_first(task, tmp_path):
    is_bright = np.arange(80) % 2
    images = np.stack([noise(row) // 8 + 150 * bright for row, bright in enumerate(is_bright.tolist())])
    stated = is_bright.astype(float)
    stated[SPOILT] = 1 - stated[SPOILT]
    labels = {
        "classification": stated.astype(int),
        "multilabel": np.stack([stated, np.where(np.arange(80) % 3, is_bright, np.nan)], axis=1),
        "regression": 10 * stated + np.linspace(0, 1, 80),
    }[task]
    np.savez(
        tmp_path / "set.npz",
        train_images=images[:70],
        train_labels=labels[:70],
        test_images=images[70:],
        test_labels=labels[70:],
    )
    settings = {"init": make_model(tmp_path / "first"), "fine_tune": "probe", "task": task, "folds": 3}
    run = visionmlp.train(tmp_path / "set.npz", tmp_path / "run", **settings).run

    rows = read_rows((run / "out-of-fold/likely-wrong-labels.csv").read_text())
    assert {row["id"] for row in rows[:3]} == {f"train/{row}" for row in SPOILT}
    assert all(row["label"] != row["prediction"] for row in rows[:3])
    assert [int(row["rank"]) for row in rows] == list(range(1, 71))
    assert ("unknown_labels" in rows[0]) == (task == "multilabel")
    sizes = [float(row["contradiction"]) for row in rows]
    assert sizes == sorted(sizes, reverse=True)
    with Image.open(run / "out-of-fold/likely-wrong-labels.png") as page:
        first = images[int(rows[0]["id"].removeprefix("train/"))]
        assert np.asarray(page)[4:132, 4:132].mean() == pytest.approx(first.mean(), abs=1)
