"""Real processes under torchrun, with gloo on loopback."""

import json
import socket
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import visionmlp
from tests.training.helpers import (
    EVERY_DRAW,
    TINY,
    TINY_MEDMLP,
    as_flags,
    assert_same_run,
    finish,
    start,
    state_of,
    write_npz,
)

WITH_BATCH_NORM = {**TINY, **EVERY_DRAW, "drop_path": 0.2, "epochs": 3, "batch_size": 15, "micro_batch_size": 4}
WITHOUT = {**TINY_MEDMLP, **EVERY_DRAW, "epochs": 3, "batch_size": 15, "optimizer": "sgd"}


def torchrun(nodes, *words):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    meeting = ["--nnodes", nodes, "--master-addr", "127.0.0.1", "--master-port", port, "--local-addr", "127.0.0.1"]
    return [start("-m", "torch.distributed.run", *meeting, "--node-rank", node, *words) for node in range(nodes)]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Three runs on two processes. In the last a worker is killed, and the same command is given again."""
    folder = tmp_path_factory.mktemp("processes")
    data = str(write_npz(folder / "data.npz", train=41, val=11, test=5))
    plans = {"whole": WITH_BATCH_NORM, "no-batch-norm": WITHOUT, "killed": WITH_BATCH_NORM}
    plan = [{"data": data, "out": str(folder / name), **settings} for name, settings in plans.items()]
    copies = {"no-copy": folder / "missing.npz", "short-copy": write_npz(folder / "short.npz", train=30)}
    plan += [{"data": [data, str(copy)], "out": str(folder / name), **TINY} for name, copy in copies.items()]
    (folder / "plan.json").write_text(json.dumps(plan))
    words = ["--nproc-per-node", 2, Path(__file__).with_name("two_process_worker.py"), folder / "plan.json"]
    assert "SIGKILL" in finish(*torchrun(1, *words), status=1)
    assert "Resuming at step" in finish(*torchrun(1, *words))
    return folder


@pytest.mark.parametrize("name", ["whole", "no-batch-norm", "killed"])
def test_replicas_stay_equal(runs, name):
    torch.testing.assert_close(*(load_file(runs / f"{name}-{rank}.safetensors") for rank in (0, 1)), rtol=0, atol=0)


def test_a_model_without_batch_norm_follows_the_one_process_run(runs, tmp_path):
    alone = visionmlp.train(runs / "data.npz", tmp_path / "alone", **WITHOUT)
    one, two = state_of(alone.run), state_of(runs / "no-batch-norm")
    torch.testing.assert_close(one["learner"]["weights"], two["learner"]["weights"])
    for row, other in zip(one["record"]["history"], two["record"]["history"], strict=True):
        assert row | {"seconds": 0} == pytest.approx(other | {"seconds": 0}, rel=1e-4)
    assert alone.test == pytest.approx(visionmlp.train(out=runs / "no-batch-norm", resume=True).test, rel=1e-4)


def test_a_run_whose_worker_was_killed_resumes_bit_for_bit(runs):
    assert_same_run(runs / "killed", runs / "whole")


@pytest.mark.parametrize(("name", "words"), [("no-copy", "missing.npz"), ("short-copy", "Process 1 finds other")])
def test_a_fault_in_one_nodes_data_is_named_on_all(runs, name, words):
    assert all(words in (runs / f"{name}-{rank}.txt").read_text() for rank in (0, 1))


def test_two_nodes_train_as_two_processes_do(runs, tmp_path):
    flags = ["--data", runs / "data.npz", "--out", tmp_path / "run", *as_flags(WITH_BATCH_NORM)]
    first, second = map(finish, torchrun(2, "--nproc-per-node", 1, "-m", "visionmlp", "train", *flags))
    assert "on 2 cpu processes" in first
    assert "Kept the" in first
    assert "Kept the" not in second
    assert_same_run(tmp_path / "run", runs / "whole")
