"""What timm promises of a model, for every name that we register."""

import copy

import pytest
import timm
import torch
from timm.models import create_feature_extractor, group_parameters
from torch.testing import assert_close

from tests.models.helpers import COMPARED, shrunk
from visionmlp import UserError, list_models
from visionmlp.models import spec_of
from visionmlp.models.registry import VARIANTS
from visionmlp.speed import accelerate

SIZE = (113, 130)
FEWER_LEVELS = {"vip": [7, 14], "dynamixer": [7, 14], "cct_7_3x1": [2], "cct_7_7x2": [16], "cct_14": [16]}
FEWER_LEVELS |= {"caterpillar_lite": [4, 8, 16], "medmlp_lite": [4, 8, 16]}


def build(name, **arguments):
    torch.manual_seed(0)
    if name.startswith("cct"):
        arguments |= {"stem_stride": 4, "attn_drop_rate": 0}  # Few tokens, and the same gradients each time.
    return timm.create_model(name, img_size=SIZE, num_classes=5, **{**shrunk(name), **arguments})


def images():
    return torch.randn(2, 3, *SIZE, generator=torch.Generator().manual_seed(0))


def distinct_names():
    """Variants that differ only in size are the same network once shrunk, so one stands for them."""
    return list(
        {repr(VARIANTS[name].architecture({**shrunk(name), "img_size": SIZE})): name for name in list_models()}.values()
    )


@pytest.mark.parametrize("name", distinct_names())
def test_contract(name):
    model, x = build(name).eval(), images()
    check_head(copy.deepcopy(model), x)
    check_intermediates(name, model, x)
    check_groups(model)
    check_tracing(model, x)
    check_gradient_checkpointing(model.train(), x)


@pytest.mark.parametrize("name", ["caterpillar_mi", "medmlp_b0", "resnet18_spc64"])
def test_an_accelerated_model_keeps_the_contract(name):
    model, x = accelerate(build(name)).eval(), images()
    check_head(copy.deepcopy(model), x)
    check_groups(model)
    check_tracing(model, x)
    check_gradient_checkpointing(model.train(), x)


@pytest.mark.parametrize("indices", [0, 5, [], [4], [-5]])
def test_levels_that_do_not_exist_are_refused(indices):
    with pytest.raises(UserError, match="has 4 levels"):
        build("caterpillar_mi").forward_intermediates(images(), indices)


def check_head(model, x):
    features = model.forward_features(x)
    assert features.shape[1] == model.num_features
    assert_close(model.forward_head(features), model(x))
    pooled = model.forward_head(features, pre_logits=True)
    assert pooled.shape == (2, model.head_hidden_size)
    assert model.get_classifier() is model.get_submodule(model.pretrained_cfg["classifier"])
    assert model.get_submodule(model.pretrained_cfg["first_conv"]).in_channels == 3
    model.reset_classifier(7)
    assert (model(x).shape, model.num_classes, spec_of(model).arguments["num_classes"]) == ((2, 7), 7, 7)
    model.reset_classifier(0)
    assert_close(model(x), pooled)
    model.reset_classifier(0, "")
    assert_close(model(x), features)


def check_intermediates(name, model, x):
    last, maps = model.forward_intermediates(x)
    assert_close(last, model.forward_features(x))
    assert_close(model.forward_intermediates(x, 1, norm=True, intermediates_only=True), [last])
    early = model.forward_intermediates(x, [0], stop_early=True, output_fmt="NHWC", intermediates_only=True)
    assert_close(early, [maps[0].permute(0, 2, 3, 1)])

    backbone = build(name, features_only=True).eval()
    assert_close(backbone(x), maps)
    levels = zip(backbone.feature_info.channels(), backbone.feature_info.reduction(), strict=True)
    # The published ResNet-SPC's stem lacks padding, so its maps are those of an image 8 px smaller.
    height, width = (side - 8 for side in SIZE) if name == "resnet18_spc_published" else SIZE
    assert [level.shape[1:] for level in maps] == [(c, -(-height // r), -(-width // r)) for c, r in levels]
    assert_close(build(name, features_only=True, out_indices=(-1, 0)).eval()(x), [maps[-1], maps[0]])
    pruned = build(name, features_only=True, out_indices=(0,))
    pruned(x)[0].sum().backward()
    assert all(weight.grad is not None for weight in pruned.parameters())


def check_groups(model):
    names = [name for name, _ in model.named_parameters()]
    coarse, fine = (group_parameters(model, model.group_matcher(coarse)) for coarse in (True, False))
    for groups in (coarse, fine):
        assert [name for group in groups.values() for name in group] == names
    assert len(coarse) == 1 + len(model.stages) + 1


def check_tracing(model, x):
    assert_close(torch.fx.symbolic_trace(model)(x), model(x))
    first = model.feature_info[0]["module"]
    assert_close(create_feature_extractor(model, [first])(x)[first], model.forward_intermediates(x)[1][0])


def check_gradient_checkpointing(model, x):
    gradients, kept = [], []
    for enable in (False, True):
        model.set_grad_checkpointing(enable)
        saved = []
        with torch.autograd.graph.saved_tensors_hooks(lambda t, saved=saved: saved.append(t) or t, lambda t: t):
            loss = model(x).square().sum()
        gradients.append(torch.autograd.grad(loss, list(model.parameters())))
        kept.append(len(saved))
    assert_close(*gradients)
    assert kept[1] < kept[0]


@pytest.mark.parametrize("name", ["caterpillar_mi", "smlpnet_t", "medmlp_b0", "resnet18_spc64", *COMPARED])
def test_compiles_as_one_graph(name):
    """One or two stages hold every kind of block, and compile in less time."""
    few_stages = {"widths": (8,) if name in COMPARED else (8, 12)} | ({} if "resnet" in name else {"mlp_ratio": 2})
    model, x = build(name, **few_stages), images()
    if "medmlp" in name:
        x = x[..., :50]
    torch.compiler.reset()
    assert_close(torch.compile(model, fullgraph=True, backend="eager")(x), model(x))


@pytest.mark.parametrize("name", [name for name in list_models() if "nano" not in name])
def test_full_size_models_give_their_levels(name):
    with torch.device("meta"):
        backbone = timm.create_model(name, features_only=True, depths=1)
    assert backbone.feature_info.reduction() == next(
        (levels for start, levels in FEWER_LEVELS.items() if name.startswith(start)), [4, 8, 16, 32]
    )


@pytest.mark.parametrize("name", ["caterpillar_mi", "medmlp_b0", "resnet18_spc64"])
def test_mixed_precision_and_synchronised_norms(name):
    model, x = build(name), images()
    expected = model.eval()(x)
    assert_close(torch.nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(model)).eval()(x), expected)
    with torch.autocast("cpu", torch.bfloat16):
        logits = model(x)
    logits.sum().backward()
    assert_close(logits.float(), expected, atol=0.05, rtol=0.05)


def test_timms_device_and_dtype_arguments():
    weight = build("medmlp_b0", device="meta", dtype=torch.float64).get_classifier().weight
    assert (weight.device.type, weight.dtype) == ("meta", torch.float64)


@pytest.mark.parametrize("name", ["caterpillar_nano", "medmlp_b0", "resnet18_spc64", "stripmlp_lt", "cct_7_3x1"])
def test_every_wrapper_for_features_gives_the_same_maps(name):
    x = images()
    expected = build(name, features_only=True).eval()(x)
    for kind in ("list", "hook", "fx"):
        assert_close(build(name, features_only=True, feature_cls=kind).eval()(x), expected)
    by_level = build(name, features_only=True, feature_cls="dict").eval()(x)
    assert_close(dict(by_level), {str(level): value for level, value in enumerate(expected)})
    last = build(
        name, features_only=True, feature_cfg={"feature_cls": "hook", "out_indices": (-1,), "no_rewrite": True}
    )
    assert_close(last.eval()(x), expected[-1:])


def test_the_registered_pool_size_is_that_of_the_last_map():
    for name, variant in VARIANTS.items():
        architecture = variant.architecture({})
        assert timm.get_pretrained_cfg(name).pool_size == architecture.map_size(len(architecture.depths) - 1), name


@pytest.mark.parametrize(
    ("name", "arguments"),
    [("caterpillar_nano_v2", {"merge": "depthwise"}), ("medmlp_nano", {}), ("stripmlp_lt", {}), ("cct_7_3x1", {})],
)
def test_a_model_from_the_meta_device_gets_the_first_weights_of_any_other(name, arguments):
    model = build(name, device="meta", **arguments).to_empty(device="cpu")
    for tensor in model.state_dict().values():
        tensor.fill_(99)
    torch.manual_seed(0)
    model.init_weights()
    assert_close(model.state_dict(), build(name, **arguments).state_dict(), rtol=0, atol=0)


def test_an_unknown_argument_is_a_type_error_too():
    with pytest.raises(TypeError, match="Did you mean shift") as caught:
        build("caterpillar_nano", shifts=2)
    assert isinstance(caught.value, UserError)


def test_only_a_model_that_can_be_resized_offers_it_and_needs_no_memory_for_it():
    assert not hasattr(build("vip_s7"), "set_input_size")
    model = build("caterpillar_nano", device="meta")
    model.set_input_size(40)
    assert model(torch.empty(2, 3, 40, 40, device="meta")).shape == (2, 5)


def test_a_pruned_model_takes_a_new_head():
    model = build("medmlp_b0")
    model.prune_intermediate_layers([1])
    model.reset_classifier(7, "avg")
    assert (model(images()).shape, model.head_hidden_size) == ((2, 7), 12)


def test_timm_says_how_to_get_weights():
    with pytest.raises(ValueError, match=r"visionmlp\.import_checkpoint"):
        timm.create_model("caterpillar_t", pretrained=True)
