"""`init` with a plain file of tensors. Only the head learns, so the model shows what it was given."""

import argparse

import pytest
import torch
from safetensors.torch import save_file

import visionmlp
from tests.training.helpers import TINY, TINY_MEDMLP, as_flags, write_npz

FROZEN = {"fine_tune": "head", "epochs": 1}


def weights_of(settings, **changes):
    torch.manual_seed(7)
    arguments = {"img_size": 8, "in_chans": 1, "num_classes": 2, **settings.get("model_args", {}), **changes}
    return visionmlp.create_model(settings["model"], **arguments).state_dict()


def prefixed(prefix, weights):
    return {prefix + name: value for name, value in weights.items()}


@pytest.mark.parametrize(
    "save",
    [
        save_file,
        lambda weights, path: torch.save({"model_state_dict": prefixed("module.", weights), "epoch": 3}, path),
        lambda weights, path: torch.save({"state_dict": prefixed("net.encoder.", weights)}, path),
    ],
)
def test_every_tensor_arrives_however_it_was_wrapped(save, data, tmp_path):
    weights = weights_of(TINY)
    save(weights, tmp_path / "own.pt")
    run = visionmlp.train(data, tmp_path / "run", init=tmp_path / "own.pt", **TINY, **FROZEN)
    for name, value in visionmlp.load(run).model.state_dict().items():
        assert name.startswith("head.") or torch.equal(value, weights[name]), name


@pytest.mark.parametrize("settings", [TINY, TINY_MEDMLP])
def test_another_size_bands_and_classes_leave_only_the_head_unused(settings, tmp_path, cli):
    weights = weights_of(settings, img_size=12, in_chans=3, num_classes=5)
    torch.save({name: value.half() for name, value in weights.items()}, tmp_path / "own.pth")
    data, flags = write_npz(tmp_path / "bands.npz", channels=5), as_flags(settings | FROZEN)
    outcome = cli("train", "--data", data, "--out", tmp_path / "run", "--init", tmp_path / "own.pth", *flags)
    assert "that name and shape: 'head.fc.weight', 'head.fc.bias'." in outcome.err
    stem = visionmlp.load(tmp_path / "run").model.stem.conv.weight
    torch.testing.assert_close(stem.sum(dim=1), weights["stem.conv.weight"].sum(dim=1), atol=2e-3, rtol=0)


def test_a_transformer_of_timm_gets_its_positions_resampled(data, tmp_path):
    weights = weights_of({"model": "test_vit"}, img_size=64, in_chans=3)
    save_file(weights, tmp_path / "own.safetensors")
    settings = {"model": "test_vit", "img_size": 32, "init": tmp_path / "own.safetensors", **FROZEN}
    positions = visionmlp.load(visionmlp.train(data, tmp_path / "run", **settings)).model.pos_embed
    assert positions.shape[1] == 5
    assert torch.equal(positions[0, 0], weights["pos_embed"][0, 0])


@pytest.mark.parametrize(
    ("content", "change", "words"),
    [
        (lambda: weights_of(TINY), {"model": None, "model_args": {}}, "Name the network with `model`"),
        (lambda: weights_of(TINY_MEDMLP), {}, r"does not fit caterpillar_nano: \d+ of its \d+ tensors have no place"),
        (lambda: weights_of(TINY, widths=[16, 16]), {}, "have no place.*model_args"),
        (lambda: dict(list(weights_of(TINY).items())[:4]), {}, "fills only 4 of"),
        (lambda: weights_of(TINY) | {"norm.bias": torch.full((8,), torch.nan)}, {}, "norm.bias.*not numbers"),
        (lambda: {"epoch": 3}, {}, "holds no tensors"),
        (lambda: {"parser": argparse.Action([], "")}, {}, "could run code"),
    ],
)
def test_a_file_that_cannot_serve_is_refused_and_leaves_no_run(content, change, words, data, tmp_path):
    torch.save(content(), tmp_path / "own.pt")
    with pytest.raises(visionmlp.UserError, match=words):
        visionmlp.train(data, tmp_path / "run", init=tmp_path / "own.pt", **TINY | change)
    assert not (tmp_path / "run").exists()


def test_a_model_folders_own_file_is_refused_since_it_forgets_what_the_model_has_seen(data, tmp_path):
    run = visionmlp.train(data, tmp_path / "first", **TINY, epochs=1).run
    for file in ("model/model.safetensors", "checkpoint.safetensors"):
        with pytest.raises(visionmlp.UserError, match="Give the folder"):
            visionmlp.train(data, tmp_path / "run", init=run / file, **TINY)
