import shutil
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from torch import nn
from torch.nn.utils import prune

import visionmlp
from tests.api.conftest import weights_of
from tests.training.helpers import TINY
from visionmlp import UserError

SETTINGS = {"epochs": 2, "batch_size": 8, "img_size": 8, "device": "cpu"}
STORED = Path(__file__).parents[1] / "stored/model-folder-v2"


def small_cnn(outputs=2, width=8):
    torch.manual_seed(0)
    body = nn.Conv2d(3, width, 3, padding=1), nn.BatchNorm2d(width), nn.ReLU(), nn.Conv2d(width, width, 3, padding=1)
    return nn.Sequential(*body, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, outputs))


def caterpillar():
    torch.manual_seed(0)
    return visionmlp.create_model(TINY["model"], img_size=12, num_classes=2, **TINY["model_args"])


def test_a_module_is_trained_in_place_and_opened_again_with_its_code(sheet, tmp_path, cli):
    replacement = visionmlp.replace_convolutions(small_cnn())
    result = visionmlp.train(sheet, tmp_path / "run", model=replacement, **SETTINGS)
    reopened = visionmlp.load(result.run, model=visionmlp.replace_convolutions(small_cnn()).model)
    torch.testing.assert_close(reopened.model.state_dict(), replacement.model.state_dict(), rtol=0, atol=0)
    assert not torch.equal(replacement.model[0].weight, small_cnn()[0].weight)
    for model in (result, reopened):
        (one,) = visionmlp.evaluate(model, sheet, resamples=0).scores.sets
        assert (one.kind, one.metrics["accuracy"].value) == ("internal", result.test["accuracy"])

    image = sheet.parent / "0.png"
    refused = cli("predict", result.run, image)
    assert refused.status == 2
    assert "model=module" in refused.err
    with pytest.raises(UserError, match="cannot serve the Sequential that was given"):
        visionmlp.load(result.run, model=small_cnn())

    (explained,) = visionmlp.explain(reopened, image, tmp_path / "maps")
    assert (tmp_path / "maps" / explained.file).is_file()
    exported = visionmlp.export(reopened, tmp_path / "own.onnx")
    (from_file,), (expected,) = visionmlp.predict(exported, image), reopened.predict(image)
    assert from_file.probabilities == pytest.approx(expected.probabilities, abs=1e-4)


def test_a_run_with_a_module_resumes_bit_for_bit(sheet, tmp_path):
    def stop(metrics):
        raise KeyboardInterrupt

    run = tmp_path / "run"
    with pytest.raises(KeyboardInterrupt):
        visionmlp.train(sheet, run, model=small_cnn(), callback=stop, **SETTINGS)
    with pytest.raises(UserError, match="Give it again as `model`"):
        visionmlp.train(out=run, resume=True)
    with pytest.raises(UserError, match="has the shape"):
        visionmlp.train(out=run, resume=True, model=small_cnn(width=4))
    resumed = visionmlp.train(out=run, resume=True, model=small_cnn())
    assert weights_of(resumed) == weights_of(visionmlp.train(sheet, tmp_path / "whole", model=small_cnn(), **SETTINGS))


def test_a_model_from_create_model_opens_by_itself_unless_it_was_changed(sheet, tmp_path):
    unchanged = visionmlp.train(sheet, tmp_path / "unchanged", model=caterpillar(), epochs=1)
    assert visionmlp.load(unchanged.run).preprocessing.size == (12, 12)
    changed = caterpillar()
    changed.stages[0].blocks[0].mlp.act = nn.ReLU()
    visionmlp.train(sheet, tmp_path / "changed", model=changed, epochs=1)
    with pytest.raises(UserError, match="your own Pyramid"):
        visionmlp.load(tmp_path / "changed")


def test_lora_trains_its_adapters_alone(sheet, tmp_path):
    peft = pytest.importorskip("peft")
    model = peft.get_peft_model(caterpillar(), peft.LoraConfig(target_modules="all-linear"))
    before = {name: weight.detach().clone() for name, weight in model.named_parameters()}
    result = visionmlp.train(sheet, tmp_path / "run", model=model, epochs=2, batch_size=8, optimizer="adamw")
    changed = {name for name, weight in model.named_parameters() if not torch.equal(weight, before[name])}
    assert changed == {name for name in before if "lora_" in name}
    assert (
        visionmlp.evaluate(result, sheet, resamples=0).scores.sets[0].metrics["accuracy"].value
        == result.test["accuracy"]
    )


def test_a_timm_module_gets_the_size_and_channels_that_it_was_built_for(sheet, tmp_path):
    model = timm.create_model("test_vit", img_size=32, in_chans=1, num_classes=2, depth=1)
    preprocessing = visionmlp.load(visionmlp.train(sheet, tmp_path / "run", model=model, epochs=1)).preprocessing
    assert (preprocessing.size, preprocessing.channels) == ((32, 32), 1)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"model": small_cnn(outputs=1000)}, "a head with 2 outputs"),
        ({"model": nn.Linear(3, 2)}, "`img_size` and `channels`"),
        ({"model": small_cnn}, "not a function"),
        ({"model": small_cnn(), "pretrained": True}, "`pretrained` builds a model"),
        ({"model": small_cnn(), "fine_tune": "head"}, "Freeze the rest yourself"),
    ],
)
def test_a_module_that_cannot_serve_gets_a_short_message_and_leaves_no_run(sheet, tmp_path, settings, words):
    with pytest.raises(UserError, match=words) as caught:
        visionmlp.train(sheet, tmp_path / "run", **settings)
    assert len(str(caught.value)) < 300
    assert not (tmp_path / "run").exists()


def test_a_stored_folder_of_a_module_gives_its_probabilities(tmp_path):
    classifier = visionmlp.load(shutil.copytree(STORED / "own", tmp_path / "own"), model=small_cnn(width=2))
    (found,) = classifier.predict(np.arange(192, dtype=np.uint8).reshape(8, 8, 3))
    assert found.probabilities["a"] == pytest.approx(float((STORED / "own.txt").read_text()), abs=1e-6)


def test_a_timm_module_gets_its_normalisation_and_is_not_left_frozen(sheet, tmp_path):
    module = timm.create_model("test_resnet", num_classes=2)
    result = visionmlp.train(sheet, tmp_path / "run", model=module, fine_tune="head", **SETTINGS | {"img_size": 32})
    assert all(weight.requires_grad for weight in module.parameters())
    assert visionmlp.load(result).preprocessing.mean == module.pretrained_cfg["mean"]


def test_a_pruned_module_with_a_frozen_norm_keeps_that_and_opens_again(sheet, tmp_path):
    def build():
        module = small_cnn()
        prune.l1_unstructured(module[0], "weight", 0.5)
        module[1].requires_grad_(False)
        return module

    result = visionmlp.train(sheet, tmp_path / "run", model=build(), **SETTINGS)
    assert not visionmlp.load(result.run, model=build()).model[1].running_mean.any()


def test_a_module_that_cannot_be_trained_or_scored_as_it_is_gets_a_message(sheet, tmp_path):
    for module, words in ((small_cnn().requires_grad_(False), "is frozen"), (torch.compile(small_cnn()), "before")):
        with pytest.raises(UserError, match=words):
            visionmlp.train(sheet, tmp_path / "run", model=module, **SETTINGS)
    with pytest.raises(UserError, match="A module alone"):
        visionmlp.evaluate({"mine": small_cnn()}, sheet)
