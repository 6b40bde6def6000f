import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from tests.layers.helpers import (
    assert_same_function,
    noise,
    on_channels_last,
    plain_adafc,
    plain_sparse_mlp,
    plain_spc,
    randomised,
)
from visionmlp import UserError
from visionmlp.layers import SPC, AdaFC, SparseMLP
from visionmlp.speed import accelerate

each_form = pytest.mark.parametrize("form", [nn.Identity(), accelerate], ids=["plain", "accelerated"])
sides = st.integers(1, 7)


@each_form
@given(sides, sides, st.integers(4, 11), st.integers(1, 6), st.integers(0, 8))
def test_spc_is_its_formula_at_any_shape_and_shift(form, height, width, channels, out_channels, shift):
    layer = form(randomised(SPC(channels, out_channels, shift=shift)))
    plain = on_channels_last(lambda x: plain_spc(x, layer, shift=shift))
    assert_same_function(layer, layer, plain, noise(2, height, width, channels))


@pytest.mark.parametrize("merge", ["reduce_concat_fuse", "reduce_concat", "concat_fuse", "sum_fuse", "sum"])
@pytest.mark.parametrize("padding", ["zeros", "replicate", "circular", "reflect"])
@each_form
def test_every_spc_ablation_is_its_formula(form, merge, padding):
    for directions in (4, 5, 8, 9):
        for shift in (0, 1, 2):
            arguments = {"directions": directions, "shift": shift, "padding": padding, "merge": merge}
            layer = form(randomised(SPC(2 * directions, **arguments)))
            plain = on_channels_last(lambda x, layer=layer, arguments=arguments: plain_spc(x, layer, **arguments))
            assert_same_function(layer, layer, plain, noise(2, 3, 5, 2 * directions))


@each_form
def test_a_border_position_gets_the_bias(form):
    layer = form(SPC(4, merge="reduce_concat"))
    torch.testing.assert_close(layer(torch.ones(1, 1, 1, 4)).flatten(), layer.reduce.bias)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@each_form
def test_spc_has_forward_second_and_batched_derivatives(form):
    layer, x = form(randomised(SPC(4))), noise(1, 2, 3, 4).requires_grad_()
    assert torch.autograd.gradcheck(layer, x, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(layer, x)
    torch.testing.assert_close(torch.func.jacrev(layer)(x), torch.autograd.functional.jacobian(layer, x))


@each_form
@given(sides, sides, st.integers(1, 5))
def test_sparse_mlp_is_its_formula(form, height, width, channels):
    layer = form(randomised(SparseMLP(channels, height, width)))
    x = noise(2, channels, height, width).permute(0, 2, 3, 1)
    assert_same_function(layer, layer, on_channels_last(lambda x: plain_sparse_mlp(x, layer)), x)


@pytest.mark.parametrize("decode", [False, True])
@given(groups=sides, length=st.integers(1, 12), segment=st.integers(1, 3), bases=st.integers(1, 5))
def test_adafc_is_its_formula(decode, groups, length, segment, bases):
    layer = randomised(AdaFC(groups, segment, 5, bases=bases, decode=decode))
    x = noise(2, 3, 5 if decode else length * segment)
    assert_same_function(
        layer, lambda x: layer(x, length if decode else None), lambda x: plain_adafc(x, layer, length), x
    )


def test_one_basis_takes_the_lower_group_on_a_tie():
    layer = randomised(AdaFC(4, 1, 3, bases=1, decode=True))
    torch.testing.assert_close(layer.generate(2)[0], layer.basis[[0, 2]])


def test_a_short_line_skips_no_group():
    layer = AdaFC(12, 1, 3)
    layer(torch.ones(2)).sum().backward()
    assert layer.basis.grad.all()


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: SPC(3), "a channel for each"),
        (lambda: SPC(8, directions=6), "4, 5, 8, 9"),
        (lambda: SPC(8, padding="zero"), "zeros, replicate"),
        (lambda: SPC(8, shift=-1), "0 or more"),
        (lambda: SPC(8, 16, merge="sum"), "8 channels into 8, not 16"),
        (lambda: SPC(8, directions=5, merge="reduce_concat"), "into 5, not 8"),
        (lambda: SPC(4, padding="reflect")(torch.ones(1, 1, 3, 4)), "longer than the shift"),
        (lambda: AdaFC(0, 1, 1), "1 or more"),
        (lambda: AdaFC(2, 1, 1, decode=True)(torch.ones(1)), "needs the length"),
    ],
)
def test_mistakes_are_explained(mistake, words):
    with pytest.raises(UserError, match=words):
        mistake()
