import os

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F
from torch.testing import assert_close

from tests.layers.helpers import noise, randomised
from tests.models.helpers import shrunk
from visionmlp import UserError, create_model
from visionmlp.models import adapt, pretrained_input, spec_of
from visionmlp.models.resample import remix_channels, resampling

FAMILIES = ["caterpillar_mi", "medmlp_b0", "resnet18_spc64"]
SAME = {"img_size": 32, "in_chans": 3, "num_classes": 4}


def trained(name, **arguments):
    arguments = {**SAME, **({} if name.startswith("test_") else shrunk(name)), **arguments}
    return randomised(create_model(name, **arguments)).float().eval()


def adapted(model, keep_head=True, **arguments):
    return adapt(model, keep_head=keep_head, **{**SAME, **arguments}).eval()


def stretched(x, size):
    return F.interpolate(x, size, mode="bilinear")


@given(st.integers(1, 20), st.integers(0, 20))
def test_resampling_keeps_constants_and_can_be_undone(short, extra):
    up, down = resampling(short, short + extra), resampling(short + extra, short)
    assert_close(down @ up, torch.eye(short).double())
    assert_close(up.sum(dim=1), torch.ones(short + extra).double())
    assert_close(down.sum(dim=1), torch.ones(short).double())


@given(st.integers(1, 5), st.integers(1, 5))
def test_other_channels_keep_the_answer_to_grey(old, new):
    kernel = noise(2, old, 3, 3)
    remixed = remix_channels(kernel, new)
    assert remixed.shape == (2, new, 3, 3)
    assert_close(remixed.sum(dim=1), kernel.sum(dim=1))


@pytest.mark.parametrize("name", [*FAMILIES, "test_resnet", "test_vit"])
def test_heads_and_channels(name):
    model, grey = trained(name), noise(2, 1, 32, 32).float()
    colour = grey.expand(-1, 3, -1, -1)
    assert_close(adapted(model)(colour), model(colour))
    one_channel = adapted(model, in_chans=1)
    assert_close(one_channel(grey), model(colour), atol=1e-3, rtol=1e-3)
    assert_close(adapted(one_channel)(colour), model(colour), atol=1e-3, rtol=1e-3)
    for classes in (4, 6):
        new_head = adapted(model, keep_head=False, num_classes=classes)
        assert_close(new_head.forward_features(colour), model.forward_features(colour))
        assert new_head(colour).shape == (2, classes)
        assert not torch.equal(new_head.get_classifier().weight, model.get_classifier().weight)


def test_resampled_matrices_mix_a_stretched_map_as_the_old_ones_mixed_the_original(capsys):
    model = trained("caterpillar_mi")
    larger = adapted(model, img_size=(56, 72))
    assert spec_of(larger).arguments["strides"] == [1, 2, 2, 2]
    assert "Resampled the row and column matrices: 32×32 to 72×72" in capsys.readouterr().err
    old, new = (network.stages[0].blocks[0].global_mix.mix for network in (model, larger))
    x = noise(2, 8, 32, 32).float()
    expected = stretched(old(x.movedim(1, -1)).movedim(-1, 1), (56, 72))
    assert_close(new(stretched(x, (56, 72)).movedim(1, -1)).movedim(-1, 1), expected, atol=1e-4, rtol=1e-4)
    assert_close(adapted(larger).state_dict(), model.state_dict())


@pytest.mark.parametrize("name", ["caterpillar_mi", "medmlp_b0"])
def test_a_doubled_stem_sees_a_doubled_image_as_the_old_one_saw_the_original(name):
    model, x = trained(name), noise(2, 3, 32, 32).float()
    doubled = adapted(model, img_size=64, strides=[2, *spec_of(model).arguments["strides"][1:]])
    assert_close(doubled(F.interpolate(x, scale_factor=2)), model(x), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", ["caterpillar_mi", "resnet18_spc64"])
def test_other_strides_keep_each_kernels_sum(name):
    model = trained(name)
    changed = adapted(model, img_size=112, strides="4,3,2,1")
    assert changed(torch.ones(1, 3, 112, 112)).shape == (1, 4)
    for key, kernel in model.state_dict().items():
        if kernel.ndim == 4:
            assert_close(changed.state_dict()[key].sum((2, 3)), kernel.sum((2, 3)))


@pytest.mark.parametrize("name", ["medmlp_b0", "resnet18_spc64", "test_resnet"])
def test_a_model_for_any_size_keeps_its_function(name):
    model, x = trained(name), noise(2, 3, 64, 48).float()
    assert_close(adapted(model, img_size=(64, 48))(x), model(x))


def test_more_groups_give_medmlp_the_same_function_at_the_size_that_they_match():
    model, x = trained("medmlp_b0"), noise(2, 3, 64, 64).float()
    assert_close(adapted(model, img_size=64, groups=64)(x), model(x), atol=1e-4, rtol=1e-4)


def test_a_vision_transformer_moves_to_another_size():
    model = trained("test_vit")
    larger = adapted(model, img_size=(48, 64))
    assert larger(torch.ones(1, 3, 48, 64)).shape == (1, 4)
    assert_close(larger.blocks.state_dict(), model.blocks.state_dict())


def tiny_mixer(name, size):
    torch.manual_seed(0)
    layers = {} if name.startswith("gmixer") else {"patch_size": 4, "embed_dim": 8, "num_blocks": 2}
    return create_model(name, img_size=size, num_classes=4, **layers).eval()


@pytest.mark.parametrize("name", ["mixer_s16_224", "resmlp_12_224", "gmlp_ti16_224", "gmixer_12_224"])
def test_a_mixer_moves_to_another_size_and_back(name, capsys):
    model = tiny_mixer(name, (16, 32))
    larger = adapted(model, img_size=(48, 32))
    assert "Resampled the token-mixing layers" in capsys.readouterr().err
    assert larger(torch.ones(1, 3, 48, 32)).shape == (1, 4)
    assert_close(adapted(larger, img_size=(16, 32)).state_dict(), model.state_dict())


def test_a_mixers_patches_are_resampled_as_a_grid_even_if_their_number_stays():
    model = tiny_mixer("resmlp_12_224", (8, 16))
    row_means = torch.kron(torch.eye(2), torch.full((4, 4), 1 / 4))
    model.blocks[0].linear_tokens.weight.data = row_means
    moved = adapted(model, img_size=(16, 8)).blocks[0].linear_tokens.weight
    left_against_right = torch.tensor([1.0, -1.0]).repeat(4)
    assert_close(moved @ left_against_right, torch.zeros(8))
    assert_close(moved @ torch.ones(8), torch.ones(8))


def test_weights_that_cannot_be_resampled_are_refused():
    with pytest.raises(UserError, match="the arguments that the weights were trained with"):
        adapted(tiny_mixer("mixer_s16_224", 16), img_size=16, embed_dim=12)


def test_regularisation_is_not_inherited():
    model = trained("caterpillar_mi", drop_path_rate=0.3)
    assert spec_of(adapted(model)).arguments["drop_path_rate"] == 0
    assert spec_of(adapted(model, drop_path_rate=0.1)).arguments["drop_path_rate"] == 0.1


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"width": 16}, "cannot serve widths"),
        ({"directions": 8}, "directions=4"),
        ({"num_classes": 9}, "cannot be kept"),
    ],
)
def test_what_the_weights_cannot_follow_is_refused(arguments, words):
    with pytest.raises(UserError, match=words):
        adapted(trained("caterpillar_mi"), **arguments)


@pytest.mark.skipif(not os.environ.get("VISIONMLP_TEST_DOWNLOADS"), reason="set VISIONMLP_TEST_DOWNLOADS=1 to download")
def test_a_pretrained_timm_model():
    model = create_model("resnet18.a1_in1k", img_size=32, in_chans=1, num_classes=2, pretrained=True).eval()
    assert model(torch.ones(1, 1, 32, 32)).shape == (1, 2)
    assert model.bn1.running_mean.any()


def test_published_weights_say_what_input_they_expect():
    assert pretrained_input("resnet18.a1_in1k")["mean"] == (0.485, 0.456, 0.406)
