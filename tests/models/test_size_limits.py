"""Without the limits, each of these would hang or fill the memory."""

import pytest

from tests.artifacts.helpers import tiny_folder
from visionmlp import UserError, create_model
from visionmlp.artifacts.model_folder import read_model_folder, write_model_folder
from visionmlp.core.files import read_json, write_json


@pytest.mark.parametrize(
    ("name", "arguments", "words"),
    [
        ("caterpillar_nano", {"depths": [1000000, 1000000]}, "2,000,000 blocks, and the limit is 1,000"),
        ("caterpillar_nano", {"widths": [4] * 100, "depths": 900}, "90,000 blocks"),
        ("caterpillar_nano", {"widths": [100000, 100000]}, "limit is 2,000,000,000 parameters"),
        ("caterpillar_nano", {"shift": 50000}, "off the map"),
        ("medmlp_nano", {"mlp_ratio": 1e12}, "the limit is 1,000,000"),
        ("test_vit", {"depth": "1000000000"}, "limit is 1,000"),
        ("test_vit", {"embed_dim": 32768}, "limit is 2,000,000,000 parameters"),
        ("resnet18", {"layers": [2, 2, 2, 10**9]}, "limit is 1,000"),
        ("efficientnet_b0", {"depth_multiplier": 1e9}, "limit is 1,000"),
    ],
)
def test_arguments_for_a_huge_model_are_refused(name, arguments, words):
    with pytest.raises(UserError, match=words):
        create_model(name, **arguments)


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        ("caterpillar_nano", {"depths": [1000000, 1000000]}, "the limit is 1,000"),
        ("caterpillar_nano", {"depths": [500, 500]}, "far larger than its weights"),
        ("test_vit", {"embed_dim": 4096, "depth": 8}, "far larger than its weights"),
        ("test_vit", {"img_size": 4000, "patch_size": 1}, "far larger than its weights"),
        ("test_vit", "vit_gigantic_patch14_224", "far larger than its weights"),
    ],
)
def test_a_folder_cannot_ask_for_much_more_than_its_weights(tmp_path, name, change, words):
    write_model_folder(tmp_path, *tiny_folder(name))
    config = read_json(tmp_path / "config.json")
    if isinstance(change, str):
        config |= {"architecture": change, "model_args": {}}
    else:
        config["model_args"] |= change
    write_json(tmp_path / "config.json", config)
    with pytest.raises(UserError, match=rf"config\.json.*{words}"):
        read_model_folder(tmp_path)
