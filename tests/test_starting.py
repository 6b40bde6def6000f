"""The command imports no more than it needs, and ends with all its output."""

import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

STORED = Path(__file__).parent / "stored"
PROGRAM = """
import gc, sys
sys.path[:] = {path}
from visionmlp.cli import main
assert main() == 0 and gc.isenabled()
imported = sys.modules.keys() & {unwanted}
assert not imported, imported
{afterwards}
"""
# What was put off still works: torchvision asks the compiler about a device.
USING_THE_COMPILER = "assert sys.modules['torchvision.ops.roi_align'].is_compile_supported('cpu')"


@pytest.mark.parametrize(
    ("model", "unwanted", "afterwards"),
    [
        ("model-folder-v1/medmlp", {"torch._dynamo", "torch._dynamo.utils", "timm.optim"}, USING_THE_COMPILER),
        ("onnx-v2/ensemble.onnx", {"torch", "onnx", "scipy", "joblib"}, "import onnx; onnx.load(sys.argv[2])"),
    ],
    ids=["folder", "export"],
)
def test_predict_imports_only_what_it_needs(tmp_path, cli, model, unwanted, afterwards):
    if model.endswith(".onnx"):
        pytest.importorskip("onnxruntime")
    Image.linear_gradient("L").save(tmp_path / "image.png")
    words = ["predict", STORED / model, tmp_path / "image.png"]
    program = PROGRAM.format(path=sys.path, unwanted=unwanted, afterwards=afterwards)
    # -E, since PYTHONUNBUFFERED would hide output that is not flushed.
    done = subprocess.run([sys.executable, "-B", "-E", "-c", program, *words], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    found, expected = ([line.split(",")[:2] for line in out.splitlines()] for out in (done.stdout, cli(*words).out))
    assert found == expected and len(found) == 2
