"""What `robust` and `probe` are made of."""

import numpy as np
import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st

import visionmlp
from tests.training.helpers import write_npz
from visionmlp.artifacts.recipe_file import load_recipe, override
from visionmlp.images import Preprocessing
from visionmlp.training.augment import Draws, relight
from visionmlp.training.schedule import epochs_of

TRIM = Preprocessing((8, 8), 3, (0.0,) * 3, (1.0,) * 3, resize="trim")
MARGINS = st.tuples(st.integers(0, 20), st.integers(0, 20))


@given(MARGINS, MARGINS, st.sampled_from([0, 9, 248, 255]))
def test_a_blank_frame_changes_nothing(down, across, level):
    picture = np.random.default_rng(0).integers(40, 200, (24, 30, 3), dtype=np.uint8)
    framed = np.pad(picture, (down, across, (0, 0)), constant_values=level)
    assert np.array_equal(TRIM.pixels(framed), TRIM.pixels(picture))


@pytest.mark.parametrize("side", [0, 4])
def test_a_blank_picture_and_a_small_thing_on_black_stay_whole(side):
    picture = np.zeros((40, 40, 3), np.uint8)
    picture[10 : 10 + side, 10 : 10 + side] = 200
    assert np.array_equal(TRIM.pixels(picture), Preprocessing((8, 8), 3, (0.0,) * 3, (1.0,) * 3).pixels(picture))


def test_an_image_is_lit_alike_wherever_its_batch_is_cut():
    images = torch.randn(6, 3, 8, 8, generator=torch.Generator().manual_seed(0))
    whole = relight(images, 1.0, Draws(0, 5, range(6)))
    torch.testing.assert_close(relight(images[2:], 1.0, Draws(0, 5, range(2, 6))), whole[2:])
    assert 0.1 < (whole - images).std() < 1


def test_a_small_set_gets_more_epochs_unless_they_are_given():
    robust = override(load_recipe("fast"), {"min_steps": 600, "batch_size": 32})
    assert [epochs_of(robust, images) for images in (20, 160, 500, 5000)] == [200, 120, 40, 7]
    assert epochs_of(override(robust, {"epochs": 3}), 160) == 3


def test_pooled_tokens_are_those_of_the_middle_and_last_block_and_survive_saving(tmp_path):
    data = write_npz(tmp_path / "data.npz", channels=3)
    vit = {"model": "vit_tiny_patch16_224", "model_args": {"depth": 4, "embed_dim": 12}, "img_size": 32}
    start = visionmlp.train(data, tmp_path / "start", epochs=1, optimizer="sgd", lr=1e-3, **vit)
    run = visionmlp.train(data, tmp_path / "probe", recipe="probe", init=start, img_size=32)
    plain, pooled, images = visionmlp.load(start).model, visionmlp.load(run).model, torch.randn(2, 3, 32, 32)
    outputs = []
    for block in (plain.blocks[1], plain.blocks[3]):
        block.register_forward_hook(lambda _, __, output: outputs.append(plain.norm(output)))
    plain(images)
    tokens = torch.cat(outputs, dim=2)
    expected = pooled.head(torch.cat([tokens[:, 0], tokens[:, 1:].mean(dim=1), tokens[:, 1:].amax(dim=1)], dim=1))
    torch.testing.assert_close(pooled(images), expected)
    by_timm = timm.create_model(f"local-dir:{run.run / 'model'}", pretrained=True).eval()
    torch.testing.assert_close(by_timm(images), expected)

    picture = np.load(data)["test_images"][0]
    (answer,), export = visionmlp.predict(run, picture), visionmlp.export(run, tmp_path / "probe.onnx")
    assert visionmlp.predict(export, picture)[0].probabilities == pytest.approx(answer.probabilities, abs=1e-4)
    assert visionmlp.explain(run, picture, tmp_path / "maps")[0].prediction == answer.prediction
    again = visionmlp.train(data, tmp_path / "again", recipe="probe", init=run, img_size=48)
    assert visionmlp.load(again).model.head.in_features == 72
