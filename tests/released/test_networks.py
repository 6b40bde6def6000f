"""Baselines and comparison models, whose real weights are too large to store: these get theirs from a seed."""

import numpy as np
import pytest

from tests.released.observing import network_logits, released

NETWORKS = released("networks")


@pytest.mark.parametrize("name", NETWORKS)
def test_a_new_network_and_a_released_folder_give_the_released_logits(name, tmp_path):
    expected = np.array(NETWORKS[name]["logits"])
    created, opened = network_logits(name, NETWORKS[name]["config"], tmp_path)
    tolerance = 2e-4 * np.abs(expected).max()
    np.testing.assert_allclose(created, expected, rtol=0, atol=tolerance)
    np.testing.assert_allclose(opened, expected, rtol=0, atol=tolerance)
