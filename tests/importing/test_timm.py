"""Weights that were trained with timm, or in a loop of the user's own, become a model folder."""

from argparse import Namespace

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from timm.data import create_transform, resolve_input_data_config
from timm.models._hub import save_for_hf
from timm.utils import CheckpointSaver
from torch import nn

import visionmlp
import visionmlp.models
from visionmlp import UserError

SMALL = {"widths": [8, 8], "depths": [1, 1], "shift": 2, "img_size": 16}
PICTURE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (30, 41, 3), np.uint8))
STEPS = {"img_size": 16, "mean": 0.5, "std": 0.25, "resize": "squash", "interpolation": "bilinear"}


def network(name="caterpillar_nano", **arguments):
    torch.manual_seed(0)
    return timm.create_model(name, num_classes=3, **(arguments or SMALL)).eval()


def checkpoint_of(trained, folder, **flags):
    """As train.py writes it."""
    flags = {"model": "caterpillar_nano", "model_kwargs": SMALL, "num_classes": 3, "img_size": 16, "mean": None} | flags
    optimizer = torch.optim.SGD(trained.parameters(), 0.1)
    CheckpointSaver(trained, optimizer, Namespace(**flags), checkpoint_dir=str(folder)).save_checkpoint(0, 1.0)
    return folder / "model_best.pth.tar"


def assert_answers_as_in_timm(folder, model, classes, **steps):
    transform = create_transform(**resolve_input_data_config(model, steps))
    expected = model(transform(PICTURE)[None]).softmax(1)[0].tolist()
    (answer,) = visionmlp.load(folder, "cpu").predict(PICTURE)
    assert list(answer.probabilities) == classes
    assert list(answer.probabilities.values()) == pytest.approx(expected, abs=1e-5)


def test_a_checkpoint_of_train_py_takes_its_classes_in_timms_order(tmp_path, cli):
    model = network()
    file = checkpoint_of(model, tmp_path, std=[0.1], crop_pct=0.8)
    status, _, message = cli("import", file, "--out", tmp_path / "out")
    assert (status, "--classes" in message, (tmp_path / "out").exists()) == (2, True, False)
    for name in ("grade10", "grade2", "Grade3"):
        (tmp_path / "train" / name).mkdir(parents=True)
        PICTURE.save(tmp_path / "train" / name / "one.png")
    assert cli("import", file, "--out", tmp_path / "out", "--classes", tmp_path / "train").status == 0
    assert_answers_as_in_timm(tmp_path / "out", model, ["grade2", "Grade3", "grade10"], std=[0.1], crop_pct=0.8)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"model": "unheard_of"}, "Unknown model"),
        ({"model": "hf-hub:someone/net"}, "Load it in Python"),
        ({"task": "multilabel"}, "only classification"),
        ({"model_kwargs": SMALL | {"widths": [8, 12]}}, "do not fit"),
        ({"crop_mode": "border"}, "Add `resize`"),
    ],
)
def test_a_checkpoint_that_cannot_be_followed_is_refused(tmp_path, flags, words):
    with pytest.raises(UserError, match=words):
        visionmlp.import_checkpoint(checkpoint_of(network(), tmp_path, **flags), tmp_path / "out", classes=list("abc"))


@pytest.mark.parametrize(("name", "arguments"), [("caterpillar_nano", SMALL), ("resnet18", {"layers": (1, 1, 1, 1)})])
def test_a_folder_of_save_for_hf(tmp_path, name, arguments):
    model, steps = network(name, **arguments), {"img_size": 16, "mean": (0.1, 0.2, 0.3)}
    names = {"label_names": {2: "c", 0: "a", 1: "b"}}
    save_for_hf(model, tmp_path / "saved", names, safe_serialization=name == "resnet18", data_config=steps)
    with pytest.raises(UserError, match="import_checkpoint"):
        visionmlp.load(tmp_path / "saved")
    visionmlp.import_checkpoint(tmp_path / "saved", tmp_path / "out")
    assert_answers_as_in_timm(tmp_path / "out", model, list("abc"), **steps)


@pytest.mark.parametrize(("name", "arguments"), [("caterpillar_nano", SMALL), ("test_resnet", {"in_chans": 3})])
def test_a_module_needs_its_preprocessing_and_stays_as_it_was(tmp_path, name, arguments):
    model = network(name, **arguments).train()
    with pytest.raises(UserError, match="`mean`, `std`, `resize`, `interpolation`"):
        visionmlp.import_checkpoint(model, tmp_path / "out", classes=list("abc"))
    visionmlp.import_checkpoint(model, tmp_path / "out", classes=list("abc"), **STEPS)
    assert model.training
    steps = {"mean": 0.5, "std": 0.25, "crop_mode": "squash", "crop_pct": 1.0, "interpolation": "bilinear"}
    assert_answers_as_in_timm(tmp_path / "out", model.eval(), list("abc"), img_size=16, **steps)


def test_a_module_that_no_name_builds_is_opened_with_its_code(tmp_path):
    model = network()
    model.stages[0].blocks[0].mlp.act = nn.Tanh()
    visionmlp.import_checkpoint(model, tmp_path / "out", classes=list("abc"), **STEPS)
    with pytest.raises(UserError, match="not its code"):
        visionmlp.load(tmp_path / "out")
    assert visionmlp.load(tmp_path / "out", model=model).classes == ("a", "b", "c")
