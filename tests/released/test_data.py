"""Runs store fingerprints and are compared by their splits, and models have learnt from these very pixels."""

import pytest

from tests.released.observing import SPLITS, decode_every_kind, draw_split, released

DECODING = released("decoding")


@pytest.fixture(scope="module")
def decoded(tmp_path_factory):
    pytest.importorskip("pydicom")
    return decode_every_kind(tmp_path_factory.mktemp("kinds"))


@pytest.mark.parametrize("name", SPLITS)
def test_the_same_command_and_seed_give_the_released_split(name, tmp_path):
    assert draw_split(name, tmp_path) == released("splits")[name]


def test_every_kind_of_file_keeps_its_fingerprint(decoded):
    assert decoded["fingerprints"] == DECODING["fingerprints"]


def test_every_kind_of_file_and_array_keeps_its_pixels(decoded):
    assert decoded["pixels"] == DECODING["pixels"]
