import argparse

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

from tests.artifacts.helpers import colour_images, published_logits, published_state
from visionmlp.artifacts.model_folder import read_model_folder
from visionmlp.models import spec_of

SMALL = ((16, 16), (2, 2, 2, 1))


@pytest.fixture
def imported(cli, tmp_path):
    """Saves a checkpoint and imports it. Gives the outcome and, if there is one, the opened folder."""

    def run(content, *flags, save=torch.save):
        path, out = tmp_path / "model_best.pth.tar", tmp_path / f"out{len(list(tmp_path.iterdir()))}"
        save(content, path)
        outcome = cli("import", path, "--out", out, *flags)
        assert out.exists() == (outcome.status == 0)
        return outcome, read_model_folder(out) if out.exists() else None

    return run


def test_the_authors_logits(cli, shared, tmp_path):
    golden = shared / "spec" / "golden"
    expected = load_file(golden / "expected.safetensors")
    assert cli("import", golden / "checkpoint.safetensors", "--out", tmp_path).status == 0
    assert_close(read_model_folder(tmp_path).model(expected["input"]), expected["logits"], atol=1e-5, rtol=0)
    plain = published_logits(load_file(golden / "checkpoint.safetensors"), expected["input"])
    assert_close(plain, expected["logits"], atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("size", "strides"),
    [((224, 224), (4, 2, 2, 2)), ((84, 84), (3, 2, 2, 1)), ((32, 32), (1, 2, 2, 2)), ((16, 24), (2, 2, 2, 1))],
)
def test_the_architecture_is_read_from_the_tensors(imported, size, strides):
    state, x = published_state(size, strides, width=4, depths=(2, 1, 7, 2)), colour_images(size)
    outcome, folder = imported(state, save=save_file)
    arguments = spec_of(folder.model).arguments
    assert (arguments["strides"], arguments["depths"]) == (list(strides), [2, 1, 7, 2])
    assert (folder.card.preprocessing.size, folder.card.classes) == (size, ("0", "1", "2", "3", "4"))
    assert_close(folder.model(x), published_logits(state, x), atol=1e-5, rtol=1e-5)
    assert "Assumed shift=1, padding=zeros" in outcome.err


def test_a_published_size_gets_its_name_and_imagenets_classes(imported):
    _, folder = imported(published_state(*SMALL, width=40, depths=(2, 6, 10, 2), classes=1000))
    assert spec_of(folder.model).name == "caterpillar_mi"
    assert (folder.card.classes[0], folder.card.classes[281], len(set(folder.card.classes))) == ("tench", "tabby", 1000)
    preprocessing = folder.card.preprocessing
    assert (preprocessing.resize, preprocessing.crop_fraction, preprocessing.mean) == (
        "crop",
        0.875,
        (0.485, 0.456, 0.406),
    )


@pytest.mark.parametrize("zipped", [True, False])
def test_a_checkpoint_of_timms_training_script(imported, zipped):
    plain, ema, x = published_state(*SMALL), published_state(*SMALL, seed=1), colour_images(SMALL[0])
    content = {
        "epoch": 299,
        "arch": "Caterpillar_T",
        "state_dict": {f"module.{key}": value for key, value in plain.items()},
        "state_dict_ema": {f"module.module.{key}": value for key, value in ema.items()},
        "optimizer": torch.optim.AdamW([torch.ones(1, requires_grad=True)]).state_dict(),
        "args": argparse.Namespace(mean=[0.5], std=None, crop_pct=0.9, interpolation=""),
        "metric": np.float64(82.4),
    }

    def save(content, path):
        torch.save(content, path, _use_new_zipfile_serialization=zipped)

    for flags, state, words in (((), ema, "Took the EMA"), (("--weights", "plain"), plain, "Took the plain")):
        outcome, folder = imported(content, *flags, save=save)
        assert_close(folder.model(x), published_logits(state, x))
        assert words in outcome.err
    assert (folder.card.preprocessing.mean, folder.card.preprocessing.crop_fraction) == ((0.5, 0.5, 0.5), 0.9)


def test_half_precision_and_what_the_tensors_do_not_say(imported, tmp_path):
    (tmp_path / "names.txt").write_bytes("\ufeffcafé\r\nb\r\n\r\n".encode())
    state = {key: value.half() for key, value in published_state(*SMALL, classes=2).items()}
    _, folder = imported({"model": state}, "--classes", tmp_path / "names.txt", "--model-args", "shift=0")
    assert (folder.card.classes, spec_of(folder.model).arguments["shift"]) == (("café", "b"), 0)
    assert folder.model(colour_images(SMALL[0])).dtype == torch.float32
    _, folder = imported(published_state(*SMALL, classes=1000), "--classes", "wordnet")
    assert folder.card.classes[0] == "n01440764"


def test_the_names_of_the_authors_transfer_script(imported):
    state, x = published_state(*SMALL), colour_images(SMALL[0])
    renamed = {
        key.replace("localMix.proj_", "localMix.fuse_").replace("head.", "head_100."): state[key] for key in state
    }
    assert_close(imported(renamed)[1].model(x), published_logits(state, x))


def test_circular_padding_gives_the_authors_logits(imported):
    state, x = published_state(*SMALL), colour_images(SMALL[0])
    _, folder = imported(state, "--model-args", "padding=circular")
    assert_close(folder.model(x), published_logits(state, x, circular=True))


def test_an_ablation_is_known_by_the_name_that_its_file_stores(imported):
    state, x = published_state(*SMALL), colour_images(SMALL[0])
    _, folder = imported({"state_dict": state, "args": argparse.Namespace(model="Caterpillar_A2_1_T_MIN_Cir")})
    assert_close(folder.model(x), published_logits(state, x, circular=True))
    outcome, folder = imported({"state_dict": state, "args": argparse.Namespace(model="Caterpillar_A2_2_T_MIN_2222")})
    assert (folder, "another border" in outcome.err) == (None, True)


def test_a_longer_shift_is_asked_about_since_the_authors_have_two_such_models(imported):
    outcome, folder = imported(published_state(*SMALL), "--model-args", "shift=2")
    assert (folder, "add padding=zeros" in outcome.err) == (None, True)
    _, folder = imported(published_state(*SMALL), "--model-args", "shift=2", "padding=zeros")
    assert spec_of(folder.model).arguments["shift"] == 2
    assert "warning" not in imported(published_state(*SMALL))[0].err


def test_code_in_a_checkpoint_is_not_run(imported, tmp_path):
    class LeavesAFile:
        def __reduce__(self):
            return open, (str(tmp_path / "left"), "w")

    outcome, _ = imported({"state_dict": published_state(*SMALL), "args": LeavesAFile()})
    assert (outcome.status, (tmp_path / "left").exists()) == (2, False)
    assert "could run code" in outcome.err


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda state: torch.nn.Linear(2, 2).state_dict(), "none of the layouts"),
        (lambda state: [state], "holds a list"),
        (lambda state: state | {"blocks.1.0.localMix.fuse_tr.weight": torch.ones(1, 8, 1, 1)}, "9 directions"),
        (lambda state: state | {"head_10.weight": torch.ones(10, 64)}, "two names"),
        (lambda state: state | {"blocks.1.0.localMix.proj_c.weight": torch.ones(2, 8, 1, 1)}, "proj_c"),
        (lambda state: {key: value for key, value in state.items() if "proj_l" not in key}, "proj_l"),
        (lambda state: {key: value for key, value in state.items() if "blocks.1." not in key}, "no blocks"),
        (lambda state: state | {"blocks.3.0.globalMix.proj_h.weight": torch.ones(3, 3, 1, 1)}, "has the shape"),
        (lambda state: state | {"blocks.1.0.localMix.proj_t.bias": torch.ones(3)}, "differ in shape"),
        (lambda state: state | {"head.weight": torch.tensor(1.0)}, "has the shape"),
    ],
)
def test_another_architecture_is_refused(imported, change, words):
    outcome, _ = imported(change(published_state(*SMALL)))
    assert outcome.status == 2
    assert "model_best.pth.tar" in outcome.err
    assert words in outcome.err


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (("--weights", "ema"), "no ema weights"),
        (("--classes", "wordnet"), "1000 names"),
        (("--classes", "missing.txt"), "Cannot read missing.txt"),
        (("--model-args", "width=4"), "the tensors give the rest"),
        (("--model-args", "padding=mirror"), "padding cannot be 'mirror'"),
    ],
)
def test_flags_that_do_not_fit(imported, flags, words):
    outcome, _ = imported(published_state(*SMALL), *flags)
    assert outcome.status == 2
    assert words in outcome.err


def test_bad_files_and_a_taken_folder(cli, tmp_path):
    path = tmp_path / "weights.pth"
    assert "Cannot read" in cli("import", path, "--out", tmp_path / "out").err
    torch.save(published_state(*SMALL), path)
    assert "already exists" in cli("import", path, "--out", tmp_path).err
    whole, head = path.read_bytes(), published_state(*SMALL)["head.weight"].numpy().tobytes()
    for content in (whole[:-500], whole.replace(head, head[::-1]), b"", b"<!DOCTYPE html><p>Sign in to download"):
        path.write_bytes(content)
        outcome = cli("import", path, "--out", tmp_path / "out")
        assert (outcome.status, "is damaged" in outcome.err) == (2, True)
