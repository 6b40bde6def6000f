"""The tutorial and its notebook, with one epoch."""

import json
import re
import signal
import subprocess
import sys

import pytest

import visionmlp
from tests.manual.helpers import ROOT, blocks, commands, cut_down
from tests.serving.helpers import Server, running
from visionmlp.example import write_example

PAGE = "docs/tutorial.md"
PICTURE = "cells/south/001-1.png"
WRITTEN = ["scores/first/report.html", "scores/calibrated/report.html", "maps/explanations.csv", "cells.onnx"]
# Jupyter runs a cell inside an event loop, and interrupts it with SIGINT.
AS_IN_JUPYTER = """
import asyncio, signal, sys
sys.path.append({root!r})
from tests.manual.helpers import cut_down
cut_down(setattr)
from visionmlp.example import _SHEETS
fewer = {{"north": 40, "south": 15, "south-local": 15}}
_SHEETS.update({{name: (site, fewer[name]) for name, (site, _) in _SHEETS.items()}})
signal.signal(signal.SIGINT, signal.default_int_handler)

async def run_cells():
    exec({code!r}, {{}})

asyncio.new_event_loop().run_until_complete(run_cells())
"""


def assert_serves_the_calibrated_model(server):
    answer = server.predict([("cell.png", (server.folder / PICTURE).read_bytes())]).json()
    (expected,) = visionmlp.predict(server.folder / "runs/cells-south", server.folder / PICTURE)
    assert answer["predictions"][0]["probabilities"] == pytest.approx(expected.probabilities, abs=1e-4)
    assert all((server.folder / name).exists() for name in WRITTEN)


def shorten(sheet):
    """The first and last rows stay, since they hold the pair of copies that the tutorial quotes."""
    lines = sheet.read_bytes().splitlines(keepends=True)
    sheet.write_bytes(b"".join(lines[: len(lines) // 6] + lines[-10:]))


def test_the_tutorial_runs_and_prints_what_it_quotes(tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    cut_down(monkeypatch.setattr)
    drawing = re.search("^python (.*)", "".join(blocks(PAGE, "sh")), re.MULTILINE)[1]
    subprocess.run([sys.executable, *drawing.split()], check=True)
    shorten(tmp_path / "cells/north.csv")
    shorten(tmp_path / "cells/south.csv")
    printed = (tmp_path / "cells/north.csv").read_text("utf-8-sig")
    *steps, (last, model) = (words for words in commands(PAGE) if "pneumoniamnist" not in words)
    for words in steps:
        outcome = cli(*words)
        assert outcome.status == 0, f"{words}: {outcome.err}"
        printed += outcome.out
    assert set("".join(blocks(PAGE, "text")).splitlines()) - {"..."} <= set(printed.splitlines())
    assert last == "serve"
    with running(model, tmp_path) as server:
        assert_serves_the_calibrated_model(server)


def test_the_notebook_runs_and_its_server_stops_when_interrupted(tmp_path):
    cells = json.loads((ROOT / "docs/tutorial.ipynb").read_bytes())["cells"]
    code = "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    script = AS_IN_JUPYTER.format(root=str(ROOT), code=code.replace("serve(exported)", "serve(exported, port=0)"))
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
        try:
            address = next(line for line in process.stdout if line.startswith("Serving at")).split()[2]
            assert_serves_the_calibrated_model(Server(address, process.pid, tmp_path))
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 0
        finally:
            process.kill()


def test_the_example_overwrites_nothing(tmp_path):
    (tmp_path / "mine.txt").write_text("mine")
    for taken in (tmp_path, tmp_path / "mine.txt"):
        with pytest.raises(visionmlp.UserError, match="already exists"):
            write_example(taken)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
