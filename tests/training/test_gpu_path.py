"""What a GPU runs, as far as a CPU and the meta device can show it. tests/training/test_cuda.py needs a GPU."""

import signal
from functools import partial

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import visionmlp
from tests.training.helpers import ON_DEVICE, TINY, TINY_MEDMLP, as_flags, assert_same_run, state_of, stepper
from visionmlp.data import ImageSet
from visionmlp.images import Preprocessing
from visionmlp.layers import SparseMLP
from visionmlp.training import loader as device_images

ONE_BLOCK = TINY | {"model_args": {"widths": [8], "depths": [1]}}
SHORT = {"epochs": 2, "batch_size": 16, "optimizer": "adamw", "lr": 1e-3}


class RefusingWaits(TorchDispatchMode):
    """Reading a value fails on the meta device by itself. This fails on a copy that would block, too."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        if operation is torch.ops.aten._to_copy.default and result.device != args[0].device:
            assert kwargs.get("non_blocking"), "a blocking transfer"
        if operation is torch.ops.aten.copy_.default:
            assert args[0].device == args[1].device, "a blocking copy"
        return result


@pytest.fixture
def with_room(monkeypatch):
    monkeypatch.setattr(device_images, "_room", lambda _: 2**20)
    monkeypatch.setattr(device_images, "_VALUES_AT_ONCE", 1000)


@pytest.mark.parametrize(
    "change",
    [{"optimizer": "adamw"}, {"optimizer": "muon", **TINY_MEDMLP}, {"optimizer": "lamb", "crop_scale": 0.5}],
    ids=lambda change: change["optimizer"],
)
def test_the_host_never_waits_inside_a_step(data, with_room, change):
    step = stepper(data, "meta", TINY | ON_DEVICE | change)
    with RefusingWaits():
        assert step().is_meta
        with pytest.raises(AssertionError, match="blocking"):
            torch.ones(1).to("meta")


def test_a_device_that_waits_for_python_runs_the_plain_layers(monkeypatch):
    def operations(layer):
        with torch.profiler.profile() as profile:
            layer(torch.empty(2, 4, 4, 8, device="meta"))
        return [event.name for event in profile.events() if event.name in ("aten::cat", "aten::baddbmm")]

    plain, accelerated = SparseMLP(8, 4, 4).to("meta"), visionmlp.accelerate(SparseMLP(8, 4, 4)).to("meta")
    assert operations(accelerated) != operations(plain)
    monkeypatch.setattr("visionmlp.speed.accelerating._WAITING_DEVICES", ("meta",))
    assert operations(accelerated) == operations(plain)


@pytest.mark.parametrize("channels", [1, 3])
def test_the_table_gives_exactly_the_preprocessings_values(channels):
    preprocessing = Preprocessing((20, 30), channels, (0.4, 0.5, 0.1)[:channels], (0.2, 0.3, 0.7)[:channels])
    pixels = np.random.default_rng(0).integers(0, 256, (4, 20, 30, channels), np.uint8)
    found = device_images.looked_up(torch.from_numpy(pixels), preprocessing)
    assert_close(found, torch.from_numpy(preprocessing.normalize(pixels)), rtol=0, atol=0, check_stride=channels > 1)


@pytest.mark.parametrize(
    "change", [{}, {"standardize": "histogram", "flip": 0, "translate": 0, "rotate": 0, "zoom": 0}]
)
def test_data_that_stays_on_the_device_gives_the_same_run(tmp_path, data, request, monkeypatch, change):
    settings = TINY | ON_DEVICE | SHORT | change
    loaded = visionmlp.train(data, tmp_path / "loaded", **settings)
    request.getfixturevalue("with_room")
    monkeypatch.delattr(ImageSet, "image")
    assert_same_run(visionmlp.train(data, tmp_path / "kept", **settings).run, loaded.run)


@pytest.mark.parametrize(("shape", "size", "same"), [((20, 20, 1), 8, 0.75), ((14, 30, 3), (16, 12), 1)])
def test_crops_on_the_device_are_pillows(tmp_path, request, monkeypatch, shape, size, same):
    """Where a crop shrinks far more in height than in width, some of Pillow's releases round that axis first."""
    pictures = np.random.default_rng(0).integers(0, 256, (40, *shape), np.uint8)
    np.savez(tmp_path / "data.npz", train_images=pictures, train_labels=np.arange(40) % 2)
    settings = TINY | {"img_size": size, "crop_scale": 0.08, "erasing": 0.5}

    def first_batch():
        seen, step = [], stepper(tmp_path / "data.npz", "cpu", settings)
        step.state.model.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
        step()
        return seen[0]

    expected = first_batch()
    request.getfixturevalue("with_room")
    monkeypatch.delattr(ImageSet, "image")
    errors = (first_batch() - expected).abs().flatten(1).mean(dim=1)
    assert (errors == 0).float().mean() >= same
    assert errors.max() < 0.02


@pytest.mark.parametrize("fusing", [[("cpu",), ()], [(), ("cpu",)]])
def test_a_run_moves_between_the_fused_and_the_ordinary_optimiser(tmp_path, data, monkeypatch, after_step, fusing):
    settings = TINY_MEDMLP | SHORT
    whole = visionmlp.train(data, tmp_path / "whole", **settings)
    monkeypatch.setattr("visionmlp.training.optimizers._FUSING_DEVICES", fusing[0])
    after_step(2, lambda _: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        visionmlp.train(data, tmp_path / "moved", **settings)
    monkeypatch.setattr("visionmlp.training.optimizers._FUSING_DEVICES", fusing[1])
    found, expected = (
        state_of(run)["learner"] for run in (visionmlp.train(out=tmp_path / "moved", resume=True).run, whole.run)
    )
    assert {bool(group["fused"]) for group in found["optimizer_groups"]} == {bool(fusing[1])}
    assert_close(found["weights"], expected["weights"])


def test_a_compiled_run_is_the_ordinary_one_with_one_graph_a_shape(tmp_path, data, monkeypatch):
    graphs = []

    def noting(graph, _inputs):
        graphs.append(graph)
        return graph.forward

    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=noting))
    settings = ONE_BLOCK | SHORT | {"optimizer": "sgd", "ema_decay": 0.9}
    runs = [visionmlp.train(data, tmp_path / str(flag), **settings, compile=flag).run for flag in (True, False)]
    assert len(graphs) == 2  # for 14 images and for 13
    assert_close(*(state_of(run)["learner"]["weights"] for run in runs))


def test_a_compiler_that_fails_gives_advice_that_works(tmp_path, data, cli, monkeypatch):
    def failing(_graph, _inputs):
        raise OSError("no C++ compiler")

    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=failing))
    words = ["train", "--data", data, "--out", tmp_path / "run", *as_flags(ONE_BLOCK | SHORT), "--compile"]
    outcome = cli(*words)
    assert outcome.status == 2
    assert "no C++ compiler" in outcome.err and "--resume with --no-compile" in outcome.err
    assert cli(*words, "--resume", "--no-compile").status == 0
