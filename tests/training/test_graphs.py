"""A step on fixed buffers, with a stand-in for a CUDA graph. tests/training/test_cuda.py has the real one."""

from functools import partial

import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

import visionmlp
from tests.training.helpers import ON_DEVICE, TINY, TINY_MEDMLP, assert_same_run, state_of, stepper
from visionmlp.speed import compat
from visionmlp.training.graphs import Recorder

# 40 images give a batch of 14 and two of 13.
SHORT = {"recipe": "fast", "epochs": 5, "batch_size": 16, "lr": 1e-3, "clip_grad": 1, "ema_decay": 0.9}


class Tape(TorchDispatchMode):
    """Like a graph, it keeps operations with their tensors and their numbers, and none of the Python between them.

    Unlike one, it does the work as it records it. That stands for the first replay.
    """

    def __init__(self, work):
        super().__init__()
        self.operations, self.replays = [], 0
        with self:
            work()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        assert operation is not torch.ops.aten._local_scalar_dense.default, "the host reads a value"
        result = operation(*args, **(kwargs or {}))
        if operation.namespace == "aten":
            # Autograd copies a gradient that has another owner, and so would the recording. Its memory will do.
            self.operations.append((operation, *tree_map(alias, (args, kwargs or {}, result))))
        return result

    def __call__(self):
        self.replays += 1
        for operation, args, kwargs, result in self.operations if self.replays > 1 else ():
            if not operation.is_view:
                for kept, new in zip(tree_leaves(result), tree_leaves(operation(*args, **kwargs)), strict=True):
                    if torch.is_tensor(kept):
                        kept.copy_(new)


def alias(value):
    return value.detach() if torch.is_tensor(value) else value


@pytest.fixture
def tapes(monkeypatch):
    """Those that runs with `compile` record. Nothing is compiled, and the C core, which no tape sees, is off."""
    made = []

    def capture(_recorder, work):
        made.append(Tape(work))
        return made[-1]

    monkeypatch.setenv("VISIONMLP_CORE", "0")
    monkeypatch.setattr(torch, "compile", lambda function, **_: function)
    monkeypatch.setattr(Recorder, "capture", capture)
    return made


@pytest.mark.parametrize("optimizer", ["nmuon", "adamw"])
def test_a_replayed_run_is_the_ordinary_one(tmp_path, data, tapes, monkeypatch, optimizer):
    # The rate is rounded to float32. bfloat16 would enlarge that, and so would Adam for a bias before BatchNorm.
    monkeypatch.setattr(compat, "has_fast_bf16", lambda _: False)
    settings = TINY_MEDMLP | SHORT | {"optimizer": optimizer}
    runs = [visionmlp.train(data, tmp_path / str(flag), **settings, compile=flag).run for flag in (True, False)]
    assert [tape.replays for tape in tapes] == [8, 3]
    found, expected = map(state_of, runs)
    assert_close(found["learner"]["weights"], expected["learner"]["weights"], atol=1e-4, rtol=0)
    assert found["learner"]["optimizer_groups"] == expected["learner"]["optimizer_groups"]
    assert_close(
        *([row["train_loss"] for row in one["record"]["history"]] for one in (found, expected)), atol=1e-4, rtol=0
    )


def test_a_run_with_stochastic_depth_resumes_in_the_middle_of_its_replays(tmp_path, data, tapes):
    def stop(metrics):
        if metrics["epoch"] == 3:
            raise KeyboardInterrupt

    settings = TINY | SHORT | {"drop_path": 0.5, "compile": True}
    whole = visionmlp.train(data, tmp_path / "whole", **settings)
    with pytest.raises(KeyboardInterrupt):
        visionmlp.train(data, tmp_path / "stopped", **settings, callback=stop)
    assert_same_run(visionmlp.train(out=tmp_path / "stopped", resume=True).run, whole.run)
    assert [tape.replays for tape in tapes] == [8, 3, 4, 1, 2]


@pytest.mark.parametrize(
    "change",
    [{"optimizer": "lamb"}, {"micro_batch_size": 4}, {"grad_checkpointing": True}, {"precision": "fp16"}],
    ids=str,
)
def test_a_step_that_cannot_be_captured_runs_as_without_compile(data, tapes, change):
    settings = TINY_MEDMLP | {"batch_size": 8} | change
    steps = [stepper(data, "cpu", settings | {"compile": flag}) for flag in (True, False)]
    assert_close(*([step() for _ in range(3)] for step in steps))
    assert not tapes


def test_a_run_goes_on_without_a_graph_if_its_capture_fails(data, tapes, monkeypatch):
    failures = []

    def capture(_recorder, _work):
        failures.append(RuntimeError("operation not permitted when stream is capturing"))
        raise failures[-1]

    monkeypatch.setattr(Recorder, "capture", capture)
    settings = TINY_MEDMLP | {"batch_size": 8, "optimizer": "adamw"}
    steps = [stepper(data, "cpu", settings | {"compile": flag}) for flag in (True, False)]
    assert_close(*([step() for _ in range(5)] for step in steps), atol=1e-4, rtol=0)
    assert len(failures) == 1


def test_weights_that_begin_to_learn_get_a_new_graph_and_their_own_rate(data, tapes):
    weights = []
    for flag in (True, False):
        step = stepper(data, "cpu", TINY_MEDMLP | {"batch_size": 8, "optimizer": "adamw", "compile": flag})
        for number in range(9):
            step.state.model.stem.requires_grad_(number >= 4)
            step.state.optimizer.param_groups[0]["lr_scale"] = number / 10
            step()
        weights.append(step.state.model.state_dict())
    assert [tape.replays for tape in tapes] == [2, 3]
    assert_close(*weights)


def test_a_step_that_waits_for_the_device_is_not_captured(data, tapes, monkeypatch):
    monkeypatch.setattr(Recorder, "waits_in", lambda _, work: work() or True)
    steps = [stepper(data, "cpu", TINY_MEDMLP | {"batch_size": 8, "compile": flag}) for flag in (True, False)]
    assert_close(*([step() for _ in range(4)] for step in steps))
    assert not tapes


def test_your_own_code_runs_at_every_step(tmp_path, data, tapes):
    class Counting(torch.nn.Linear):
        steps = 0

        def forward(self, images):
            self.steps += self.training
            return super().forward(images.mean(dim=(2, 3)))

    module = Counting(1, 2)
    visionmlp.train(data, tmp_path / "run", model=module, **SHORT, device="cpu", compile=True)
    assert module.steps == 15


def test_equal_blocks_share_their_compiled_code_at_any_rate_of_stochastic_depth(data, monkeypatch):
    graphs = []

    def noting(graph, _inputs):
        graphs.append(graph)
        return graph.forward

    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=noting))
    three_blocks = {"model_args": {"widths": [8], "depths": [3]}, "compile": True}
    assert stepper(data, "cpu", TINY | ON_DEVICE | three_blocks)().isfinite()
    assert len(graphs) == 1
    assert sum(node.target is torch.rand for node in graphs[0].graph.nodes) == 2
