from pathlib import Path

import pytest

pytest.importorskip("onnxscript")
pytest.importorskip("onnxruntime")

STORED = Path(__file__).parents[1] / "stored"


@pytest.fixture
def stored_export():
    return STORED / "onnx-v1" / "medmlp.onnx"
