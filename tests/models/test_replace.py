import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F

from tests.layers.helpers import noise, plain_spc, randomised
from visionmlp import UserError, create_model, replace_convolutions
from visionmlp.models import spec_of


def test_resnet18_becomes_the_size_of_the_papers_model():
    with torch.device("meta"):
        original = timm.create_model("resnet18")
        model, replaced, left = replace_convolutions(original)
    stem_bias = 64
    assert sum(weight.numel() for weight in model.parameters()) + stem_bias == 3_073_320
    assert len(replaced) == 16
    assert left["conv1"] == "its kernel is 7×7"
    assert isinstance(original.layer1[0].conv1, nn.Conv2d)


@given(
    st.data(), st.integers(1, 2), st.tuples(st.integers(1, 3), st.integers(1, 3)), st.integers(5, 9), st.integers(5, 9)
)
def test_every_output_keeps_its_shape_and_layout(data, dilation, stride, height, width):
    padding = data.draw(st.tuples(st.integers(0, dilation), st.integers(0, dilation)))
    conv, x = nn.Conv2d(6, 4, 3, stride, padding, dilation, groups=2), torch.ones(2, 6, height, width)
    y = replace_convolutions(conv).model(x)
    assert y.shape == conv(x).shape
    assert y.is_contiguous()


def test_the_replacement_is_the_papers_unit_in_the_convolutions_type_and_mode():
    conv = nn.Conv2d(8, 5, 3, padding="same", dilation=2, padding_mode="circular").double().eval()
    unit, x = replace_convolutions(conv).model, noise(2, 8, 5, 6)
    assert (unit.training, unit(x).dtype) == (False, torch.float64)
    expected = plain_spc(F.gelu(randomised(unit).norm.bn(x)), unit.spc, shift=2, padding="circular")
    torch.testing.assert_close(unit(x), expected)


def test_it_says_what_it_left_and_keeps_a_shared_layer_shared():
    shared = nn.Conv2d(8, 8, 3, padding=1)
    others = (nn.ConvTranspose2d(8, 8, 3), nn.Conv2d(8, 8, 3, padding=2), nn.Conv2d(8, 8, 3, dilation=(1, 2)))
    result = replace_convolutions(nn.Sequential(nn.Conv2d(3, 8, 3), shared, shared, *others))
    assert (result.replaced, list(result.left)) == (["1", "2"], ["0", "3", "4", "5"])
    assert result.model[1] is result.model[2]
    assert "left 0: it has fewer input channels (3)" in str(result)


def test_a_changed_model_is_not_saved_under_its_old_name():
    with pytest.raises(UserError, match="layers were replaced"):
        spec_of(replace_convolutions(create_model("test_resnet")).model)
