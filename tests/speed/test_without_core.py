import pytest

import visionmlp
from tests.speed.helpers import IMAGES, assert_near, core_nodes, each_family, needs_core, small
from visionmlp.speed.kernels import building, library

TRAIN = ["train", "--data", "digits", "--epochs", "2", "--batch-size", "600"]
TINY = ["--model", "caterpillar_nano", "--model-args", "widths=8", "depths=1"]


@pytest.fixture
def not_built(monkeypatch):
    monkeypatch.delenv(library.SWITCH, raising=False)
    monkeypatch.setattr(library, "_installed", lambda: None)


def test_train_says_so_once(not_built, cli, tmp_path):
    outcome = cli(*TRAIN, *TINY, "--out", tmp_path / "run")
    assert outcome.status == 0 and outcome.err.count("compiled core") == 1


def test_train_is_quiet_if_the_model_has_no_use_for_it(not_built, cli, tmp_path):
    outcome = cli(*TRAIN, "--model", "test_resnet", "--img-size", 8, "--out", tmp_path / "run")
    assert outcome.status == 0 and "compiled core" not in outcome.err


def test_train_is_quiet_if_it_was_turned_off(monkeypatch, cli, tmp_path):
    monkeypatch.setenv(library.SWITCH, "0")
    outcome = cli(*TRAIN, *TINY, "--out", tmp_path / "run")
    assert outcome.status == 0 and "compiled core" not in outcome.err


@needs_core
@each_family
def test_models_that_used_it_give_the_same_without_it(name, monkeypatch):
    model = visionmlp.accelerate(small(name)).eval()
    fused = visionmlp.fuse(model)
    expected = fused(IMAGES)
    monkeypatch.setenv(library.SWITCH, "0")
    assert core_nodes(model(IMAGES)) == 0
    assert_near([model(IMAGES), fused(IMAGES), visionmlp.fuse(model)(IMAGES)], [expected] * 3)


def test_a_build_of_other_sources_is_not_loaded(monkeypatch, tmp_path):
    (tmp_path / "other.c").write_text("int other;")
    monkeypatch.setattr(building, "SOURCES", tmp_path)
    assert library._installed.__wrapped__() is None
