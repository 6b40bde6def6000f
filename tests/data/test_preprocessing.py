import json
import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.data.helpers import all_pixels, folders, noise, prepare, save
from visionmlp import UserError
from visionmlp.data import PreprocessingRequest, scanning
from visionmlp.images import Preprocessing

RGB = Preprocessing((32, 32), 3, (0.5, 0.4, 0.3), (0.2, 0.25, 0.5))
sides = st.integers(1, 40)


def test_a_mark_at_the_edge_stays_visible_unless_cropping_is_asked_for():
    wide = np.zeros((100, 300, 3), np.uint8)
    wide[40:60, :15] = 255
    assert RGB.pixels(wide)[16, 0, 0] > 200
    assert replace(RGB, resize="pad").pixels(wide)[16, 0, 0] > 100
    assert replace(RGB, resize="crop").pixels(wide).max() == 0


def test_padding_keeps_the_aspect():
    padded = replace(RGB, resize="pad").pixels(np.full((10, 40), 255, np.uint8))
    assert np.flatnonzero(padded[:, 0, 0]).tolist() == list(range(12, 20))


@pytest.mark.parametrize("shape", [(50, 77, 3), (91, 45, 3), (32, 32, 3)])
def test_the_crop_is_the_one_that_timm_makes(shape):
    from timm.data import create_transform

    theirs = create_transform(32, interpolation="bicubic", crop_pct=0.9, mean=RGB.mean, std=RGB.std)
    ours, pixels = replace(RGB, resize="crop", crop_fraction=0.9), noise(0, shape)
    np.testing.assert_allclose(ours.normalize(ours.pixels(pixels)[None])[0], theirs(Image.fromarray(pixels)), atol=1e-5)


@given(st.tuples(sides, sides, st.sampled_from([1, 3])), sides, sides, st.sampled_from(["squash", "pad", "crop"]))
def test_any_picture_fits_any_size(shape, height, width, resize):
    fitted = replace(RGB, size=(height, width), resize=resize).resized(noise(0, shape))
    assert (fitted.shape, fitted.dtype) == ((height, width, 3), np.uint8)


def test_standardizing_by_image_treats_each_channel_and_survives_a_flat_one():
    batch = noise(0, (2, 8, 8, 3))
    batch[1, ..., 2] = 9
    values = replace(RGB, standardize="image").normalize(batch)
    np.testing.assert_allclose(values.mean(axis=(2, 3)), 0, atol=1e-5)
    np.testing.assert_allclose(values.std(axis=(2, 3)), [[1, 1, 1], [1, 1, 0]], atol=1e-5)


@given(st.lists(st.integers(0, 255), min_size=8, max_size=8, unique=True))
def test_equalising_leaves_no_trace_of_a_tone_curve(levels):
    batch = noise(0, (2, 8, 8, 3)) % 8
    batch[1, ..., 2] = 5
    equalising = replace(RGB, standardize="histogram")
    values = equalising.normalize(batch)
    np.testing.assert_array_equal(values, equalising.normalize(np.array(sorted(levels), np.uint8)[batch]))
    np.testing.assert_allclose(values.mean(axis=(2, 3)), 0, atol=1e-5)
    np.testing.assert_allclose(values.std(axis=(2, 3)), [[1, 1, 1], [1, 1, 0]], atol=0.02)


def test_the_stored_form_holds_every_rule():
    stored = json.loads(json.dumps(replace(RGB, resize="pad").to_dict()))
    assert (stored["resize"], stored["high_depth"]) == ("pad", "min-max")
    assert Preprocessing.from_dict(stored) == replace(RGB, resize="pad")


@pytest.mark.parametrize(
    "damage",
    [{"size": 32}, {"size": [0, 1]}, {"mean": [0.5]}, {"std": [1, 1, 0]}, {"std": "abc"}, {"resize": "x"}, {"new": 1}],
)
def test_a_damaged_stored_form_is_refused(damage):
    with pytest.raises(UserError, match="stored preprocessing"):
        Preprocessing.from_dict(RGB.to_dict() | damage)


@pytest.mark.parametrize(
    ("shapes", "size", "channels"),
    [
        ([(20, 30)], (20, 30), 1),
        ([(300, 200, 3)], (64, 64), 3),
        ([(30, 33), (35, 29, 3), (31, 31)], (32, 32), 3),
        ([(2, 2)], (4, 4), 1),
    ],
)
def test_size_and_channels_come_from_the_data(tmp_path, shapes, size, channels):
    for number in range(12):
        save(tmp_path / "ab"[number % 2] / f"{number}.png", noise(number, shapes[number % len(shapes)]))
    data = prepare(tmp_path, PreprocessingRequest(max_side=64, min_side=4))
    assert all_pixels(data.train).shape[1:] == (*size, channels)


def test_the_training_part_alone_decides(tmp_path):
    folders(tmp_path, {"train/a": 5, "train/b": 5})
    for number in range(30):
        save(tmp_path / f"test/a/{number}.png", np.full((40, 40), number, np.uint8))
    data = prepare(tmp_path)
    pixels = all_pixels(data.train) / 255
    assert data.preprocessing.size == (8, 8)
    np.testing.assert_allclose(data.preprocessing.mean, pixels.mean(axis=(0, 1, 2)), atol=1e-6)
    np.testing.assert_allclose(data.preprocessing.std, pixels.std(axis=(0, 1, 2)), atol=1e-6)
    assert data.train.preprocessing == data.test.preprocessing == data.preprocessing


def test_a_wrong_first_guess_of_the_size_is_mended(tmp_path, monkeypatch):
    monkeypatch.setattr("visionmlp.data.audit.auditing.sample_shapes", lambda *_: [(4, 4, 1)])
    data = prepare(folders(tmp_path, {"a": 3, "b": 3}))
    assert data.train.in_memory
    np.testing.assert_array_equal(data.train.image(0), Image.open(data.train.samples[0].image))


def test_a_base_supplies_what_is_not_asked_for(tmp_path):
    folders(tmp_path, {"a": 3, "b": 3})
    assert prepare(tmp_path, PreprocessingRequest(16, base=RGB)).preprocessing == replace(RGB, refuses_negatives=True)
    grey = prepare(tmp_path, PreprocessingRequest(16, size=(4, 4), channels=1, base=RGB)).preprocessing
    assert (grey.size, grey.mean) == ((4, 4), pytest.approx((0.4,)))


@pytest.mark.parametrize("side", [12, 400])
def test_held_streamed_and_predicted_pixels_are_equal(tmp_path, side):
    for number in range(4):
        save(
            tmp_path / "ab"[number % 2] / f"{number}.jpg",
            noise(number, (4, 5, 3)).repeat(200 * (1 + number), 0)[:800].repeat(200, 1),
        )
    request = PreprocessingRequest(64, size=(side, side))
    held, streamed = (prepare(tmp_path, request, crop_scale=0.25, cache_gb=gb) for gb in (1, 0))
    assert (held.train.in_memory, streamed.train.in_memory) == (True, False)
    assert held.preprocessing == streamed.preprocessing
    predicted = [held.preprocessing.pixels(sample.image) for sample in held.train.samples]
    for part in (held.train, pickle.loads(pickle.dumps(streamed.train))):
        np.testing.assert_array_equal(all_pixels(part), predicted)
        assert part.image(1).shape == (2 * side, 2.5 * side, 3)
        np.testing.assert_array_equal(part.image(1), held.train.image(1))


def test_what_fits_in_memory_is_decoded_once(tmp_path, monkeypatch):
    decoded, decode = [], scanning.decode
    monkeypatch.setattr(scanning, "decode", lambda image, *how: decoded.append(image) or decode(image, *how))
    data = prepare(folders(tmp_path, {"a": 20, "b": 20}))
    for path in tmp_path.rglob("*.png"):
        path.unlink()
    assert (len(set(decoded)), len(decoded)) == (40, 40 + scanning.SAMPLE_SIZE)  # A sample is read first, for the size.
    assert len(all_pixels(data.train)) == 28


def test_streaming_works_a_bounded_way_ahead_and_names_a_file_that_is_gone(tmp_path):
    part = prepare(folders(tmp_path, {"a": 3, "b": 3}), cache_gb=0).train
    requests = iter([[0]] * 1000)
    next(part.batches(requests))
    assert len(list(requests)) > 980
    (tmp_path / part.samples[1].id).unlink()
    with pytest.raises(UserError, match=part.samples[1].id):
        list(part.batches([[0], [1]]))


def test_checking_data_does_not_import_torch(tmp_path):
    code = (
        "import sys; from visionmlp.cli import main; sys.exit(main(['check', '--data', '.']) or 'torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], cwd=folders(tmp_path, {"a": 3, "b": 3})).returncode == 0
