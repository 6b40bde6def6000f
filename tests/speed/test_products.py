"""oneDNN's products, on any processor that has the library, against PyTorch's ordinary ones."""

import copy

import pytest
import torch
from torch.testing import assert_close

from tests.layers.helpers import noise, randomised
from visionmlp import create_model, fuse
from visionmlp.speed import accelerate, products

pytestmark = pytest.mark.skipif(not hasattr(torch.ops.mkldnn, "_linear_pointwise"), reason="needs oneDNN")
each_family = pytest.mark.parametrize("name", ["caterpillar_nano", "medmlp_nano"])


@pytest.fixture(autouse=True)
def onednn_for_float32(monkeypatch):
    monkeypatch.setattr(products, "is_onednn_faster", lambda: True)
    monkeypatch.setattr(products, "_FEWEST_MULTIPLY_ADDS", 1)
    monkeypatch.setattr("visionmlp.speed.accelerating.FEWEST_VALUES_TO_RECOMPUTE", 0)


def in_both_precisions(name):
    """float64 never goes to oneDNN."""
    model = randomised(create_model(name, img_size=(9, 14), widths=(8, 16), depths=(2, 1), num_classes=3))
    images = noise(5, 3, 9, 14)
    return (accelerate(copy.deepcopy(model)).float(), images.float()), (model, images)


@each_family
@pytest.mark.parametrize("values", [1, 2**17])
def test_a_fused_model_keeps_its_logits(name, values, monkeypatch):
    for budget in ("MAP_VALUES", "HIDDEN_VALUES"):
        monkeypatch.setattr(f"visionmlp.speed.fusion.steps.{budget}", values)
    (single, images), (double, same_images) = in_both_precisions(name)
    assert_close(fuse(single)(images).double(), double.eval()(same_images), atol=1e-4, rtol=0)


@each_family
def test_the_backward_pass_keeps_its_gradients(name):
    gradients = []
    for model, images in in_both_precisions(name):
        model.train()(images).square().sum().backward()
        gradients.append(torch.cat([weight.grad.flatten().double() for weight in model.parameters()]))
    assert torch.dist(*gradients) < 1e-4 * gradients[1].norm()
