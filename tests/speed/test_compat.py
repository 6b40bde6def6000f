"""The package works without each private name that it uses."""

import pkgutil
import runpy
from types import SimpleNamespace

import pytest
import torch
from timm.optim import Muon

import visionmlp
from tests.layers.helpers import noise, randomised
from tests.speed.helpers import IMAGES, assert_near, logits_and_gradients, small
from visionmlp.speed import accelerate, compat
from visionmlp.training.optimizers import create_optimizer

NAMES = [
    "_global_forward_hooks",
    "transforms_active",
    "legacy_batched",
    "dispatch_stack",
    "__file__",
]


def look_up_again(monkeypatch, missing):
    """Give `compat` what it would find in libraries that lack every name that contains `missing`."""

    def resolve(name, resolve_name=pkgutil.resolve_name):
        if missing in name:
            raise AttributeError(name)
        return resolve_name(name)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pkgutil, "resolve_name", resolve)
        found = runpy.run_path(compat.__file__)
    for name, value in found.items():
        if not name.startswith("__") and getattr(value, "__module__", "") != "<run_path>":
            monkeypatch.setattr(compat, name, value)


def check_our_models():
    for name in ("caterpillar_nano", "medmlp_nano"):
        model, plain = accelerate(small(name)), small(name)
        assert_near(logits_and_gradients(model), logits_and_gradients(plain))
        assert_near(visionmlp.fuse(model)(IMAGES), plain.eval()(IMAGES))
        model(IMAGES).sum().backward()
        create_optimizer(model, "muon", 0.1, 0, torch.device("cpu")).step()
        assert not torch.equal(model.stages[0].blocks[0].mlp.fc1.weight, plain.stages[0].blocks[0].mlp.fc1.weight)


@pytest.mark.parametrize("missing", NAMES)
def test_without_one_name(missing, monkeypatch):
    before = dict(vars(compat))
    look_up_again(monkeypatch, missing)
    assert any(value != before[name] for name, value in vars(compat).items() if name != "resolve_name")
    check_our_models()


@pytest.mark.parametrize("missing", ["muon:_is", "_COEF"])
def test_without_one_of_muons_rules(missing, monkeypatch):
    look_up_again(monkeypatch, missing)
    assert type(create_optimizer(torch.nn.Linear(4, 4), "muon", 0.1, 0, torch.device("cpu"))) is Muon
    check_our_models()


def test_a_constant_result_is_marked_as_pytorch_marks_it():
    assert vars(compat.assume_constant_result(lambda: 0)) == vars(torch.compiler.assume_constant_result(lambda: 0))


def test_without_the_hooks_of_a_module(monkeypatch):
    monkeypatch.setattr(compat, "_HOOKS", ("_renamed_hooks",) * 4)
    assert compat.has_hooks(torch.nn.Identity())
    check_our_models()


def test_without_the_table_of_a_modules_parameters():
    layer = torch.nn.Linear(1, 1)
    public = {name: getattr(layer, name) for name in ("named_parameters", "named_buffers", "named_children")}
    assert compat.own_parts(SimpleNamespace(**public)) == compat.own_parts(layer)


def test_without_the_level_of_forward_mode(monkeypatch):
    monkeypatch.delattr(torch.autograd.forward_ad, "_current_level")
    assert compat.is_transformed()
    check_our_models()


def test_without_any_name(monkeypatch):
    look_up_again(monkeypatch, "_")
    assert compat.efficientnet_block("InvertedResidual") is None
    assert not compat.is_compile_error(RuntimeError())
    model, images = randomised(visionmlp.create_model("test_efficientnet")).eval(), noise(2, 3, 32, 32)
    assert_near(visionmlp.fuse(model)(images), model(images))
    check_our_models()
