"""The scripts in examples/ run, and their models learn."""

import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.mark.parametrize(
    ("script", "library"), [("segmentation.py", "segmentation_models_pytorch"), ("detection.py", "torchvision")]
)
def test_an_example_learns_at_every_size(script, library, monkeypatch):
    pytest.importorskip(library)
    monkeypatch.syspath_prepend(EXAMPLES)
    main = runpy.run_path(str(EXAMPLES / script))["main"]
    assert max(main(steps=0).values()) < 0.5
    assert min(main().values()) > 0.75
