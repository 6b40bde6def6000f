"""What `features_only` and `output_stride` give."""

import copy

import pytest
import timm
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from tests.layers.helpers import noise, randomised
from tests.models.helpers import shrunk
from visionmlp import UserError, create_model
from visionmlp.layers import SPC
from visionmlp.models import spec_of
from visionmlp.speed import accelerate

FULL_SIZE = ["caterpillar_mi", "smlpnet_t", "medmlp_b0", "resnet18_spc64"]
sizes = st.tuples(st.integers(1, 130), st.integers(1, 130))


def backbone_of(name, **arguments):
    return timm.create_model(name, features_only=True, **shrunk(name) | arguments).eval()


def assert_reductions(backbone, size, reductions):
    assert backbone.feature_info.reduction() == reductions
    maps = backbone(torch.zeros(1, 3, *size))
    assert [level.shape[2:] for level in maps] == [(-(-size[0] // r), -(-size[1] // r)) for r in reductions]


@settings(max_examples=12)
@given(st.sampled_from(FULL_SIZE), sizes, sizes, st.sampled_from([4, 8, 16, 32]))
def test_the_strides_depend_neither_on_img_size_nor_on_the_input(name, img_size, size, output_stride):
    backbone = backbone_of(name, img_size=img_size, output_stride=output_stride)
    assert_reductions(backbone, size, [min(reduction, output_stride) for reduction in (4, 8, 16, 32)])


@pytest.mark.parametrize(("side", "reductions"), [(8, [2, 4, 8]), (32, [2, 4, 8]), (96, [4, 8, 16])])
def test_a_nanos_strides_grow_with_img_size_and_never_shrink(side, reductions):
    assert_reductions(backbone_of("caterpillar_nano_v2", img_size=side), (40, 56), reductions)


@pytest.mark.parametrize(
    ("arguments", "reductions"),
    [
        ({"img_size": 64, "strides": (2, 2, 2, 2)}, [2, 4, 8, 16]),
        ({"img_size": 32, "widths": (8, 8)}, [1, 2]),
        ({"img_size": 32, "padding": "reflect"}, [1, 2, 4, 8]),
    ],
)
def test_a_layout_of_the_callers_own_keeps_its_strides(arguments, reductions):
    assert_reductions(backbone_of("caterpillar_mi", **arguments), (32, 32), reductions)


@pytest.mark.parametrize(
    ("name", "side", "levels"),
    [
        ("caterpillar_mi", 64, None),
        ("caterpillar_mi", 28, (0,)),
        ("smlpnet_t", 112, None),
        ("medmlp_b0", 28, None),
        ("resnet18_spc64", 28, None),
        ("caterpillar_nano_v2", 16, None),
    ],
)
def test_weights_that_were_trained_with_a_classifiers_strides_bring_them_along(name, side, levels):
    classifier = create_model(name, img_size=side, **shrunk(name))
    trained = randomised(backbone_of(name, img_size=side, out_indices=levels, strides=classifier.architecture.strides))
    backbone = copy.deepcopy(backbone_of(name, img_size=side, out_indices=levels)).double()
    held_by_an_optimiser = set(backbone.parameters())
    accelerate(backbone).load_state_dict(trained.state_dict())
    x = noise(2, 3, side, side)
    assert_close(backbone(x), trained(x))
    assert backbone.feature_info.reduction() == trained.feature_info.reduction()
    assert set(backbone.parameters()) <= held_by_an_optimiser


def test_a_backbones_own_weights_leave_its_strides():
    backbone = backbone_of("caterpillar_mi", img_size=64)
    backbone.load_state_dict(backbone_of("caterpillar_mi", img_size=64).state_dict())
    assert_reductions(backbone, (64, 64), [4, 8, 16, 32])


@pytest.mark.parametrize(("side", "reductions"), [(64, [2, 4, 8, 16]), (224, [4, 8, 16, 32])])
def test_pretrained_weights_keep_their_strides(side, reductions):
    classifier = create_model("caterpillar_mi", img_size=side, **shrunk("caterpillar_mi")).eval()
    weights = {"state_dict": classifier.state_dict()}
    backbone = backbone_of("caterpillar_mi", img_size=64, pretrained=True, pretrained_cfg_overlay=weights)
    classifier.set_input_size(64)
    x = noise(1, 3, 64, 64).float()
    assert_close(backbone(x), classifier.forward_intermediates(x)[1])
    assert backbone.feature_info.reduction() == reductions


def test_set_input_size_works_on_a_backbone_without_its_last_stages():
    backbone, x = randomised(backbone_of("caterpillar_mi", img_size=64, out_indices=(0, 1))), noise(1, 3, 40, 72)
    before = backbone(x)
    backbone.model.set_input_size((40, 72))
    assert_close(backbone(x), before)


def test_output_stride_lengthens_the_shift_as_it_would_dilate_a_convolution():
    model = create_model("caterpillar_mi", output_stride=8, **shrunk("caterpillar_mi"))
    assert [layer.shift for layer in model.modules() if isinstance(layer, SPC)] == [1, 1, 2, 4]
    assert spec_of(model).arguments["strides"] == [4, 2, 1, 1]


@pytest.mark.parametrize("name", ["caterpillar_mi", "smlpnet_t", "medmlp_b0", "cyclemlp_b1"])
def test_a_model_with_an_output_stride_is_rebuilt_from_its_stored_arguments(name):
    spec = spec_of(create_model(name, output_stride=16, **shrunk(name)))
    assert spec_of(create_model(name, **spec.arguments)) == spec


@pytest.mark.parametrize("output_stride", [2, 12])
def test_an_output_stride_that_no_stage_has_is_refused(output_stride):
    with pytest.raises(UserError, match="choose one of 4, 8, 16, 32"):
        backbone_of("caterpillar_mi", output_stride=output_stride)


@pytest.mark.parametrize("decoder", ["FPN", "Unet", "DeepLabV3Plus"])
@pytest.mark.parametrize("arguments", [{}, {"img_size": 64}])
def test_a_decoders_mask_has_the_size_of_the_image(decoder, arguments):
    smp = pytest.importorskip("segmentation_models_pytorch")
    model = getattr(smp, decoder)("tu-caterpillar_mi", encoder_weights=None, width=8, depths=1, **arguments).eval()
    for size in ((64, 64), (32, 96)):
        assert model(torch.zeros(1, 3, *size)).shape == (1, 1, *size)
