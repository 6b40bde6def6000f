"""Whether two pictures are one: lay one over the other, and correlate their fine detail."""

from typing import NamedTuple

import numpy as np
from PIL import Image as Pillow

from visionmlp.data.copies.candidates import Candidate
from visionmlp.data.copies.detail import blurred, even_detail
from visionmlp.data.copies.thumbnails import SIDE, SMALLEST_SIDE, Thumbnail

# Copies mostly correlate above 0.9, and different eyes or lesions below 0.5.
_LEAST_CORRELATION = 0.7
_LEAST_OVERLAP = 0.7  # of each side of each picture
_MOST_STEPS = 4
_SETTLED = 0.1  # pixels
_FEWEST_WAVES = 32
_MOST_SYMMETRY = 0.85
_FEWEST_TEXTURED_PIXELS = 400
_LEAST_TEXTURE = 0.025


class _Fit(NamedTuple):
    """second = scale × first + shift, down and across, where a picture spans -1/2 to 1/2."""

    scale: np.ndarray
    shift: np.ndarray


class _Overlay(NamedTuple):
    fit: _Fit
    levels: list[np.ndarray]  # of the part that both pictures show
    details: list[np.ndarray]


def are_copies(first: Thumbnail, second: Thumbnail, candidate: Candidate) -> bool:
    down, across = candidate.mirror
    upright = first.levels, second.levels[::down, ::across]
    pictures = [Pillow.fromarray(levels.astype(np.float32)) for levels in upright]
    # Rough detail finds the fit from further away. Fine detail, as far as both have it, tells one eye from another.
    rough = _overlay(pictures, _first_guess(candidate), SMALLEST_SIDE, sigma=1.0)
    if rough is None:
        return False
    fine = _overlay(pictures, rough.fit, min(*first.levels.shape, *second.levels.shape), sigma=0.8)
    if fine is None:
        return False
    return _is_distinctive(*fine.details) and _have_same_raw_values(first, second, fine.levels)


def _first_guess(candidate: Candidate) -> _Fit:
    """A line through the matching keypoints, without those that moved otherwise than the rest."""
    places, moves = candidate.first_places, candidate.second_places - candidate.first_places
    tolerance = SIDE / 12
    differences = np.abs(moves[:, None] - moves).max(axis=2).clip(max=tolerance)
    agree = differences[differences.sum(axis=1).argmin()] < tolerance
    places, moves = places[agree], moves[agree]
    spread = places - places.mean(axis=0)
    # Keypoints that lie close together say little of the scale, which the constant then keeps near 1.
    stretch = (spread * moves).sum(axis=0) / ((spread**2).sum(axis=0) + SIDE)
    return _Fit(1 + stretch, (moves.mean(axis=0) - stretch * places.mean(axis=0)) / SIDE)


def _overlay(pictures: list[Pillow.Image], fit: _Fit, side: int, sigma: float) -> _Overlay | None:
    """The pictures at their best fit, or None if they do not agree there."""
    scale, shift = fit
    for step in range(_MOST_STEPS + 1):
        low, high = np.maximum(-0.5, (-0.5 - shift) / scale), np.minimum(0.5, (0.5 - shift) / scale)
        if min(*(high - low), *(scale * (high - low))) < _LEAST_OVERLAP:
            return None
        levels = [
            _part(pictures[0], low, high, side),
            _part(pictures[1], scale * low + shift, scale * high + shift, side),
        ]
        # The blur's error at the rim is alike in both, and must not count as agreement.
        one, other = (even_detail(part, sigma)[1:-1, 1:-1] for part in levels)
        stretch, move = _correction(one, other)
        if step == _MOST_STEPS or (np.abs(move) + np.abs(stretch) * side / 2).max() < _SETTLED:
            break
        shift = shift + scale * (move * (high - low) / side - stretch * (low + high) / 2)
        scale = scale * (1 + stretch)
    if np.vdot(one, other) <= _LEAST_CORRELATION * np.linalg.norm(one) * np.linalg.norm(other):
        return None
    return _Overlay(_Fit(scale, shift), levels, [one, other])


def _part(picture: Pillow.Image, low: np.ndarray, high: np.ndarray, side: int) -> np.ndarray:
    top, left, bottom, right = (np.concatenate([low, high]) + 0.5).clip(0, 1).tolist()
    box = left * picture.width, top * picture.height, right * picture.width, bottom * picture.height
    return np.asarray(picture.resize((side, side), Pillow.Resampling.BICUBIC, box))


def _correction(one: np.ndarray, other: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A step of Lucas and Kanade's alignment: how far to stretch and move `other`, down and across."""
    down, across = _slopes((one + other) / 2)
    places = np.arange(len(down), dtype=np.float32) - (len(down) - 1) / 2
    effects = np.stack([down * places[:, None], across * places, down, across]).reshape(4, -1).astype(np.float64)
    step = np.linalg.solve(effects @ effects.T + 1e-3 * np.eye(4), effects @ (one - other)[1:-1, 1:-1].ravel())
    return step[:2], step[2:]


def _is_distinctive(one: np.ndarray, other: np.ndarray) -> bool:
    """Whether the shared detail could hardly agree by chance, as any two discs or any two gratings do."""
    power = np.abs(np.fft.fft2(one + other)) ** 2
    if power.sum() ** 2 < _FEWEST_WAVES * (power**2).sum():  # Stripes, checks and smooth shading are a few waves.
        return False
    # A drawn ring or cross fits its own mirror image about as well, somewhere.
    fits_of_mirrored = np.fft.ifft2(np.fft.fft2(one) * np.fft.fft2(other[:, ::-1]).conj()).real
    if fits_of_mirrored.max() > _MOST_SYMMETRY * np.vdot(one, other):
        return False
    # An outline varies in one direction, and texture in both: the smaller eigenvalue of the structure tensor tells.
    # Its products are of one picture's slopes with the other's, so that noise cancels out.
    (down, across), (other_down, other_across) = _slopes(one), _slopes(other)
    products = down * other_down, across * other_across, (down * other_across + across * other_down) / 2
    yy, xx, xy = (blurred(product, 1.3) for product in products)
    texture = (yy + xx) / 2 - np.hypot((yy - xx) / 2, xy)
    return bool((texture > _LEAST_TEXTURE).sum() >= min(_FEWEST_TEXTURED_PIXELS, 0.4 * texture.size))


def _have_same_raw_values(first: Thumbnail, second: Thumbnail, parts: list[np.ndarray]) -> bool:
    """Deep values are measurements: thermal frames that lie 5,000 counts apart are two, though they look alike."""
    if not (first.gain and second.gain):
        return True
    one = first.offset + first.gain * parts[0].astype(np.float64)
    other = second.offset + second.gain * parts[1].astype(np.float64)
    spread = max(one.std(), other.std())
    return bool(abs(one.mean() - other.mean()) < 0.1 * spread and abs(one.std() - other.std()) < 0.25 * spread)


def _slopes(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return (values[2:, 1:-1] - values[:-2, 1:-1]) / 2, (values[1:-1, 2:] - values[1:-1, :-2]) / 2
