import subprocess
import sys

import pytest
import torch

import visionmlp
from tests.inference.helpers import CLASSES, make_sheet
from tests.training.helpers import TINY, as_flags, write_npz
from visionmlp.cli import COMMANDS


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--data missing", "missing"),
        ("--data empty", "empty"),
        ("--data one-class.npz", "class"),
        ("--model caterpilar_nano", "caterpillar_nano"),
        ("--epoch 3", "Did you mean --epochs"),
        ("--epochs 0", "--epochs cannot be '0'"),
        ("--epochs 2 --time 1m", "not both"),
        ("--time 10", "with its unit"),
        ("--lr nan", "--lr"),
        ("--recipe fsat", "Did you mean fast"),
        ("--recipe transfer", "--init"),
        ("--optimizer adamm", "Did you mean"),
        ("--optimizer adafactorbv", "not supported"),
        pytest.param(f"--out {'x' * 300}", "too long", id="a path that cannot be looked at"),
        ("--rand-augment strong", "rand-m9"),
        ("--device gpu", "cuda"),
        ("--device cuda:99", "no device"),
        ("--model-args shfit=2", "shift"),
        ("--model-args num_classes=3", "come from the data"),
        ("--train-sizes 8,12", "medmlp_nano"),
        ("--init empty", "empty"),
        ("--positive-class cat", "cat"),
    ],
)
def test_a_mistake_gives_one_message_and_leaves_no_run(tmp_path, monkeypatch, data, cli, flags, words):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir()
    write_npz(tmp_path / "one-class.npz", classes=1)
    usual = [f"{flag}={value}" for flag, value in (("--data", data), ("--out", "run")) if flag not in flags]
    outcome = cli("train", *usual, *flags.split())
    assert (outcome.status, outcome.out, outcome.err.count("error: ")) == (2, "", 1)
    assert words in outcome.err.split("error: ")[1]
    assert not (tmp_path / "run").exists()


def test_a_misspelt_keyword_is_refused(tmp_path):
    with pytest.raises(visionmlp.UserError, match="Did you mean label_column"):
        visionmlp.train(out=tmp_path / "run", lable_column="x")


def test_nothing_is_overwritten(tmp_path, data, cli):
    def files():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    visionmlp.train(data, tmp_path / "run", **TINY, epochs=1)
    before = files()
    for out, flags, words in [
        (tmp_path / "run", [], "--resume"),
        (tmp_path, [], "not empty"),
        (tmp_path, ["--resume"], "not empty"),
        (data, [], "is a file"),
    ]:
        outcome = cli("train", "--data", data, "--out", out, *flags)
        assert outcome.status == 2
        assert words in outcome.err
    assert files() == before


def test_two_runs_cannot_write_one_folder(tmp_path, data, cli, after_step):
    words = ["train", "--data", data, "--out", tmp_path / "run", *as_flags(TINY), "--epochs", 2, "--resume"]
    second = []
    after_step(1, lambda _: second.append(cli(*words)))
    assert cli(*words).status == 0
    assert second[0].status == 2
    assert "Another run is writing" in second[0].err


@pytest.mark.parametrize(
    ("error", "words"),
    [
        (torch.OutOfMemoryError("CUDA out of memory."), "`micro_batch_size`"),
        (RuntimeError("MPS backend out of memory (MPS allocated: 9 GB)"), "`micro_batch_size`"),
        (RuntimeError("DefaultCPUAllocator: can't allocate memory"), "`micro_batch_size`"),
        (RuntimeError("DataLoader worker (pid 7) is killed by signal: Killed."), "`workers`"),
    ],
)
def test_lack_of_memory_gives_advice(tmp_path, data, after_step, error, words):
    def fail(_):
        raise error

    after_step(1, fail)
    with pytest.raises(visionmlp.UserError, match=words):
        visionmlp.train(data, tmp_path / "run", **TINY)


def test_help_does_not_import_torch():
    script = f"""
import contextlib, sys
from visionmlp.cli import main
for command in [[], *([name] for name in {list(COMMANDS)})]:
    with contextlib.suppress(SystemExit):
        main([*command, "--help"])
assert "torch" not in sys.modules
"""
    shown = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert shown.count("usage: ") == len(COMMANDS) + 1


def test_a_sensitivity_needs_a_positive_validation_image(tmp_path):
    labels = [*CLASSES * 4, "normal", "normal"]
    sheet = make_sheet(tmp_path / "own", labels, split=["train"] * 8 + ["val"] * 2)
    with pytest.raises(visionmlp.UserError, match=r"no validation image is positive.*folds"):
        visionmlp.train(sheet, tmp_path / "run", sensitivity=0.9, **TINY)
    assert not (tmp_path / "run").exists()
