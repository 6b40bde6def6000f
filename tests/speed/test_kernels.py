"""The compiled core against the formulas, in double precision. `.ci/run` repeats this file for each build."""

import copy
import math
from contextlib import contextmanager

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F

from tests.layers.helpers import noise, on_channels_last, plain_adafc, plain_sparse_mlp, plain_spc, randomised
from tests.speed.helpers import assert_near, core_nodes, needs_core
from visionmlp import accelerate, fuse
from visionmlp.layers import SPC, SparseMLP
from visionmlp.models.families.caterpillar import CaterpillarBlock
from visionmlp.models.families.medmlp import MedMLPBlock
from visionmlp.models.parts import PatchConv, PooledConv
from visionmlp.speed.kernels.library import core

pytestmark = needs_core
BATCH, SIDE, THREADS = st.integers(1, 9), st.integers(1, 11), st.integers(1, 4)
# Around the ends of a vector and of a panel, and past the widths where tiles and products are cut otherwise.
WIDTH = st.integers(9, 70) | st.sampled_from([96, 97, 128, 150])
RATIO = st.sampled_from([0.4, 1, 2.3])


@contextmanager
def using_threads(count):
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def scaled(module):
    """Random weights that keep the size of their input, so that GELU is met where it bends."""
    for weight in randomised(module).parameters():
        if weight.ndim == 2:
            weight.detach().mul_(3 / math.sqrt(weight.shape[1]))
    return module


def results(function, module, x):
    torch.manual_seed(0)
    y = function(x.requires_grad_())
    return y, torch.autograd.grad(y, [x, *module.parameters()], noise(*y.shape).to(y.dtype))


def check(module, formula, shape, threads, nodes):
    fast, x = accelerate(copy.deepcopy(module).float()), noise(*shape)
    with using_threads(threads):
        found = results(fast, fast, x.float())
    assert core_nodes(found[0]) == nodes
    assert_near(found, results(formula, module, x))
    assert_near(list(fast.buffers()) or [x], list(module.buffers()) or [x])
    with using_threads(threads):
        inferred = fuse(fast)(x.float())
    module.eval()
    assert_near(inferred, formula(x))


def dropped(x, block):
    return x * block.drop_path(torch.ones(len(x), 1, 1, 1))


def plain_mlp(x, mlp):
    return mlp.fc2(F.gelu(mlp.fc1(mlp.norm(x))))


@given(BATCH, SIDE, SIDE, WIDTH, st.integers(1, 50), st.sampled_from([4, 5, 8, 9]), st.integers(0, 3), THREADS)
@settings(max_examples=25)
def test_spc(batch, height, width, channels, outputs, directions, shift, threads):
    layer = scaled(SPC(channels, outputs, directions=directions, shift=shift))
    formula = on_channels_last(lambda x: plain_spc(x, layer, directions, shift))
    check(layer, formula, (batch, height, width, channels), threads, 1)


@given(BATCH, SIDE, st.integers(1, 35), st.integers(1, 70), THREADS)
@settings(max_examples=25)
def test_sparse_mlp(batch, height, width, channels, threads):
    layer = scaled(SparseMLP(channels, height, width))
    check(layer, on_channels_last(lambda x: plain_sparse_mlp(x, layer)), (batch, height, width, channels), threads, 1)


@given(BATCH, st.integers(2, 11), st.integers(3, 11), WIDTH, RATIO, st.booleans(), THREADS)
def test_caterpillars_block(batch, height, width, channels, ratio, training, threads):
    block = CaterpillarBlock(channels, (height, width), ratio=ratio, drop_path=0.3)
    block = scaled(block).train(training)

    def token_mix(x):
        local = plain_spc(F.gelu(block.local_mix.norm.bn(x)), block.local_mix.mix)
        return plain_sparse_mlp(F.gelu(block.global_mix.norm.bn(local)), block.global_mix.mix)

    def formula(x):
        x = x + dropped(on_channels_last(token_mix)(x), block)
        return x + dropped(plain_mlp(x, block.mlp), block)

    check(block, formula, (batch, height, width, channels), threads, 3)


@given(BATCH, SIDE, SIDE, st.sampled_from([1, 2, 3, 4, 8, 19]), st.integers(5, 13), st.integers(1, 3), RATIO, THREADS)
def test_medmlps_block(batch, height, width, segment, runs, bases, ratio, threads):
    block = scaled(MedMLPBlock(segment * runs, (3, 5), segment, bases, ratio, 0.3))

    def along_width(x, mix):
        lines = x.unflatten(-1, (runs, segment)).transpose(2, 3)
        hidden = mix.norm(plain_adafc(lines.flatten(3), mix.encode, x.shape[2]))
        return plain_adafc(hidden, mix.decode, x.shape[2]).view(lines.shape).transpose(2, 3).flatten(3)

    def formula(x):
        normed = block.norm(x)
        columns = along_width(normed.transpose(1, 2), block.along_height).transpose(1, 2)
        x = x + dropped(columns + along_width(normed, block.along_width), block)
        return x + dropped(plain_mlp(x, block.mlp), block)

    check(block, formula, (batch, height, width, segment * runs), threads, 2)


@given(BATCH, SIDE, SIDE, st.integers(1, 20), WIDTH, st.integers(1, 4), st.integers(0, 2), st.booleans(), THREADS)
@settings(max_examples=25)
def test_patches(batch, height, width, channels, outputs, stride, margin, has_bias, threads):
    conv = randomised(PatchConv(channels, outputs, stride, stride + 2 * margin, padding=margin, bias=has_bias))

    def formula(x):
        filled = F.pad(x, (0, -width % stride, 0, -height % stride))
        return F.conv2d(filled, conv.weight, conv.bias, stride, margin)

    check(conv, formula, (batch, channels, height, width), threads, 1)


@given(BATCH, SIDE, SIDE, st.integers(1, 20), WIDTH, st.integers(1, 4), st.sampled_from([1, 3]), THREADS)
@settings(max_examples=25)
def test_pooled_patches(batch, height, width, channels, outputs, pool, side, threads):
    conv = randomised(PooledConv(channels, outputs, pool, side))

    def formula(x):
        maps = F.pad(F.conv2d(x, conv.weight, padding="same"), (0, -width % pool, 0, -height % pool), value=-math.inf)
        return maps.unflatten(3, (-1, pool)).unflatten(2, (-1, pool)).amax((3, 5))

    check(conv, formula, (batch, channels, height, width), threads, 1)


@pytest.mark.parametrize("segment", [1, 2, 4, 8, 16, 32])
@pytest.mark.parametrize(("height", "width", "runs", "threads"), [(17, 33, 19, 3), (16, 5, 3, 1)])
def test_medmlps_lines_past_the_ends_of_a_vector(segment, height, width, runs, threads):
    channels = segment * (runs if segment < 8 else runs // 3)
    block = scaled(MedMLPBlock(channels, (3, 5), segment, 2, 0.4, 0))
    check(block, block, (1, height, width, channels), threads, 2)


@pytest.mark.skipif(core() is None or not core().has_bf16_products, reason="needs AMD's products in bfloat16")
def test_products_in_bf16_differ_by_rounding_alone():
    for block in (caterpillar(37, (9, 33)), scaled(MedMLPBlock(66, (3, 5), 2, 2, 4.1, 0))):
        fast, x = accelerate(block.float()), noise(3, 9, 33, len(block.mlp.norm.weight)).float()
        with torch.autocast("cpu", torch.bfloat16):
            rounded = results(fast, fast, x)
        exact = results(fast, fast, x)
        assert core_nodes(rounded[0]) and not torch.equal(rounded[0], exact[0])
        assert_near(rounded, exact, 0.05)


def caterpillar(channels=20, size=(9, 7)):
    return scaled(CaterpillarBlock(channels, size, ratio=2))


def test_gelu_and_its_slope_are_exact_to_float32_everywhere():
    z = torch.cat([torch.linspace(-9, 9, 2001), torch.tensor([-1e4, -30, -1e-9, 0, 1e-9, 30, 1e4])])
    mix = accelerate(CaterpillarBlock(1, (1, 1), nn.Identity, ratio=1)).global_mix.eval()
    mix.norm.bn.eps = 0
    mix.mix.fuse.weight.detach().copy_(torch.tensor([[1.0, 0, 0]]))
    x, exact = z.view(-1, 1, 1, 1).requires_grad_(), z.double().requires_grad_()
    y = mix(x)
    assert core_nodes(y) == 1
    torch.testing.assert_close(y.flatten().double(), F.gelu(exact), atol=4e-7, rtol=2e-7)
    slopes = torch.autograd.grad(y.sum(), x)[0].flatten(), torch.autograd.grad(F.gelu(exact).sum(), exact)[0]
    torch.testing.assert_close(*slopes, atol=1e-6, rtol=0, check_dtype=False)


@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_a_value_that_is_not_finite_spoils_its_own_image_only(value):
    for block in (caterpillar(), scaled(MedMLPBlock(20, (9, 7), 2, 2, 2, 0))):
        x = noise(3, 9, 7, 20).float()
        x[1, 4, 4, 19] = value
        assert fuse(block.float())(x).isfinite().flatten(1).all(1).tolist() == [True, False, True]


def test_batch_statistics_are_exact_far_from_zero():
    block, x = caterpillar(), noise(16, 9, 7, 20).float() + 1000
    fast = accelerate(copy.deepcopy(block).float())
    fast(x), block(x.double())
    assert_near(fast.local_mix.norm.bn.running_var, block.local_mix.norm.bn.running_var, 1e-6)


@pytest.mark.parametrize("batch", [2, 13])
@pytest.mark.parametrize("threads", [2, 3])
def test_threads_give_the_same_bits_every_time(batch, threads):
    for block in (caterpillar(40, (12, 12)), scaled(MedMLPBlock(40, (5, 5), 4, 2, 2, 0))):
        fast, x = accelerate(block.float()), noise(batch, 12, 12, 40).float()
        with using_threads(threads):
            first, *others = [results(fast, fast, x) for _ in range(5)]
        torch.testing.assert_close(others, [first] * 4, atol=0, rtol=0)


def test_an_images_result_depends_on_neither_its_batch_nor_the_threads():
    fused, x = fuse(caterpillar(40, (12, 12)).float()), noise(13, 12, 12, 40).float()
    with using_threads(3):
        alone = torch.cat([fused(image[None]) for image in x])
    assert torch.equal(fused(x), alone)
