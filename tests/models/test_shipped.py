"""The pretrained weights in the package, through timm and through `train`. The tests run offline."""

import json

import numpy as np
import pytest
import segmentation_models_pytorch as smp
import timm
import torch
from sklearn.datasets import load_sample_images

import visionmlp
import visionmlp.models
from tests.training.helpers import write_npz
from visionmlp.core.shipped import SHIPPED

each_tag = pytest.mark.parametrize("tag", SHIPPED)


def test_timm_lists_them():
    assert timm.list_models("caterpillar*", pretrained=True) == ["caterpillar_lite.distilled"]
    assert timm.list_models("medmlp*", pretrained=True) == ["medmlp_lite.distilled"]


@each_tag
def test_they_are_small_finished_and_credited(tag):
    folder = SHIPPED[tag]
    assert (folder / "model.safetensors").stat().st_size <= 6e6
    training = json.loads((folder / "config.json").read_text("utf-8"))["visionmlp"]["details"]["training"]
    assert training["progress"]["finished"]
    assert training["teacher"] in (folder / "README.md").read_text("utf-8")
    kernels = [layer for layer in timm.create_model(tag).modules() if isinstance(layer, torch.nn.Conv2d)]
    assert all(layer.kernel_size == layer.stride for layer in kernels)


@each_tag
def test_timm_and_embed_give_the_same_features_which_know_a_picture_at_any_size(tag):
    model = timm.create_model(tag, pretrained=True).eval()
    pictures = load_sample_images().images
    features = torch.from_numpy(visionmlp.embed(tag, pictures).embeddings)
    config = timm.data.resolve_model_data_config(model)
    mean, std = (torch.tensor(config[name])[:, None, None] for name in ("mean", "std"))
    images = (torch.tensor(np.stack(pictures)).permute(0, 3, 1, 2) / 255 - mean) / std
    for size, least in ((96, 0.99), (150, 0.6)):
        small = torch.nn.functional.interpolate(images, (size, size), mode="bicubic", antialias=True)
        with torch.no_grad():
            found = model(small)
            built_for_it = timm.create_model(tag, pretrained=True, img_size=size).eval()(small)
        torch.testing.assert_close(built_for_it, found, atol=1e-3, rtol=1e-3)
        cosines = torch.cosine_similarity(found[:, None], features[None], dim=2)
        assert cosines.diagonal().min() > max(least, cosines[0, 1], cosines[1, 0])


@each_tag
def test_a_backbone_and_a_u_net_load_them_for_any_bands(tag):
    last_weight = timm.create_model(tag, pretrained=True).stages[-1].entry.weight
    backbone = timm.create_model(tag, pretrained=True, features_only=True, in_chans=5)
    unet = smp.Unet(f"tu-{tag}", encoder_weights=True, encoder_depth=4, decoder_channels=(8, 8, 8, 8), in_channels=5)
    images = torch.zeros(2, 5, 64, 48)
    assert [one.shape[2:] for one in backbone(images)] == [(16, 12), (8, 6), (4, 3)]
    assert unet(images).shape == (2, 1, 64, 48)
    for model in (backbone, unet):
        assert any(torch.equal(weight, last_weight) for weight in model.parameters())


@pytest.mark.parametrize(
    ("settings", "is_pretrained"),
    [
        ({"recipe": "robust"}, True),
        ({"model": "caterpillar_lite.distilled"}, True),
        ({"model": "caterpillar_lite", "pretrained": True}, True),
        ({"init": "caterpillar_lite.distilled"}, True),
        ({"recipe": "robust", "model": "caterpillar_lite"}, False),
        ({"recipe": "robust", "pretrained": False}, False),
    ],
)
def test_the_weights_come_with_the_tag_and_not_with_the_recipe(tmp_path, settings, is_pretrained):
    data = write_npz(tmp_path / "data.npz", channels=3)
    run = visionmlp.train(data, tmp_path / "run", epochs=1, img_size=32, lr=1e-6, **settings)
    shipped = timm.create_model("caterpillar_lite", pretrained=True).stages[-1].entry.weight
    assert torch.allclose(visionmlp.load(run).model.stages[-1].entry.weight, shipped, atol=1e-3) == is_pretrained
    assert "weights/" not in (tmp_path / "run/model/config.json").read_text("utf-8")


def test_arguments_that_the_weights_cannot_serve_are_refused(tmp_path):
    data = write_npz(tmp_path / "data.npz", channels=3)
    with pytest.raises(visionmlp.UserError, match="cannot serve depths"):
        visionmlp.train(data, tmp_path / "run", recipe="robust", model_args={"depths": (1, 2, 5)})
