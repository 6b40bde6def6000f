import gc
import os
import shutil
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import settings

from visionmlp.cli import main

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")

# Some tests import ONNX Runtime themselves, and it would otherwise report its use.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

# No test downloads, nor finds a backbone in this machine's cache. So `auto` never chooses `finetune` by itself.
os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(Path(__file__).with_name("no-hub-cache"))}

if "PYTEST_XDIST_WORKER" in os.environ:
    # Workers that each took every core would spend their time waiting for one another.
    os.environ.setdefault("OMP_NUM_THREADS", "1")


def pytest_collection_finish():
    # The libraries that are now imported hold millions of objects, which each garbage collection would walk again.
    gc.freeze()
    gc.set_threshold(20_000)


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys):
    """Runs the command in this process: `cli("train", "--out", folder)`."""

    def run(*words):
        capsys.readouterr()
        status = main([str(word) for word in words])
        return Outcome(status, *capsys.readouterr())

    return run


@pytest.fixture
def shared():
    """Real files that are too large, or not ours, to commit."""
    folder = Path(__file__).parents[2] / "shared"
    if not (folder / "spec").is_dir():
        pytest.skip("needs real files that are not ours to commit")
    return folder


@pytest.fixture(scope="session", autouse=True)
def _audit_cache_of_wider_fixtures(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VISIONMLP_AUDIT_CACHE", str(tmp_path_factory.mktemp("audits")))
        patch.delenv("VISIONMLP_AUDIT_CACHE_GB", raising=False)
        yield


@pytest.fixture(autouse=True)
def audit_cache(tmp_path_factory, monkeypatch):
    """Each test starts with an empty one, and none writes to the home folder."""
    folder = tmp_path_factory.mktemp("audits")
    monkeypatch.setenv("VISIONMLP_AUDIT_CACHE", str(folder))
    return folder


@pytest.fixture(scope="session", autouse=True)
def _plot_history():
    """Drawing history.png takes most of a tiny run's time. A test that wants it asks for `history_plots`."""
    from visionmlp.training import outputs  # It imports torch, which must first be told its number of threads.

    plot = outputs.plot_history
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(outputs, "plot_history", lambda *_, **__: None)
        yield plot


@pytest.fixture
def history_plots(monkeypatch, _plot_history):
    monkeypatch.setattr("visionmlp.training.outputs.plot_history", _plot_history)


_BROWSER_FLAGS = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
_BROWSER_FLAGS += ["--disable-component-update", "--disable-sync"]


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if program is None:
        pytest.skip("needs chromium on PATH")
    api = pytest.importorskip("playwright.sync_api", reason="needs playwright, from the `test` extra")
    with api.sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=program, args=_BROWSER_FLAGS, timeout=180_000)
        yield launched
        launched.close()
