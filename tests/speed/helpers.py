import pytest
import torch
from torch.utils._pytree import tree_leaves

from tests.layers.helpers import noise, randomised
from visionmlp import create_model
from visionmlp.speed.kernels.library import core

each_family = pytest.mark.parametrize("name", ["caterpillar_nano", "medmlp_nano"])
needs_core = pytest.mark.skipif(core() is None, reason="the compiled core is not built, or is turned off")
IMAGES = noise(3, 3, 9, 14).float()


def small(name):
    return randomised(create_model(name, img_size=(9, 14), widths=(8, 16), depths=(2, 1), num_classes=3)).float()


def logits_and_gradients(model):
    logits = model(IMAGES)
    learning = [weight for weight in model.parameters() if weight.requires_grad]
    return logits, torch.autograd.grad(logits.square().sum(), learning)


def assert_near(found, expected, tolerance=2e-5):
    """Equal but for the rounding of float32. A gradient whose terms cancel is judged by the size of the largest."""
    found, expected = tree_leaves(found), tree_leaves(expected)
    largest = max(tensor.abs().max().item() for tensor in expected)
    for ours, theirs in zip(found, expected, strict=True):
        allowed = tolerance * max(theirs.abs().max().item(), largest / 10)
        torch.testing.assert_close(ours.double(), theirs.double(), atol=allowed, rtol=0)


def core_nodes(y):
    seen, waiting = set(), [y.grad_fn]
    while waiting:
        node = waiting.pop()
        if node is not None and node not in seen:
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    return sum("CoreFunction" in node.name() for node in seen)


def with_core(count):
    """How many nodes to expect, in tests that also run without the core."""
    return count if core() else 0
