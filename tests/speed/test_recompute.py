"""The recomputing backward pass against the ordinary modules. tests/models checks both against the formulas."""

import copy

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn.utils import parametrizations
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from tests.layers.helpers import noise, randomised
from tests.speed.helpers import recomputing_nodes
from visionmlp import create_model
from visionmlp.benchmark.plain import plain_caterpillar
from visionmlp.layers import SPC
from visionmlp.models.families.caterpillar import CaterpillarBlock
from visionmlp.models.families.medmlp import MedMLPBlock
from visionmlp.speed.accelerating import accelerate, recompute_block
from visionmlp.speed.recompute import function

SHAPE = (3, 4, 5, 8)


def caterpillar(size=SHAPE[1:3], channels=8, **spc):
    return randomised(CaterpillarBlock(channels, size, SPC(channels, **spc), "local_global", 2, 0))


def medmlp(groups=(3, 5), channels=8, segment=2):
    return randomised(MedMLPBlock(channels, groups, segment, 2, 2, 0))


def recomputing(block):
    return accelerate(block).apply(recompute_block)


each_family = pytest.mark.parametrize("build", [caterpillar, medmlp])


def step(block, x):
    y = block(x.requires_grad_())
    learning = [x, *(weight for weight in block.parameters() if weight.requires_grad)]
    return y, torch.autograd.grad(y, learning, noise(*y.shape).to(y.dtype)), dict(block.named_buffers())


def both_ways(block, action):
    plain = copy.deepcopy(block)
    return action(recomputing(block)), action(plain)


@settings(max_examples=25)
@given(st.integers(2, 5), st.integers(1, 5), st.integers(1, 5), st.integers(1, 40), st.data())
def test_outputs_gradients_and_statistics_are_the_same_in_chunks_of_any_size(batch, height, width, positions, data):
    spc = {"directions": data.draw(st.sampled_from([4, 5, 9])), "shift": data.draw(st.integers(0, 3))}
    segment = data.draw(st.sampled_from([1, 3, 12]))
    x = noise(batch, 12, height, width).permute(0, 2, 3, 1)
    for block, nodes in ((caterpillar((height, width), 12, **spc), 3), (medmlp((3, 2), 12, segment), 2)):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(function, "_POSITIONS_A_THREAD", positions)
            found, expected = both_ways(block, lambda block: step(block, x))
        assert (recomputing_nodes(found[0]), recomputing_nodes(expected[0])) == (nodes, 0)
        assert_close(found, expected)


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
    found, expected = both_ways(
        create_model("medmlp_b0", img_size=28, num_classes=10, strides=(1, 2, 2, 1, 1)), saved_an_image
    )
    assert found < 0.6 * expected


@each_family
@pytest.mark.parametrize("given_dtype", [torch.float32, torch.bfloat16])
def test_autocast_is_as_precise_as_with_the_ordinary_modules(build, given_dtype):
    def mixed_step(block):
        with torch.autocast("cpu", torch.bfloat16):
            return step(block, noise(*SHAPE).to(given_dtype))

    def error(gradients):
        return torch.cat([(rough - fine).flatten() for rough, fine in zip(gradients, exact, strict=True)]).norm()

    _, exact, _ = step(build(), noise(*SHAPE).to(given_dtype).double())
    (y, found, _), (ordinary_y, expected, _) = both_ways(build().float(), mixed_step)
    assert recomputing_nodes(y) and y.dtype == ordinary_y.dtype
    assert error(found) < 2 * error(expected)


@each_family
def test_second_batched_and_repeated_derivatives(build):
    def derivatives(block):
        x = noise(*SHAPE).requires_grad_()
        y, learning = block(block(x)), [x, *block.parameters()]
        batched = torch.autograd.grad(y, learning, noise(2, *SHAPE), retain_graph=True, is_grads_batched=True)
        twice = [torch.autograd.grad(y.sum(), learning, retain_graph=True) for _ in range(2)]
        first = torch.autograd.grad(y.square().sum(), learning, create_graph=True)
        second = torch.autograd.grad(sum(gradient.square().sum() for gradient in first), learning)
        return batched, twice, first, second, dict(block.named_buffers())

    assert_close(*both_ways(build(), derivatives))


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_torch_func_and_forward_mode():
    block, x = recomputing(medmlp()), noise(*SHAPE)
    gradient = step(block, x.clone())[1][0]
    assert_close(torch.func.grad(lambda x: (block(x) * noise(*SHAPE)).sum())(x), gradient)
    assert_close(torch.func.vmap(block)(x[:, None])[:, 0], block(x))
    with torch.autograd.forward_ad.dual_level():
        tangent = torch.autograd.forward_ad.unpack_dual(block(torch.autograd.forward_ad.make_dual(x, x))).tangent
    assert_close((tangent * noise(*SHAPE)).sum(), (gradient * x).sum())


def doubled(_module, _inputs, output):
    return 2 * output


CHANGES = {
    "a hook": lambda block: block.mlp.act.register_forward_hook(doubled),
    "a hook on the sequence": lambda block: block.global_mix.register_forward_hook(doubled),
    "a backward hook": lambda block: block.local_mix.norm.bn.register_full_backward_hook(lambda *_: None),
    "a frozen weight": lambda block: block.global_mix.mix.fuse.requires_grad_(False),
    "frozen statistics": lambda block: block.local_mix.norm.bn.eval(),
    "cumulative statistics": lambda block: setattr(block.local_mix.norm.bn, "momentum", None),
    "another activation": lambda block: setattr(block.mlp, "act", nn.GELU("tanh")),
    "another norm": lambda block: setattr(block.mlp, "norm", nn.LayerNorm(8, elementwise_affine=False)),
    "one more layer": lambda block: block.mlp.append(nn.ReLU()),
    "a bias less": lambda block: setattr(block.mlp.fc1, "bias", None),
    "a parametrisation": lambda block: parametrizations.weight_norm(block.mlp.fc2),
    "another padding": lambda block: setattr(block.local_mix.mix, "padding", "circular"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_only_the_part_that_a_user_changed_runs_as_ordinary_modules(change):
    block = caterpillar()
    CHANGES[change](block)
    found, expected = both_ways(block, lambda block: step(block, noise(*SHAPE)))
    assert recomputing_nodes(found[0]) == 2
    assert_close(found, expected)


@each_family
def test_evaluation_mode_global_hooks_and_fx_see_the_ordinary_modules(build):
    block, x, called = recomputing(build()), noise(*SHAPE), []
    with nn.modules.module.register_module_forward_hook(lambda module, *_: called.append(module)):
        expected = block(x)
    assert block.mlp.act in called
    assert_close(torch.fx.symbolic_trace(block)(x), expected)
    assert recomputing_nodes(block.eval()(x)) == 0


@each_family
def test_the_result_may_be_changed_in_place(build):
    block = build()
    block.drop_path = nn.ReLU(inplace=True)
    assert_close(*both_ways(block, lambda block: step(block, noise(*SHAPE))))


def test_one_value_a_channel_is_refused_as_by_batch_norm():
    with pytest.raises(ValueError, match="more than 1 value"):
        recomputing(caterpillar((1, 1)))(noise(1, 1, 1, 8))


@each_family
def test_gradient_checkpointing(build):
    def checkpointed_step(block):
        return step(Checkpointed(block), noise(*SHAPE))

    found, expected = both_ways(build(), checkpointed_step)
    assert recomputing_nodes(found[0])
    assert_close(found, expected)


class Checkpointed(nn.Sequential):
    def forward(self, x):
        return checkpoint(super().forward, x, use_reentrant=False)


@each_family
def test_compiles_as_one_graph_in_training(build):
    block, x = recomputing(build()), noise(*SHAPE)
    expected = step(copy.deepcopy(block), x)
    torch.compiler.reset()
    block.compile(fullgraph=True, backend="eager")
    assert_close(step(block, x), expected)


@pytest.mark.parametrize("name", ["caterpillar_nano", "medmlp_nano"])
def test_the_nanos_keep_everything(name):
    assert recomputing_nodes(accelerate(create_model(name, img_size=28))(torch.ones(2, 3, 28, 28))) == 0
