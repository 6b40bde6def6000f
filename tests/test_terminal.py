import subprocess
import sys
from pathlib import Path

import pytest

from tests.data.helpers import sheet
from tests.inference.helpers import make_model, make_sheet
from visionmlp.core.terminal import progress


def test_an_escape_in_a_label_is_printed_as_text(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [(f"{row}.png", ("\x1b[2Jill", "well\u202e")[row % 2]) for row in range(10)]
    path = sheet(tmp_path / "a.csv", [("image", "label"), *rows])
    checked = cli("check", "--data", path)
    refused = cli("evaluate", make_model(tmp_path / "model"), "--data", path, "--out", "\x1b[2J")
    assert "\\x1b[2Jill" in checked.out
    assert not set("\x1b\u202e") & set(checked.out + checked.err + refused.out + refused.err)


def test_brackets_in_a_progress_bars_title_are_not_markup(monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    with progress("model on a[/b]", 2) as report:
        report(1)
    assert "a[/b]" in capsys.readouterr().err


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_output_to_a_full_disk_is_one_message(tmp_path):
    pytest.importorskip("onnxruntime")
    export = Path(__file__).parent / "stored/onnx-v1/medmlp.onnx"
    images = make_sheet(tmp_path / "clinic", ["a"]).with_name("0.png")
    with Path("/dev/full").open("w") as full:
        command = [sys.executable, "-m", "visionmlp", "predict", export, images]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True, check=False)
    assert done.returncode == 2
    assert done.stderr.splitlines()[1:] == [
        "error: Cannot write the output, which is incomplete: No space left on device."
    ]
