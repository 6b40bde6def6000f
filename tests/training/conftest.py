import pytest

from tests.training.helpers import write_npz
from visionmlp.training.state import Learner


@pytest.fixture
def data(tmp_path):
    return write_npz(tmp_path / "data.npz")


@pytest.fixture
def after_step(monkeypatch):
    """`after_step(3, action)` calls `action(learner)` once, when a run in this process has made its step 3."""
    actions = {}
    update = Learner.update

    def update_then_act(learner, step, learning_rate):
        update(learner, step, learning_rate)
        actions.pop(step + 1, lambda _: None)(learner)

    monkeypatch.setattr(Learner, "update", update_then_act)
    return actions.__setitem__
