import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.layers.helpers import assert_same_function, noise, randomised
from tests.models.helpers import plain_caterpillar, plain_medmlp, plain_resnet_spc, shrunk
from visionmlp import UserError, create_model
from visionmlp.models import size_range, spec_of, takes_any_size
from visionmlp.models.registry import VARIANTS

ABLATIONS = {
    "directions": [4, 5, 8, 9],
    "shift": [0, 2],
    "padding": ["replicate", "circular", "reflect"],
    "merge": ["reduce_concat", "concat_fuse", "sum_fuse", "sum"],
    "combine": ["global_local", "two_residual", "sum", "weighted_sum", "concat_reduce"],
    "local": ["dwconv", "identity"],
}


@pytest.mark.parametrize(("argument", "value"), [(key, value) for key in ABLATIONS for value in ABLATIONS[key]])
def test_caterpillar_and_its_ablations_are_their_formulas(argument, value):
    shape = {"img_size": (9, 13), "in_chans": 2, "num_classes": 3, "width": 12, "depths": (2, 1), "strides": (2, 2)}
    model = randomised(create_model("caterpillar_t", **shape, **{argument: value}))
    assert_same_function(
        model, model, lambda x: plain_caterpillar(x, model, (2, 2), **{argument: value}), noise(3, 2, 9, 13)
    )


@pytest.mark.parametrize("size", [(12, 16), (7, 21)])
@pytest.mark.parametrize("arguments", [{}, {"bases": 1}, {"bases": 4, "groups": 3}])
def test_medmlp_is_its_formula_at_its_own_size_and_others(size, arguments):
    shape = {"widths": (4, 6), "depths": 1, "strides": (2, 2), "segments": (1, 3), "mlp_ratio": 2, "stem_width": 5}
    model = randomised(create_model("medmlp_b0", img_size=(12, 16), num_classes=3, **shape, **arguments))
    assert_same_function(model, model, lambda x: plain_medmlp(x, model, (2, 2), (1, 3)), noise(2, 3, *size))


@pytest.mark.parametrize(("size", "strides"), [((113, 120), (4, 2, 2, 2)), ((27, 30), (1, 2, 2, 1))])
def test_resnet_spc_is_its_formula(size, strides):
    model = randomised(create_model("resnet18_spc64", img_size=size, num_classes=3, width=4))
    assert_same_function(model, model, lambda x: plain_resnet_spc(x, model, strides), noise(2, 3, *size))


@pytest.mark.parametrize(
    ("name", "size", "strides"),
    [
        ("caterpillar_t", 224, (4, 2, 2, 2)),
        ("caterpillar_t", 84, (3, 2, 2, 1)),
        ("caterpillar_t", 32, (1, 2, 2, 2)),
        ("caterpillar_t", 28, (1, 2, 2, 1)),
        ("caterpillar_t", (500, 28), (1, 2, 2, 1)),
        ("caterpillar_t", 29, (1, 2, 2, 2)),
        ("caterpillar_t", 7, (1, 1, 1, 1)),
        ("medmlp_b0", 224, (4, 2, 2, 1, 2)),
        ("medmlp_b0", 28, (1, 2, 2, 1, 1)),
    ],
)
def test_strides_follow_the_image_size(name, size, strides):
    assert VARIANTS[name].architecture({"img_size": size}).strides == strides


@pytest.mark.parametrize("name", ["caterpillar_mi", "medmlp_b0", "resnet18_spc64"])
@settings(max_examples=8)
@given(height=st.integers(1, 70), width=st.integers(1, 70), channels=st.integers(1, 5), classes=st.integers(1, 4))
def test_any_size_channels_and_classes(name, height, width, channels, classes):
    model = create_model(name, img_size=(height, width), in_chans=channels, num_classes=classes, **shrunk(name))
    logits = model(noise(2, channels, height, width).float())
    assert logits.shape == (2, classes)
    assert logits.isfinite().all()


def test_one_medmlp_takes_every_size_and_a_caterpillar_says_which_it_takes():
    medmlp, caterpillar = (
        create_model(name, img_size=28, num_classes=2) for name in ("medmlp_nano", "caterpillar_nano")
    )
    assert [medmlp(torch.ones(1, 3, *size)).shape for size in ((1, 1), (28, 28), (45, 19))] == [(1, 2)] * 3
    assert (takes_any_size(medmlp), takes_any_size(caterpillar)) == (True, False)
    with pytest.raises(UserError, match="built for 28×28 px, not 32×28"):
        caterpillar(torch.ones(1, 3, 32, 28))
    with pytest.raises(UserError, match=r"\(B, 3, H, W\), not \(1, 1, 28, 28\)"):
        medmlp(torch.ones(1, 1, 28, 28))


def test_sizes_that_suit_a_model():
    names = ("medmlp_nano", "caterpillar_t", "resnet18", "test_resnet", "vit_tiny_patch16_224")
    assert list(map(size_range, names)) == [(1, 64), (1, 224), (8, 224), (32, 160), (224, 224)]


def test_stochastic_depth_rises_block_by_block():
    model = create_model("caterpillar_t", img_size=8, width=4, depths=(1, 3), drop_path_rate=0.4)
    rates = [block.drop_path.drop_prob for stage in model.stages for block in stage.blocks]
    assert rates == pytest.approx([0, 0.1, 0.2, 0.3])
    torch.manual_seed(0)
    x = torch.randn(16, 3, 8, 8)
    assert not torch.equal(model(x), model(x))
    assert torch.equal(model.eval()(x), model(x))


def test_arguments_may_be_text():
    typed = create_model("caterpillar_t", img_size="8x12", widths="[8, 12]", depths="1,2", shift="2", mlp_ratio="1.5")
    given = create_model("caterpillar_t", img_size=(8, 12), widths=(8, 12), depths=(1, 2), shift=2, mlp_ratio=1.5)
    assert spec_of(typed) == spec_of(given)


@pytest.mark.parametrize(
    ("name", "arguments", "words"),
    [
        ("caterpilar_t", {}, "Did you mean caterpillar_t"),
        ("caterpillar_t", {"global_pool": ""}, "no head can classify"),
        ("resnet18.nothing", {}, "no weights tagged 'nothing'"),
        ("caterpillar_t", {"shfit": 2}, "Did you mean shift"),
        ("caterpillar_t", {"shift": "far"}, "shift cannot be 'far'"),
        ("caterpillar_t", {"directions": 6}, "4, 5, 8, 9"),
        ("caterpillar_t", {"img_size": 0}, "img_size cannot be 0"),
        ("caterpillar_t", {"img_size": 32, "padding": "reflect", "shift": 4}, "a side of 4"),
        ("caterpillar_t", {"strides": (2, 2)}, "one value a stage"),
        ("caterpillar_t", {"depths": ""}, "depths cannot be"),
        ("caterpillar_t", {"width": 8, "widths": (8, 8, 8, 8)}, "either width or widths"),
        ("caterpillar_t", {"pretrained": True}, "visionmlp.import_checkpoint"),
        ("smlpnet_t", {"shift": 2}, "argument of SPC"),
        ("medmlp_b0", {"shift": 2}, "Unknown setting 'shift'"),
        ("medmlp_b0", {"segments": 5}, "42 is not a multiple"),
        ("medmlp_b0", {"pretrained": True}, "no weights"),
        ("test_resnet", {"shift": 2}, "shift"),
        ("test_resnet", {"checkpoint_path": "weights.pth"}, "not an argument of the architecture"),
        ("test_resnet", {"feature_cfg": 1}, "not an argument of the architecture"),
        ("caterpillar_t", {"feature_cfg": 1}, "not an argument of the architecture"),
        ("test_vit", {"img_size": 8}, "test_vit"),
    ],
)
def test_mistakes_are_explained(name, arguments, words):
    with pytest.raises(UserError, match=words):
        create_model(name, **arguments)


@pytest.mark.parametrize(("side", "strides"), [(8, (1, 2, 2)), (28, (2, 2, 2)), (32, (2, 2, 2)), (64, (4, 2, 2))])
def test_the_pooled_nano_starts_by_looking_at_each_position_s_neighbours(side, strides):
    model = create_model("caterpillar_nano_v2", img_size=side)
    assert model.architecture.strides == strides
    along_width = model.stages[0].blocks[0].global_mix.mix.along_width
    line = torch.zeros(along_width.in_features)
    line[3] = 1
    assert along_width(line).nonzero().flatten().tolist() == [2, 4]
