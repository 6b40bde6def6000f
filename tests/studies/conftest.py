import pytest

from tests.training.helpers import write_npz
from visionmlp.studies import running


@pytest.fixture
def data(tmp_path):
    return write_npz(tmp_path / "data.npz")


@pytest.fixture
def no_plots(monkeypatch):
    """Drawing takes most of a tiny study's time."""
    monkeypatch.setattr(running, "write_plot", lambda *_: None)
