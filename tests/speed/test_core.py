"""The compiled core among PyTorch's other features. test_kernels.py checks its arithmetic."""

import copy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

from tests.layers.helpers import noise, randomised
from tests.speed.helpers import IMAGES, assert_near, core_nodes, each_family, needs_core, small
from visionmlp import accelerate, create_model, fuse
from visionmlp.benchmark.forms import plain_caterpillar
from visionmlp.models.families.caterpillar import CaterpillarBlock
from visionmlp.models.families.medmlp import MedMLPBlock
from visionmlp.speed.kernels.library import core

pytestmark = needs_core


def maps(*more):
    return noise(*more, 3, 4, 5, 8).float()


def caterpillar(size=(4, 5), combine="local_global"):
    return randomised(CaterpillarBlock(8, size, combine=combine, ratio=2)).float()


def medmlp():
    return randomised(MedMLPBlock(8, (3, 5), 2, 2, 2, 0)).float()


each_block = pytest.mark.parametrize("build", [caterpillar, medmlp])


def step(block, x=None):
    x = maps() if x is None else x
    y = block(x.requires_grad_())
    learning = [x, *(weight for weight in block.parameters() if weight.requires_grad)]
    return y, torch.autograd.grad(y, learning, noise(*y.shape).to(y.dtype)), dict(block.named_buffers())


def both_ways(block, action):
    plain = copy.deepcopy(block)
    return action(accelerate(block)), action(plain)


def saved_bytes(model, x):
    saved = {}
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.update({t.untyped_storage().data_ptr(): t}), id):
        model(x)
    return sum(tensor.untyped_storage().nbytes() for tensor in saved.values())


def saved_an_image(model):
    return saved_bytes(model, torch.ones(3, 3, 28, 28)) - saved_bytes(model, torch.ones(2, 3, 28, 28))


def test_caterpillar_mi_keeps_less_than_045_of_what_the_plain_form_keeps():
    model = create_model("caterpillar_mi", img_size=28, num_classes=10)
    assert saved_an_image(accelerate(model)) < 0.45 * saved_an_image(plain_caterpillar(model))


def test_medmlp_keeps_less():
    model = create_model("medmlp_b0", img_size=28, num_classes=10, strides=(1, 2, 2, 1, 1))
    found, expected = both_ways(model, saved_an_image)
    assert found < 0.6 * expected


@pytest.mark.parametrize("combine", ["global_local", "two_residual", "sum", "weighted_sum", "concat_reduce"])
def test_every_way_to_combine_the_mixers_uses_it(combine):
    found, expected = both_ways(caterpillar(combine=combine), step)
    assert core_nodes(found[0]) == 3
    assert_near(found, expected)


@each_block
def test_a_map_with_other_strides(build):
    assert_near(*both_ways(build(), lambda block: step(block, noise(3, 8, 4, 5).float().permute(0, 2, 3, 1))))


@each_block
def test_other_precisions_are_left_to_pytorch(build):
    block = accelerate(build())
    with torch.autocast("cpu", torch.float16):
        assert core_nodes(step(block)[0]) == 0
    assert core_nodes(step(block.double(), maps().double())[0]) == 0
    with pytest.raises(RuntimeError):
        block(maps())


@pytest.mark.parametrize("name", ["caterpillar_lite", "medmlp_lite"])
@pytest.mark.parametrize(("widths", "side"), [((40, 72, 288), 52), ((34, 104, 32), 77)])
def test_products_in_bf16_differ_by_rounding_alone(name, widths, side):
    torch.manual_seed(0)
    model = accelerate(create_model(name, widths=widths, depths=(1, 1, 1), num_classes=0))
    images, results = noise(5, 3, side, side).float(), []
    for mixed in (False, True):
        with torch.autocast("cpu", torch.bfloat16, enabled=mixed):
            features = model(images).float()
        assert bool(core_nodes(features)) == (not mixed or core().has_bf16_products)
        gradients = torch.autograd.grad(features, list(model.parameters()), noise(*features.shape).float())
        results.append([features, torch.cat([one.flatten() for one in gradients])])
    for exact, rounded in zip(*results, strict=True):
        assert 0 < (exact - rounded).norm() < 0.05 * exact.norm()


@each_block
def test_a_map_of_the_wrong_width_is_refused_as_by_the_plain_modules(build):
    for block in (accelerate(build()), fuse(build())):
        with pytest.raises(RuntimeError):
            block(torch.ones(3, 4, 5, 12))


@each_block
def test_second_batched_and_repeated_derivatives(build):
    def derivatives(block):
        x = maps().requires_grad_()
        y, learning = block(block(x)), [x, *block.parameters()]
        batched = torch.autograd.grad(y, learning, maps(2), retain_graph=True, is_grads_batched=True)
        twice = [torch.autograd.grad(y.sum(), learning, retain_graph=True) for _ in range(2)]
        first = torch.autograd.grad(y.square().sum(), learning, create_graph=True)
        second = torch.autograd.grad(sum(gradient.square().sum() for gradient in first), learning)
        return batched, twice, first, second, dict(block.named_buffers())

    for found, expected in zip(*both_ways(build(), derivatives), strict=True):
        if expected:
            assert_near(found, expected, 1e-4)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_torch_func_and_forward_mode():
    block, x = accelerate(medmlp()), maps()
    gradient = step(block, x.clone())[1][0]
    assert_near(torch.func.grad(lambda x: (block(x) * maps()).sum())(x), gradient)
    assert_near(torch.func.vmap(block)(x[:, None])[:, 0], block(x))
    with torch.autograd.forward_ad.dual_level():
        tangent = torch.autograd.forward_ad.unpack_dual(block(torch.autograd.forward_ad.make_dual(x, x))).tangent
    assert_near((tangent * maps()).sum(), (gradient * x).sum())


def doubled(_module, _inputs, output):
    return 2 * output


# Each with the number of branches that the core still runs, of three. A mixer runs without its changed norm.
CHANGES = {
    "a hook": (lambda block: block.mlp.act.register_forward_hook(doubled), 2),
    "a hook on the sequence": (lambda block: block.global_mix.register_forward_hook(doubled), 3),
    "a hook on stochastic depth": (lambda block: block.drop_path.register_forward_hook(doubled), 3),
    "a backward hook": (lambda block: block.local_mix.mix.fuse.register_full_backward_hook(lambda *_: None), 2),
    "a frozen weight": (lambda block: block.global_mix.mix.fuse.requires_grad_(False), 3),
    "all frozen": (lambda block: block.requires_grad_(False), 3),
    "frozen statistics": (lambda block: block.local_mix.norm.bn.eval(), 3),
    "cumulative statistics": (lambda block: setattr(block.local_mix.norm.bn, "momentum", None), 3),
    "another activation": (lambda block: setattr(block.mlp, "act", nn.GELU("tanh")), 2),
    "another norm": (lambda block: setattr(block.mlp, "norm", nn.LayerNorm(8, elementwise_affine=False)), 2),
    "a norm over two axes": (lambda block: setattr(block.mlp, "norm", nn.LayerNorm((5, 8))), 2),
    "one more layer": (lambda block: block.mlp.append(nn.ReLU()), 2),
    "a bias less": (lambda block: setattr(block.mlp.fc1, "bias", None), 2),
    "a parametrisation": (lambda block: parametrizations.weight_norm(block.mlp.fc2), 3),
    "one that has a state": (lambda block: parametrizations.spectral_norm(block.mlp.fc1), 2),
    "another padding": (lambda block: setattr(block.local_mix.mix, "padding", "circular"), 2),
}


@pytest.mark.parametrize("name", CHANGES)
def test_only_the_part_that_a_user_changed_runs_as_ordinary_modules(name):
    block, (change, nodes) = caterpillar(), CHANGES[name]
    change(block)
    found, expected = both_ways(block, step)
    assert core_nodes(found[0]) == nodes
    assert_near(found, expected)


@each_block
def test_global_hooks_fx_and_flop_counters_see_the_ordinary_modules(build):
    block, called = accelerate(build()), []
    with nn.modules.module.register_module_forward_hook(lambda module, *_: called.append(module)):
        expected = block(maps())
    assert block.mlp.act in called
    assert_near(torch.fx.symbolic_trace(block)(maps()), expected)
    with FlopCounterMode(display=False) as counter:
        block(maps())
    assert counter.get_total_flops() > 2 * 3 * 4 * 5 * (block.mlp.fc1.weight.numel() + block.mlp.fc2.weight.numel())


@each_block
def test_the_result_may_be_changed_in_place_but_not_a_weight(build):
    assert_near(*both_ways(nn.Sequential(build(), nn.ReLU(inplace=True)), step))
    block = accelerate(build())
    y = block(maps())
    block.mlp.fc1.weight.detach().mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_one_value_a_channel_is_refused_as_by_batch_norm():
    with pytest.raises(ValueError, match="more than 1 value"):
        accelerate(caterpillar((1, 1)))(torch.ones(1, 1, 1, 8))


class Checkpointed(nn.Sequential):
    def forward(self, x):
        return checkpoint(super().forward, x, use_reentrant=False)


@each_block
def test_gradient_checkpointing(build):
    found, expected = both_ways(Checkpointed(build()), step)
    assert core_nodes(found[0])
    assert_near(found, expected)


@each_block
def test_compiles_as_one_graph_in_training(build):
    block = accelerate(build())
    expected = step(copy.deepcopy(block))
    torch.compiler.reset()
    block.compile(fullgraph=True, backend="eager")
    assert_near(step(block), expected)


@each_family
def test_one_fused_model_serves_several_threads(name):
    fused = fuse(small(name))
    batches = [IMAGES[: 1 + index % 3] * index for index in range(24)]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(fused, batches))
    assert_near(found, list(map(fused, batches)))


FORKING = """
import os, signal, torch, visionmlp
from visionmlp.layers import SPC

torch.set_num_threads(2)
layer, x = visionmlp.fuse(SPC(32)), torch.randn(4, 16, 16, 32)
expected = layer(x).numpy().tobytes()
if os.fork() == 0:
    signal.alarm(60)
    os._exit(0 if layer(x).numpy().tobytes() == expected else 1)
raise SystemExit(os.waitstatus_to_exitcode(os.wait()[1]))
"""


def test_it_gives_the_same_bits_after_a_fork():
    assert subprocess.run([sys.executable, "-c", FORKING], check=False).returncode == 0
