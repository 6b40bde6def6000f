"""The pairs of pictures that are worth comparing, found by sorting their keypoints and not by trying every pair."""

import hashlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

_SORTS = 24
_NEIGHBOURS = 3
_MOST_WIDE_BITS = 18  # that differ, of 64
_MOST_BITS = 36  # of 128
_FURTHEST = 12  # that a crop moves a keypoint, in pixels of a thumbnail
_FEWEST_MATCHES = 2
_CHUNK = 2**18


class Candidate(NamedTuple):
    first: int
    second: int
    mirror: np.ndarray  # (2,): -1 for an axis along which the second picture is mirrored, else 1
    # (K, 2) each: where the matching keypoints lie from the centre, once the second is mirrored back
    first_places: np.ndarray
    second_places: np.ndarray


def find_candidates(keypoints: np.ndarray, groups: np.ndarray) -> Iterator[Candidate]:
    """Pairs from different `groups`, which has an entry for each picture. The likeliest come first."""
    if not len(keypoints):
        return
    nearest = _nearest(keypoints, groups)
    ones = np.flatnonzero(nearest >= 0).astype(np.int32)
    others = nearest[ones]
    is_repeat = (nearest[others] == ones) & (others < ones)
    ones, others = ones[~is_repeat], others[~is_repeat]
    ones, others = np.minimum(ones, others), np.maximum(ones, others)  # Keypoints are in their pictures' order.

    # Matches vote for a pair of pictures and a way of mirroring.
    ballots = keypoints["picture"][ones].astype(np.int64) * len(groups) + keypoints["picture"][others]
    for axis in range(2):
        ballots = 2 * ballots + (keypoints["mirror"][ones, axis] != keypoints["mirror"][others, axis])
    order = np.argsort(ballots, kind="stable")
    ballots.sort()
    starts = np.flatnonzero(np.r_[True, ballots[1:] != ballots[:-1]])
    votes = np.diff(starts, append=len(ballots))
    starts, votes = starts[votes >= _FEWEST_MATCHES], votes[votes >= _FEWEST_MATCHES]
    for index in np.argsort(-votes, kind="stable"):
        matches = order[starts[index] : starts[index] + votes[index]]
        first, second = keypoints[ones[matches]], keypoints[others[matches]]
        yield Candidate(
            int(first["picture"][0]),
            int(second["picture"][0]),
            first["mirror"][0] * second["mirror"][0],
            first["place"].astype(np.float64) * first["mirror"],
            second["place"].astype(np.float64) * first["mirror"],
        )


def _nearest(keypoints: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """For each keypoint, the most similar one that is found in another group, or -1.

    Codes that differ in few bits are likely to be neighbours in one of many sorts, each with the bits in another
    order (Charikar's search for the nearest neighbour in Hamming space).
    """
    nearest = np.full(len(keypoints), -1, np.int32)
    distances = np.full(len(keypoints), _MOST_BITS + 1, np.uint8)
    for number in range(_SORTS):
        whole_order = _sorted_by_shuffled_bits(keypoints["wide"], number)
        for start in range(0, len(keypoints), _CHUNK):
            order = whole_order[start : start + _CHUNK + _NEIGHBOURS]
            chunk = keypoints.take(order)
            wide, close, group = chunk["wide"].copy(), chunk["close"].copy(), groups[chunk["picture"]]
            down, across = chunk["place"].T.astype(np.float32, order="C")
            for gap in range(1, _NEIGHBOURS + 1):
                wide_bits = np.bitwise_count(wide[:-gap] ^ wide[gap:])
                bits = wide_bits + np.bitwise_count(close[:-gap] ^ close[gap:])
                moved = np.maximum(np.abs(down[:-gap] - down[gap:]), np.abs(across[:-gap] - across[gap:]))
                is_alike = (wide_bits <= _MOST_WIDE_BITS) & (bits <= _MOST_BITS)
                rows = np.flatnonzero(is_alike & (moved <= _FURTHEST) & (group[:-gap] != group[gap:]))
                for ones, others in ((order[rows], order[rows + gap]), (order[rows + gap], order[rows])):
                    is_nearer = bits[rows] < distances[ones]
                    nearest[ones[is_nearer]] = others[is_nearer]
                    distances[ones[is_nearer]] = bits[rows[is_nearer]]
    return nearest


def _sorted_by_shuffled_bits(codes: np.ndarray, seed: int) -> np.ndarray:
    """The order of the codes by half of their bits."""
    # Splits depend on this shuffle, so it must not depend on a library's generator.
    shuffled = sorted(range(64), key=lambda bit: hashlib.sha256(b"%d %d" % (seed, bit)).digest())
    weights = np.zeros(64, np.uint64)
    weights[shuffled[:32]] = np.uint64(1) << np.arange(32, 64, dtype=np.uint64)
    bits_of_bytes = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1)
    # The row's number fills the lower half of its key, since sorting numbers is much faster than finding their order.
    keys = np.arange(len(codes), dtype=np.uint64)
    for start in range(0, len(codes), _CHUNK):
        columns = codes[start : start + _CHUNK].astype("<u8").view(np.uint8).reshape(-1, 8).T
        for column, own_weights in zip(columns, weights.reshape(8, 8), strict=True):
            keys[start : start + _CHUNK] |= (bits_of_bytes @ own_weights).take(column)
    keys.sort()
    return keys.astype(np.uint32)
