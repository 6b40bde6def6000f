"""What names or shows an image stays in the run folder, for its owner alone, and an output folder stays the user's."""

import os
import shutil
import signal
import stat
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import visionmlp
from tests.artifacts.helpers import published_state
from tests.data.helpers import cloud, save
from tests.data.sources.packing import parquet_shard
from tests.inference.helpers import CLASSES, make_model, make_sheet
from tests.studies.helpers import write_plan
from visionmlp import UserError
from visionmlp.data import scanning

pytestmark = pytest.mark.skipif(os.name == "nt", reason="needs modes")

QUICK = {"epochs": 1, "img_size": 8}
HEADER = b"visionmlp audit cache 1\n"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """The settings of a new user."""
    monkeypatch.delenv("VISIONMLP_AUDIT_CACHE")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    before = os.umask(0o022)
    yield tmp_path / "home"
    os.umask(before)


@pytest.fixture
def sheet(tmp_path):
    return make_sheet(tmp_path / "clinic", CLASSES * 30)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def modes_of_what_names_images(folder):
    files = [path for path in folder.rglob("*") if path.is_file()]
    return {mode(path) for path in files if b".png" in path.read_bytes() or path.suffix == ".thumbnails"}


def stop(*_):
    raise KeyboardInterrupt


def test_the_audit_lies_in_the_run_until_it_is_finished_and_nowhere_else(sheet, tmp_path, home, monkeypatch):
    run, cache = tmp_path / "run", tmp_path / "run/.audit-cache"
    visionmlp.check(sheet)
    with pytest.raises(KeyboardInterrupt):
        visionmlp.train(sheet, run, callback=stop, **QUICK | {"epochs": 2})
    assert (mode(cache), modes_of_what_names_images(cache)) == (0o700, {0o600})
    with pytest.raises(UserError, match="already holds a run"):
        visionmlp.train(sheet, run)

    decoded, decode = [], scanning.decode
    monkeypatch.setattr(scanning, "decode", lambda *given: decoded.append(given) or decode(*given))
    visionmlp.train(out=run, resume=True)
    assert len(decoded) == scanning.SAMPLE_SIZE  # which tell the input's size
    visionmlp.evaluate(run, sheet, resamples=0)
    assert not cache.exists()
    assert not list(home.rglob("*audit*"))


def test_a_run_that_is_refused_after_its_audit_leaves_nothing(sheet, tmp_path):
    (tmp_path / "mine").mkdir()
    for name in ("new", "mine"):
        with pytest.raises(UserError, match="'cat' is not a class"):
            visionmlp.train(sheet, tmp_path / name, positive_class="cat", **QUICK)
    assert not (tmp_path / "new").exists()
    assert {path.name for path in (tmp_path / "mine").iterdir()} <= {".lock"}


def test_of_the_earlier_cache_only_our_files_are_removed_and_not_if_it_is_asked_for(sheet, home, monkeypatch, capsys):
    earlier = home / ".cache/visionmlp/audits"
    earlier.mkdir(parents=True)
    ours = {"0" * 32 + ".audit": HEADER, "1" * 32 + ".audit.x.partial": HEADER}
    others = {"2" * 32 + ".audit": b"another program's", "copy.audit": HEADER}
    for name, content in (ours | others).items():
        (earlier / name).write_bytes(content)
    with monkeypatch.context() as patch:
        patch.setenv("VISIONMLP_AUDIT_CACHE", "~/.cache/visionmlp/audits")
        visionmlp.check(sheet)
    assert {path.name for path in earlier.iterdir()} > set(ours | others)
    visionmlp.check(sheet)
    assert {path.name for path in earlier.iterdir()} == set(others)
    assert capsys.readouterr().err.count("an earlier audit cache") == 1


def test_what_names_images_is_for_the_owner_and_the_model_for_all(sheet, tmp_path):
    run = visionmlp.train(sheet, tmp_path / "run", folds=2, **QUICK).run
    joined = visionmlp.ensemble([run, run], tmp_path / "joined").path
    local = visionmlp.calibrate(run, make_sheet(tmp_path / "local", CLASSES * 20, seed=1), tmp_path / "here").path
    for folder in (run, joined, local):
        assert modes_of_what_names_images(folder) == {0o600}
        assert mode(folder / "model/config.json") == 0o644


@pytest.mark.parametrize("command", ["calibrate", "ensemble"])
def test_an_empty_folder_stays_the_one_that_it_was(command, sheet, tmp_path, monkeypatch):
    models, out = [make_model(tmp_path / name) for name in "ab"], tmp_path / "out"
    out.mkdir(0o700)
    (out / "lost+found").mkdir()  # as on a disk of its own
    before = out.stat()
    monkeypatch.chdir(out)
    arguments = (models[0], sheet) if command == "calibrate" else (models,)
    getattr(visionmlp, command)(*arguments, ".")
    assert (out.stat().st_ino, mode(out)) == (before.st_ino, 0o700)
    assert visionmlp.load(Path()).classes == tuple(CLASSES)
    assert not list(out.glob(".*partial"))
    with pytest.raises(UserError, match="exists already"):
        getattr(visionmlp, command)(*arguments, ".")


def test_an_import_keeps_its_empty_folder_and_puts_the_model_alone_in_it(tmp_path, monkeypatch):
    torch.save(published_state((16, 24), (2, 2, 2, 1), width=4), tmp_path / "weights.pth")
    (tmp_path / "out").mkdir(0o700)
    monkeypatch.chdir(tmp_path / "out")
    visionmlp.import_checkpoint(tmp_path / "weights.pth", ".")
    assert {path.name for path in Path().iterdir()} == {"README.md", "config.json", "model.safetensors"}
    assert mode(tmp_path / "out") == 0o700


def test_output_among_the_data_is_not_read_as_data(tmp_path):
    data, model = tmp_path / "data", make_model(tmp_path / "net")
    images = [save(data / CLASSES[number % 2] / f"{number}.png", cloud(number, 16)) for number in range(40)]
    before = visionmlp.check(data).rows()
    visionmlp.explain(model, images[0], data / "maps")
    visionmlp.explain(model, images[0], images[0].parent)
    visionmlp.study(write_plan(tmp_path / "plan.yaml", {"one": {}}, "data"), out=data / "study")
    after = visionmlp.check(data)
    assert (after.rows(), after.warnings) == (before, [])
    assert visionmlp.check(shutil.make_archive(tmp_path / "packed", "zip", data)).rows() == before
    assert len(visionmlp.predict(model, data / "maps")) == 2  # unless it is asked for
    assert (data / "study/plot.png").exists()
    assert not list(data.rglob(".audit-cache"))
    assert modes_of_what_names_images(data / "study/runs") == {0o600}


def test_a_second_explanation_is_refused_while_the_first_writes(sheet, tmp_path, monkeypatch):
    model, out, refusals = make_model(tmp_path / "net"), tmp_path / "maps", []

    def start_another(*_):
        with pytest.raises(UserError, match="Another explanation is writing") as refusal:
            visionmlp.explain(model, sheet.parent / "1.png", out)
        refusals.append(refusal)
        return b""

    monkeypatch.setattr("visionmlp.evaluation.explain.draw_stages", start_another)
    visionmlp.explain(model, sheet.parent / "0.png", out)
    assert len(refusals) == 1
    assert [path.name for path in out.glob("*.png")] == ["1-0.png"]


TERMINATED_CHECK = """
import os, signal, sys
import visionmlp
from visionmlp.core import limits
from visionmlp.data.files.parquet_cells import TemporaryCopy

limits.MAX_HELD_ROW_GROUP_BYTES = 0  # Any file is large.
TemporaryCopy.read = lambda *_: os.kill(os.getpid(), signal.SIGTERM)
visionmlp.check(sys.argv[1])
"""


@pytest.mark.skipif(sys.platform == "win32", reason="it has no SIGTERM")
def test_a_check_that_is_terminated_leaves_no_copy_of_a_parquet_files_images(tmp_path):
    path = parquet_shard(tmp_path / "a.parquet", range(6))
    ended = subprocess.run([sys.executable, "-c", TERMINATED_CHECK, path], env=os.environ | {"TMPDIR": str(tmp_path)})
    assert (ended.returncode, list(tmp_path.iterdir())) == (-signal.SIGTERM, [path])
