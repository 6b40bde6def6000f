"""`dynamic_img_size`, `set_input_size`, and the arguments of SPC that differ by stage."""

import copy

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from timm.models import get_model_input_config
from torch.nn import functional as F
from torch.nn.utils import prune
from torch.testing import assert_close

from tests.layers.helpers import noise, randomised
from tests.models.helpers import shrunk
from visionmlp import UserError, create_model
from visionmlp.layers import SPC, SparseMLP
from visionmlp.layers.resampling import resampling
from visionmlp.models import adapt, spec_of, takes_any_size

SIZE = (12, 16)
sizes = st.tuples(st.integers(1, 30), st.integers(1, 30))


def tiny(name="caterpillar_nano", **arguments):
    shape = {"img_size": SIZE, "num_classes": 3, "widths": (6, 8), "depths": 1, "strides": (2, 2)}
    return randomised(create_model(name, **shape | arguments)).eval()


@given(st.integers(1, 20), st.integers(0, 20))
def test_stretching_is_pytorchs_linear_interpolation(length, more):
    lines = noise(1, 2, length)
    assert_close(lines @ resampling(length, length + more).t(), F.interpolate(lines, length + more, mode="linear"))


def test_a_dynamic_model_is_exact_at_its_own_size():
    x, fixed, dynamic = noise(2, 3, *SIZE), tiny(), tiny(dynamic_img_size=True)
    assert torch.equal(dynamic(x), fixed(x))
    assert (takes_any_size(dynamic), takes_any_size(fixed)) == (True, False)


@settings(max_examples=10)
@given(sizes, st.sampled_from(["caterpillar_nano", "caterpillar_nano_v2", "smlpnet_t"]))
def test_resampling_at_each_call_in_place_and_into_a_copy_agree(size, name):
    x, model = noise(2, 3, *size), tiny(name)
    adapted = adapt(model, img_size=size, in_chans=3, num_classes=3, keep_head=True).double().eval()
    model.set_input_size(size)
    assert_close(tiny(name, dynamic_img_size=True)(x), model(x))
    assert_close(adapted(x), model(x), atol=1e-5, rtol=1e-5)
    assert spec_of(model) == spec_of(adapted)
    assert get_model_input_config(model)["input_size"] == (3, *size)


def test_every_weight_learns_at_a_size_that_was_first_seen_in_inference():
    model, x = tiny(dynamic_img_size=True), noise(2, 3, 62, 6)
    with torch.inference_mode():
        model(x)
    model(x).sum().backward()
    assert all(weight.grad.any() for weight in model.parameters())


def test_a_hook_on_a_matrix_takes_effect_at_another_size():
    model, x = tiny(dynamic_img_size=True), noise(2, 3, 20, 9)
    silenced = copy.deepcopy(model)
    for weight in silenced.stages[0].blocks[0].global_mix.mix.along_width.parameters():
        weight.detach().zero_()
    model.stages[0].blocks[0].global_mix.mix.along_width.register_forward_hook(lambda _, __, y: y * 0)
    assert_close(model(x), silenced(x))


def test_a_dynamic_depthwise_model_is_traced():
    model, x = tiny(dynamic_img_size=True, merge="depthwise"), noise(2, 3, 20, 9)
    assert_close(torch.fx.symbolic_trace(model)(x), model(x))


def test_one_compiled_graph_serves_many_sizes():
    layer, graphs = randomised(SparseMLP(2, 4, 5, dynamic_size=True)), []
    torch.compiler.reset()
    compiled = torch.compile(
        layer, fullgraph=True, dynamic=True, backend=lambda graph, _: graphs.append(graph) or graph
    )
    for size in ((9, 7), (3, 8), (11, 3)):
        x = noise(1, *size, 2)
        assert_close(compiled(x), layer(x))
    assert len(graphs) == 1


@pytest.mark.parametrize(("text", "meaning"), [("true", True), ("false", False)])
def test_the_switch_may_be_text_and_is_stored_only_when_on(text, meaning):
    model = tiny(dynamic_img_size=text)
    assert takes_any_size(model) == meaning
    assert ("dynamic_img_size" in spec_of(model).arguments) == meaning


@pytest.mark.parametrize(("before", "after"), [(False, True), (True, False)])
def test_trained_weights_can_gain_or_lose_the_switch(before, after):
    task = {"img_size": SIZE, "in_chans": 3, "num_classes": 3, "keep_head": True}
    assert takes_any_size(adapt(tiny(dynamic_img_size=before), **task, dynamic_img_size=after)) == after


def test_set_input_size_keeps_other_parameters_and_what_is_frozen_and_goes_on_training():
    model = tiny(dynamic_img_size=True).train()
    sparse, head = model.stages[0].blocks[0].global_mix.mix, model.head.fc.weight
    sparse.along_height.requires_grad_(False)
    earlier_loss = model(noise(2, 3, *SIZE)).sum()
    earlier_loss.backward()
    model.set_input_size(img_size=20, patch_size=2)
    model(noise(2, 3, 20, 24)).sum().backward()
    assert model.head.fc.weight is head
    assert (sparse.along_width.weight.grad.shape, sparse.along_height.weight.grad) == ((10, 10), None)


@pytest.mark.parametrize("name", ["medmlp_nano", "resnet18_spc64", "cyclemlp_b1"])
def test_set_input_size_leaves_the_weights_of_a_model_for_any_size(name):
    model, x = create_model(name, img_size=32, **shrunk(name)).eval(), noise(1, 3, 40, 24).float()
    before = model(x)
    model.set_input_size((40, 24))
    assert torch.equal(model(x), before)
    create_model(name, **spec_of(model).arguments).load_state_dict(model.state_dict())
    assert spec_of(model).arguments["img_size"] == [40, 24]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"img_size": 0}, "img_size cannot be"),
        ({"img_size": 4}, "reflect needs"),
        ({"img_size": 400_000}, "Give a smaller size"),
        ({"patch_size": 4}, "the stem's is 2"),
        ({"img_size": (12, 40)}, "wrapped, pruned or quantised"),
    ],
)
def test_a_refused_size_changes_nothing(arguments, words):
    model, x = tiny(padding="reflect"), noise(1, 3, *SIZE)
    prune.l1_unstructured(model.stages[1].blocks[0].global_mix.mix.along_width, "weight", 0.5)
    before = model(x)
    with pytest.raises(UserError, match=words):
        model.set_input_size(**arguments)
    assert torch.equal(model(x), before)


def test_a_family_whose_weights_fit_one_size_says_so():
    with pytest.raises(UserError, match="cannot have dynamic_img_size"):
        create_model("vip_s7", dynamic_img_size=True)
    with pytest.raises(UserError, match="cannot be resampled"):
        create_model("vip_s7", img_size=28, **shrunk("vip_s7")).set_input_size(56)


@pytest.mark.parametrize("name", ["caterpillar_nano", "resnet18_spc64"])
def test_each_stage_has_its_shift(name):
    model = tiny(name, shift="2,1", directions="left, up")
    offsets = [{layer.offsets for layer in stage.modules() if isinstance(layer, SPC)} for stage in model.stages]
    assert offsets == [{((2, 0), (0, 2))}, {((1, 0), (0, 1))}]


def test_equal_networks_have_equal_arguments():
    spelt_out = tiny(shift=(1, 1), directions=("left", "right", "up", "down"), output_stride=32)
    assert spec_of(spelt_out) == spec_of(tiny())
    assert (spec_of(spelt_out).arguments["shift"], spec_of(spelt_out).arguments["directions"]) == (1, 4)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"shift": (1, 2, 3)}, "one value a stage"),
        ({"shift": (1, -1)}, "shift cannot be"),
        ({"shift": (1, 3), "padding": "reflect"}, "a side of 3"),
        ({"directions": "up,sideways"}, "not a direction"),
    ],
)
def test_mistaken_shifts_and_directions_are_explained(arguments, words):
    with pytest.raises(UserError, match=words):
        tiny(**arguments)
