import pytest


@pytest.fixture
def always_recomputing(monkeypatch):
    monkeypatch.setattr("visionmlp.speed.accelerating.FEWEST_VALUES_TO_RECOMPUTE", 0)
