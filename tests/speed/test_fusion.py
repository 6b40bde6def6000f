import copy
import pickle
from typing import get_args

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from tests.layers.helpers import noise, randomised
from tests.models.helpers import shrunk
from tests.speed.helpers import assert_near, needs_core
from visionmlp import UserError, create_model, fuse
from visionmlp.layers.spc import Merge, Padding
from visionmlp.models.families.caterpillar import Combine
from visionmlp.speed.accelerating import CACHED_SHAPES
from visionmlp.speed.chaining import Chain
from visionmlp.speed.kernels.function import PackedBranch

ABLATIONS = [
    {},
    *({"directions": count} for count in (5, 8, 9)),
    *({"shift": shift} for shift in (0, 2, 9)),
    *({"padding": padding} for padding in get_args(Padding)[1:]),
    *({"merge": merge} for merge in get_args(Merge)[1:]),
    *({"combine": combine} for combine in get_args(Combine)[1:]),
    *({"local": local} for local in ("dwconv", "identity")),
]


def caterpillar(**ablation):
    arguments = {"widths": (12, 20), "depths": (2, 1), "strides": (2, 2), "num_classes": 5, **ablation}
    return randomised(create_model("caterpillar_nano", img_size=(9, 14), **arguments)).eval()


def small_medmlp(**changes):
    arguments = {"widths": (6, 8, 12), "depths": 1, "segments": (1, 2, 4), "mlp_ratio": 2, "strides": (1, 2, 2)}
    return randomised(create_model("medmlp_b0", img_size=12, num_classes=5, **arguments, **changes)).eval()


def assert_same_outputs(model, images):
    expected = model(images)
    for traceable in (False, True):
        torch.testing.assert_close(fuse(model, traceable=traceable)(images), expected)
    assert_near(fuse(copy.deepcopy(model).float())(images.float()), expected)  # which the compiled core runs


@pytest.mark.parametrize("ablation", ABLATIONS, ids=str)
def test_every_ablation_keeps_its_outputs(ablation):
    assert_same_outputs(caterpillar(**ablation), noise(3, 3, 9, 14))


def test_the_pooled_layout_keeps_its_outputs():
    model = create_model("caterpillar_nano_v2", img_size=(13, 9), widths=(12, 20, 7), depths=(3, 1, 2), num_classes=5)
    assert_same_outputs(randomised(model).eval(), noise(3, 3, 13, 9))


@needs_core
@pytest.mark.parametrize("build", [caterpillar, small_medmlp])
def test_a_stage_is_one_chain_that_leaves_its_input_and_earlier_results_alone(build, monkeypatch):
    blocks = build().float().stages[0].blocks
    chain = fuse(build().float()).network.stages[0].blocks
    maps = noise(2, 5, 7, len(blocks[0].mlp.norm.weight)).float()
    expected, first_block = blocks(maps), blocks[:1](maps)
    assert_near(chain[:1](maps), first_block)
    monkeypatch.setattr(PackedBranch, "__call__", None)  # which a block uses, and a chain does not
    before, result = maps.clone(), chain(maps)
    chain(2 * maps)
    assert_near(result, expected)
    assert torch.equal(maps, before)


@needs_core
@pytest.mark.parametrize("name", ["caterpillar_lite", "medmlp_lite"])
def test_the_stages_of_a_lite_model_are_one_chain_at_any_size(name, monkeypatch):
    model = randomised(create_model(name, widths=(10, 16, 32), depths=(1, 2, 1), num_classes=3)).float().eval()
    fused, batches = fuse(model), [noise(2, 3, *size).float() for size in ((96, 96), (33, 130))]
    expected = list(map(model, batches))
    assert_near(list(map(fused, batches)), expected)
    monkeypatch.setattr(Chain, "forward", None)  # which a stage calls
    assert_near(list(map(fused, batches)), expected)


@needs_core
def test_a_used_copy_follows_a_later_hook_on_a_stage_and_weights_for_one_block():
    model, images = small_medmlp().float(), noise(2, 3, 9, 14).float()
    fused = fuse(model)
    fused(images)
    model.stages[1].blocks[0].mlp.fc2.weight.detach().neg_()
    fused.network.stages[1].blocks[0].load_state_dict(model.stages[1].blocks[0].state_dict())
    assert_near(fused(images), model(images))
    for network in (model, fused.network):
        network.stages[0].register_forward_hook(lambda module, inputs, output: -output)
    assert_near(fused(images), model(images))


def test_a_fused_transformer_also_runs_in_other_precisions():
    torch.manual_seed(0)
    model, images = create_model("test_vit", img_size=32).eval(), noise(2, 3, 32, 32).float()
    fused = fuse(model)
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(fused(images), model(images))
    torch.testing.assert_close(fused.double()(images.double()), model.double()(images.double()))


@pytest.mark.parametrize("bases", [1, 2, 3])
def test_one_fused_medmlp_takes_any_size(bases):
    model = small_medmlp(bases=bases)
    copies = fuse(model), fuse(model, traceable=True)

    @settings(max_examples=12)
    @given(st.integers(1, 2), st.integers(1, 30), st.integers(1, 30))
    def check(batch, height, width):
        images = noise(batch, 3, height, width)
        for fused in copies:
            torch.testing.assert_close(fused(images), model(images))

    check()


@needs_core
def test_weights_are_packed_once_a_size_and_few_are_cached(monkeypatch):
    fused, packed = fuse(small_medmlp().float()), []
    pack = PackedBranch.__init__
    monkeypatch.setattr(PackedBranch, "__init__", lambda *given: packed.append(given[2]) or pack(*given))
    for _ in range(2):
        fused(torch.ones(1, 3, 16, 8))
    assert [branch.shape[:2] for branch in packed if branch.kernel == "axes"] == [(16, 8), (8, 4), (4, 2)]
    for side in range(17, 18 + CACHED_SHAPES):
        fused(torch.ones(1, 3, side, 8))
    assert len(fused.network.stages[0].blocks[0].prepared.branches) == CACHED_SHAPES


@pytest.mark.parametrize("build", [caterpillar, small_medmlp])
def test_a_used_copy_can_be_copied_pickled_and_widened(build):
    fused, images = fuse(build().float()), noise(2, 3, 9, 14).float()
    expected = fused(images)
    for twin in (copy.deepcopy(fused), pickle.loads(pickle.dumps(fused))):
        assert torch.equal(twin(images), expected)
    assert_near(fused.double()(images.double()), expected)


@pytest.mark.parametrize("build", [caterpillar, small_medmlp])
def test_a_used_copy_can_change_type_and_stays_within_1e_4(build):
    model, images = build(), noise(2, 3, 9, 14)
    fused = fuse(model)
    fused(images)
    torch.testing.assert_close(fused.float()(images.float()).double(), model(images), atol=1e-4, rtol=0)


@pytest.mark.parametrize("build", [caterpillar, small_medmlp])
def test_the_original_and_the_input_are_left_unchanged(build):
    model, images = build().train(), noise(2, 3, 9, 14)
    before, layout = copy.deepcopy(model.state_dict()), repr(model)
    fused = fuse(model).train()
    logits = fused(images)
    assert not logits.requires_grad and not any(module.training for module in fused.modules())
    assert repr(model) == layout and all(module.training for module in model.modules())
    assert all(weight.requires_grad for weight in model.parameters())
    torch.testing.assert_close(model.state_dict(), before, atol=0, rtol=0)
    assert torch.equal(images, noise(2, 3, 9, 14))
    for weight in model.parameters():
        weight.detach().zero_()
    assert torch.equal(fused(images), logits)


@pytest.mark.parametrize("name", ["resnet18_spc64", "vip_s7", "wavemlp_t", "hiremlp_t", "cyclemlp_b1"])
def test_our_other_families_keep_their_outputs(name):
    arguments = shrunk(name) if name != "vip_s7" else {"depths": 1}
    assert_same_outputs(randomised(create_model(name, img_size=32, **arguments)).eval(), noise(2, 3, 32, 32))


def test_an_overlapping_stem_stays_a_convolution():
    model = create_model("cyclemlp_b1", img_size=33, stem_type="stride4", **shrunk("cyclemlp_b1"))
    assert_same_outputs(randomised(model).eval(), noise(2, 3, 33, 33))


@pytest.mark.parametrize("name", ["test_resnet", "test_efficientnet", "test_vit"])
def test_timm_models_keep_their_outputs_and_lose_their_batch_norms(name):
    model = randomised(create_model(name, img_size=32)).eval()
    assert_same_outputs(model, noise(2, 3, 32, 32))
    left = [place for place, module in fuse(model).named_modules() if isinstance(module, nn.BatchNorm2d)]
    assert left == (["network.bn1"] if name == "test_resnet" else [])  # which follows a stem of several layers


def test_a_shared_convolution_is_not_folded():
    conv = nn.Conv2d(3, 3, 1)
    assert_same_outputs(randomised(nn.Sequential(conv, nn.BatchNorm2d(3), conv)).eval(), noise(2, 3, 4, 4))


@pytest.mark.parametrize("place", ["stem.conv", "stages.0.blocks", "stages.0.blocks.1.mlp.fc1"])
def test_hooks_still_act(place):
    model = caterpillar()
    model.get_submodule(place).register_forward_hook(lambda module, inputs, output: 2 * output)
    assert_same_outputs(model, noise(2, 3, 9, 14))


def test_a_swapped_layer_still_acts():
    model = caterpillar()
    model.stages[0].blocks[0].mlp.act = nn.ReLU()
    assert_same_outputs(model, noise(2, 3, 9, 14))


def test_loading_weights_into_a_used_copy_clears_its_cache():
    model, images = small_medmlp().float(), noise(2, 3, 9, 14).float()
    fused = fuse(model)
    fused(images)
    for weight in model.parameters():
        weight.detach().mul_(2)
    fused.load_state_dict(fuse(model).state_dict())
    assert_near(fused(images), model(images))


def test_a_layer_can_train_on_fused_maps():
    maps = fuse(caterpillar().stages[0])(noise(2, 12, 5, 7))
    head = nn.Conv2d(12, 1, 1).double()
    head(maps).sum().backward()
    torch.testing.assert_close(head.weight.grad.flatten(), maps.sum((0, 2, 3)))


def test_fusing_twice_and_an_empty_batch():
    model, images = caterpillar(), noise(2, 3, 9, 14)
    assert_same_outputs(fuse(model), images)
    assert fuse(model)(images[:0]).shape == (0, 5)


def test_mistakes_are_explained():
    with pytest.raises(UserError, match="built for 9×14"):
        fuse(caterpillar())(noise(1, 3, 8, 8))
    with pytest.raises(UserError, match="not a str"):
        fuse("caterpillar_nano")


@pytest.mark.parametrize("make", [caterpillar, small_medmlp])
def test_it_gives_the_same_after_its_weights_have_moved_in_memory(make):
    fused, images = fuse(make().float()), noise(2, 3, 9, 14).float()  # The compiled core takes float32 alone.
    before = fused(images)
    # `to` moves them, as does handing a model to another process. The old memory may then hold anything.
    for weight in fused.parameters():
        old, weight.data = weight.data, weight.data.clone()
        old.fill_(torch.nan)
    assert fused(images).equal(before)
