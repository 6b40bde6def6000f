import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from visionmlp.config.recipe import Recipe
from visionmlp.training.augment import (
    Draws,
    augment_each,
    blur_or_sharpen,
    coarsen,
    draw_boxes,
    draw_noise,
    erase,
    flip,
    mix,
    translate,
    warp,
)

STEPS = st.integers(0, 10_000)


def noise(count, channels=3):
    return torch.rand(count, channels, 10, 14, generator=torch.Generator().manual_seed(0))


def add_noise(images, strongest, draws):
    return images + torch.from_numpy(draw_noise(images.shape[1:], strongest, draws))


def erase_boxes(images, chance, draws):
    boxes, filling = draw_boxes(images.shape[1:], chance, draws)
    return erase(images, boxes.tolist(), torch.from_numpy(filling))


@pytest.mark.parametrize("augment", [flip, translate, erase_boxes, add_noise, blur_or_sharpen])
@given(step=STEPS, start=st.integers(0, 15))
def test_an_image_is_changed_the_same_way_in_any_piece_of_its_batch(augment, step, start):
    whole = augment(noise(40), 0.5, Draws(0, step, range(40)))
    micro_batch = augment(noise(40)[start:20], 0.5, Draws(0, step, range(start, 20)))
    assert torch.equal(whole[start:20], micro_batch)
    assert not torch.equal(whole, noise(40))


def test_blurring_goes_towards_two_means_and_sharpening_away_from_them():
    images, draws = noise(8), Draws(0, 0, range(8))
    means = torch.nn.AvgPool2d(3, stride=1)
    amounts = torch.from_numpy(draws.uniform("detail", 1, 1, 1, low=-1, high=1))
    expected = images[..., 2:-2, 2:-2].lerp(means(means(images)), amounts)
    torch.testing.assert_close(blur_or_sharpen(images, 1, draws)[..., 2:-2, 2:-2], expected)


def test_some_images_lose_their_detail_unless_they_are_tiny_already():
    images, draws = torch.randn(40, 1, 96, 72, generator=torch.Generator().manual_seed(0)), Draws(0, 0, range(40))
    coarse = coarsen(images, 0.5, draws)
    same = (coarse == images).flatten(1).all(1)
    assert 10 < same.sum() < 30
    assert coarse[~same].std() < 0.4
    assert torch.equal(coarsen(images, 0, draws), images)
    torch.testing.assert_close(coarsen(noise(40), 1, draws), noise(40))


def test_each_image_has_its_own_flip():
    images = noise(400)
    flipped = flip(images, 0.25, Draws(0, 0, range(400)))
    mirrored, same = ((flipped == version).flatten(1).all(1) for version in (images.flip(-1), images))
    assert (mirrored ^ same).all()
    assert 70 < mirrored.sum() < 130


def test_each_image_has_its_own_level_of_noise():
    deviations = add_noise(torch.zeros(200, 3, 32, 32), 0.5, Draws(0, 0, range(200))).flatten(1).std(1)
    assert deviations.quantile(torch.tensor([0, 0.5, 1])).tolist() == pytest.approx([0, 0.25, 0.5], abs=0.04)


def test_translation_reaches_as_far_as_asked_along_each_side():
    images = torch.zeros(300, 1, 11, 21)
    images[:, :, 5, 10] = 1
    _, _, rows, columns = translate(images, 0.2, Draws(0, 0, range(300))).nonzero().T
    assert set(rows.tolist()) == set(range(3, 8))
    assert set(columns.tolist()) == set(range(6, 15))


def test_a_warp_reaches_as_far_as_asked_in_an_image_that_is_not_square():
    rows, columns = torch.meshgrid(torch.arange(-10.0, 11), torch.arange(-20.0, 21), indexing="ij")
    positions = torch.stack([columns, rows]).expand(300, -1, -1, -1)
    warped = warp(positions, 30, 0.25, Draws(0, 0, range(300)))
    across, down = (torch.complex(*warped[:, :, row, column].T) for row, column in [(10, 21), (11, 20)])
    torch.testing.assert_close(down, across * 1j, atol=1e-4, rtol=0)  # no shear
    assert across.angle().rad2deg().aminmax() == pytest.approx((-30, 30), abs=1)
    assert across.abs().aminmax() == pytest.approx((0.8, 1.25), abs=0.01)
    assert torch.equal(warped[100:], warp(positions[100:], 30, 0.25, Draws(0, 0, range(100, 300))))


@given(STEPS, st.integers(1, 9), st.sampled_from([(0.8, 0), (0, 1.0), (0.8, 1.0)]))
def test_a_mixed_target_says_how_much_of_each_image_is_there(step, count, alphas):
    targets = torch.eye(count)
    images = targets[:, :, None, None].expand(-1, -1, 10, 14)
    mixed, mixed_targets = mix(images, targets, *alphas, Draws(0, step, range(count)))
    torch.testing.assert_close(mixed.mean((2, 3)), mixed_targets)
    torch.testing.assert_close(mixed_targets.sum(0), torch.ones(count))


@pytest.mark.parametrize("channels", [1, 3])
def test_crops_and_rand_augment_differ_by_position_alone(channels):
    picture = np.random.default_rng(0).integers(0, 256, (30, 40, channels), np.uint8)
    recipe = Recipe(crop_scale=0.08, rand_augment="rand-m9-mstd0.5-inc1")
    whole, micro_batch = (
        augment_each([picture] * len(positions), recipe, Draws(0, 5, positions), (12, 16), [0.5] * channels)
        for positions in (range(100), range(60, 70))
    )
    assert whole.shape == (100, 12, 16, channels)
    assert len(np.unique(whole, axis=0)) > 95
    assert np.array_equal(whole[60:70], micro_batch)
