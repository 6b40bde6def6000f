"""The GPU path on a GPU. benchmarks/gpu.py runs these."""

import copy
import signal

import pytest
import torch
from torch.testing import assert_close

import visionmlp
from tests.training.helpers import ON_DEVICE, TINY, TINY_MEDMLP, stepper

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
each_family = pytest.mark.parametrize("model", [TINY, TINY_MEDMLP], ids=["caterpillar", "medmlp"])


@each_family
@pytest.mark.parametrize(
    "change",
    [{}, {"optimizer": "adamw"}, {"optimizer": "adamw", "precision": "fp16"}, {"optimizer": "lamb", "crop_scale": 0.5}],
)
def test_the_host_never_waits_inside_a_step(data, model, change):
    step = stepper(data, "cuda", model | ON_DEVICE | {"precision": "bf16"} | change)
    step()
    torch.cuda.set_sync_debug_mode("error")
    try:
        losses = [step() for _ in range(4)]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert torch.stack(losses).isfinite().all()


@pytest.mark.parametrize("change", [{}, {"standardize": "image"}, {"crop_scale": 0.5}])
def test_the_losses_are_the_cpus(data, change):
    settings = TINY | ON_DEVICE | {"optimizer": "adamw", "precision": "fp32", "drop_path": 0.0} | change
    steps = [stepper(data, device, settings) for device in ("cuda", "cpu")]
    assert_close(*([step().cpu() for _ in range(3)] for step in steps), rtol=1e-2, atol=0)


@each_family
@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 1e-2), (torch.bfloat16, 0.1)])
def test_recomputed_gradients_are_the_cpus(model, dtype, error):
    torch.manual_seed(0)
    network = visionmlp.create_model(model["model"], img_size=16, num_classes=4, **model["model_args"])
    images, gradients = torch.randn(8, 3, 16, 16), []
    for device in ("cuda", "cpu"):
        twin = visionmlp.accelerate(copy.deepcopy(network)).to(device)
        with torch.autocast("cuda", torch.bfloat16, enabled=dtype == torch.bfloat16):
            logits = twin(images.to(device))
        torch.nn.functional.cross_entropy(logits.float(), torch.arange(8, device=device) % 4).backward()
        gradients.append(torch.cat([weight.grad.flatten().cpu() for weight in twin.parameters()]))
    assert torch.dist(*gradients) < error * gradients[1].norm()


@each_family
def test_a_fused_model_gives_the_cpus_logits(model):
    torch.manual_seed(0)
    network = visionmlp.create_model(model["model"], img_size=16, num_classes=4, **model["model_args"]).eval()
    images = torch.randn(8, 3, 16, 16)
    expected = network(images)
    assert_close(visionmlp.fuse(network.cuda())(images.cuda()).cpu(), expected, atol=1e-2, rtol=0)  # TF32 is coarse


@each_family
@pytest.mark.parametrize("optimizer", ["nmuon", "adamw"])
def test_a_graph_gives_the_losses_of_the_steps_without_it(data, model, optimizer):
    """With two shapes of batch, stochastic depth, and another rate at every step."""
    settings = model | ON_DEVICE | {"optimizer": optimizer, "precision": "fp32", "batch_size": 16, "compile": True}
    replayed, ordinary = (stepper(data, "cuda", settings) for _ in range(2))
    ordinary.state.graphs = None
    assert_close(*([step() for _ in range(15)] for step in (replayed, ordinary)), rtol=1e-3, atol=0)
    assert replayed.state.graphs
    with torch.profiler.profile() as profile:
        replayed()
    names = [event.name for event in profile.events()]
    assert sum("cudaGraphLaunch" in name for name in names) == 1
    assert "aten::convolution" not in names


def test_a_network_that_resamples_its_matrices_runs_without_a_graph(data):
    any_size = {"model_args": TINY["model_args"] | {"dynamic_img_size": True}, "train_sizes": [12]}
    step = stepper(data, "cuda", TINY | any_size | {"batch_size": 8, "workers": 0, "compile": True})
    assert torch.stack([step() for _ in range(4)]).isfinite().all()
    assert not step.state.graphs


@pytest.mark.parametrize("change", [{}, {"compile": True}, {"compile": True, "optimizer": "adamw"}])
def test_a_run_learns(tmp_path, data, change):
    result = visionmlp.train(data, tmp_path / "run", **TINY | {"device": "cuda"} | change, epochs=8, batch_size=8)
    assert result.test["accuracy"] > 0.8


@pytest.mark.parametrize("optimizer", ["nmuon", "adamw"])
@pytest.mark.parametrize("devices", [("cuda", "cpu"), ("cpu", "cuda")])
def test_a_run_moves_between_a_gpu_and_a_cpu(tmp_path, data, after_step, devices, optimizer):
    settings = TINY | {"device": devices[0], "optimizer": optimizer, "epochs": 8, "batch_size": 8}
    after_step(7, lambda _: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        visionmlp.train(data, tmp_path / "run", **settings)
    resumed = visionmlp.train(out=tmp_path / "run", resume=True, device=devices[1], compile=devices[1] == "cuda")
    assert resumed.test["accuracy"] > 0.8
