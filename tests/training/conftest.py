import pytest

from tests.training.helpers import write_npz
from visionmlp.training.state import TrainState


@pytest.fixture
def data(tmp_path):
    return write_npz(tmp_path / "data.npz")


@pytest.fixture
def after_step(monkeypatch):
    """`after_step(3, action)` calls `action(state)` once, when a run in this process has made its step 3."""
    actions = {}
    update = TrainState.update

    def update_then_act(state, step, learning_rate):
        update(state, step, learning_rate)
        actions.pop(step + 1, lambda _: None)(state)

    monkeypatch.setattr(TrainState, "update", update_then_act)
    return actions.__setitem__
