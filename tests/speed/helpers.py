import pytest
import torch

from tests.layers.helpers import noise, randomised
from visionmlp import create_model

each_family = pytest.mark.parametrize("name", ["caterpillar_nano", "medmlp_nano"])
IMAGES = noise(3, 3, 9, 14)


def small(name):
    return randomised(create_model(name, img_size=(9, 14), widths=(8, 16), depths=(2, 1), num_classes=3))


def logits_and_gradients(model):
    logits = model(IMAGES)
    learning = [weight for weight in model.parameters() if weight.requires_grad]
    return logits, torch.autograd.grad(logits.square().sum(), learning)


def recomputing_nodes(y):
    seen, waiting = set(), [y.grad_fn]
    while waiting:
        node = waiting.pop()
        if node is not None and node not in seen:
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    return sum("NormThenBranch" in node.name() for node in seen)
