"""SPC with any set of directions, and its depth-wise form."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F
from torch.testing import assert_close

from tests.layers.helpers import assert_same_function, noise, on_channels_last, per_position, randomised
from visionmlp import UserError
from visionmlp.layers import SPC

NAMES = ["up", "down", "right", "left", "up-left", "up-right", "down-left", "down-right", "center"]
direction_sets = st.lists(st.sampled_from(NAMES), min_size=1, unique=True)
paddings = st.sampled_from(["zeros", "replicate", "circular", "reflect"])


def padded(x, shift, padding):
    return F.pad(x, [shift] * 4, "constant" if padding == "zeros" else padding)


def movement(name):
    """(rows, columns) by which the map's content moves, read from the name."""
    return ("down" in name) - ("up" in name), ("right" in name) - ("left" in name)


@given(direction_sets, st.integers(0, 2), paddings)
def test_any_set_of_directions_follows_equations_1_and_2(directions, shift, padding):
    layer = randomised(SPC(10, 3, directions=directions, shift=shift, padding=padding))
    names = sorted(directions, key=NAMES.index)

    def plain(x):
        parts = []
        weights, biases = layer.reduce.weight.chunk(len(names)), layer.reduce.bias.chunk(len(names))
        for name, weight, bias in zip(names, weights, biases, strict=True):
            moved = padded(x, shift, padding).roll([shift * step for step in movement(name)], dims=(2, 3))
            parts.append(per_position(moved[:, :, shift : shift + 3, shift : shift + 5], weight, bias))
        return per_position(torch.cat(parts, dim=1), layer.fuse.weight, layer.fuse.bias)

    assert_same_function(layer, layer, on_channels_last(plain), noise(2, 3, 5, 10))


@given(direction_sets, st.integers(1, 2), paddings, st.booleans())
def test_the_depthwise_form_is_a_depthwise_convolution_with_a_tap_for_each_direction(directions, shift, padding, fuses):
    merge = "depthwise_fuse" if fuses else "depthwise"
    layer = randomised(SPC(3, directions=directions, shift=shift, padding=padding, merge=merge))

    def plain(x):
        kernel = torch.zeros(3, 1, 3, 3, dtype=x.dtype)
        for index, name in enumerate(sorted(directions, key=NAMES.index)):
            rows, columns = movement(name)
            kernel[:, :, 1 - rows, 1 - columns] = layer.weight[:, :, index]
        y = F.conv2d(padded(x, shift, padding), kernel, dilation=shift, groups=3)
        return per_position(y, layer.fuse.weight, layer.fuse.bias) if fuses else y

    assert_same_function(layer, layer, on_channels_last(plain), noise(2, 3, 5, 3))


def test_the_names_of_one_of_the_papers_sets_give_that_layer():
    named, x = SPC(10, directions={"centre", "left", "right", "down", "up"}), noise(1, 4, 4, 10)
    assert_close(randomised(named)(x), randomised(SPC(10, directions=5))(x))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"directions": ["north"]}, "'north' is not a direction"),
        ({"directions": "up,up"}, "up twice"),
        ({"directions": []}, "is empty"),
        ({"directions": None}, "4, 5, 8, 9"),
        ({"merge": "depthwise", "out_channels": 4}, "ends in fuse"),
    ],
)
def test_mistakes_are_explained(arguments, words):
    with pytest.raises(UserError, match=words):
        SPC(8, **arguments)
