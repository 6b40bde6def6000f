"""The GPU path on a GPU. benchmarks/gpu.py runs these first."""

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


@pytest.mark.parametrize("change", [{}, {"compile": True, "optimizer": "adamw"}])
def test_a_run_learns(tmp_path, data, change):
    result = visionmlp.train(data, tmp_path / "run", **TINY | {"device": "cuda"} | change, epochs=8, batch_size=8)
    assert result.test["accuracy"] > 0.8


@pytest.mark.parametrize("devices", [("cuda", "cpu"), ("cpu", "cuda")])
def test_a_run_moves_between_a_gpu_and_a_cpu(tmp_path, data, after_step, devices):
    settings = TINY | {"device": devices[0], "optimizer": "adamw", "epochs": 8, "batch_size": 8}
    after_step(7, lambda _: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        visionmlp.train(data, tmp_path / "run", **settings)
    assert visionmlp.train(out=tmp_path / "run", resume=True, device=devices[1]).test["accuracy"] > 0.8
