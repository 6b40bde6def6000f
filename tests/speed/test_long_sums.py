import copy

import pytest
import torch

import visionmlp
from tests.speed.helpers import core_nodes, needs_core
from visionmlp.layers import SPC, SparseMLP


@needs_core
@pytest.mark.parametrize("build", [lambda: SPC(8), lambda: SparseMLP(8, 400, 400)])
def test_bias_gradients_on_large_maps_are_as_exact_as_on_small_ones(build):
    torch.manual_seed(0)
    layer, x = build(), torch.randn(2, 400, 400, 8)
    torch.nn.init.uniform_(layer.fuse.weight)  # Terms that cancel would show the rounding of the products.
    exact = copy.deepcopy(layer).double()
    y = visionmlp.accelerate(layer)(x)
    assert core_nodes(y) == 1
    y.backward(torch.full_like(x, 0.1))  # Equal terms round the same way, so their errors add up.
    exact(x.double()).backward(torch.full_like(x, 0.1).double())
    for (name, ours), theirs in zip(layer.named_parameters(), exact.parameters(), strict=True):
        if name.endswith("bias"):
            assert (ours.grad - theirs.grad).abs().max() < 3e-6 * theirs.grad.abs().max()


@needs_core
def test_the_rounding_of_pytorchs_batch_norm_on_a_large_map_is_not_taken_for_an_edit(capsys):
    model = visionmlp.create_model("caterpillar_nano", img_size=400, widths=[8], depths=[1], strides=[1])
    block = visionmlp.accelerate(model).stages[0].blocks[0]
    assert core_nodes(block(torch.ones(2, 400, 400, 8))) == 3
    assert "new or changed" not in capsys.readouterr().err


@needs_core
def test_nor_is_that_of_batch_norm_on_a_map_of_one_position(capsys):
    model = visionmlp.create_model("caterpillar_nano", img_size=1, widths=[128], depths=[1], strides=[1])
    block = visionmlp.accelerate(model).stages[0].blocks[0]
    assert core_nodes(block(torch.ones(4, 1, 1, 128))) == 3
    assert "new or changed" not in capsys.readouterr().err
