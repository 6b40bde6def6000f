import itertools
import os
import subprocess
import sys
import time

import numpy as np
import torch

from visionmlp.artifacts.weights import read_checkpoint
from visionmlp.core.distributed import Distributed
from visionmlp.data import prepare_training
from visionmlp.training.loader import Loader
from visionmlp.training.objective import Supervised
from visionmlp.training.request import new_request
from visionmlp.training.setup import build, resolve
from visionmlp.training.state import TrainState, set_what_learns

TINY = {"model": "caterpillar_nano", "model_args": {"widths": [8, 8], "depths": [1, 1]}, "device": "cpu"}
TINY_MEDMLP = {**TINY, "model": "medmlp_nano", "model_args": {"widths": [8, 8], "depths": [1, 1], "segments": [2, 2]}}
EVERY_DRAW = {
    "crop_scale": 0.5,
    "rand_augment": "rand-m9-mstd0.5-inc1",
    "flip": 0.5,
    "translate": 0.1,
    "erasing": 0.25,
    "mixup": 0.8,
    "cutmix": 1.0,
    "repeats": 2,
    "balance": True,
    "ema_decay": 0.99,
}
# All that a step can do on the device.
ON_DEVICE = {"flip": 0.5, "translate": 0.1, "rotate": 9, "zoom": 0.1, "erasing": 0.25, "mixup": 0.8, "cutmix": 1.0}
ON_DEVICE |= {"colour": 1, "detail": 1}
ON_DEVICE |= {"noise": 0.1, "drop_path": 0.1, "clip_grad": 1, "ema_decay": 0.9, "batch_size": 8, "workers": 0}


def write_npz(path, train=40, val=11, test=9, side=8, channels=1, classes=2, seed=0):
    """Noise that is brighter the higher its class."""
    random = np.random.default_rng(seed)
    arrays = {}
    for split, count in {"train": train, "val": val, "test": test}.items():
        if count:
            labels = np.arange(count) % classes
            images = (
                random.integers(0, 128, (count, side, side, channels)) + labels[:, None, None, None] * 120 // classes
            )
            arrays[f"{split}_images"] = (
                images.astype(np.uint8).squeeze(-1) if channels == 1 else images.astype(np.uint8)
            )
            arrays[f"{split}_labels"] = labels[:, None]
    np.savez(path, **arrays)
    return path


def stepper(data, device, settings):
    """A function that takes the next step of a new run, and returns its loss on the device."""
    torch.manual_seed(0)
    request = new_request(str(data), "fast", settings)
    start = resolve(request, [])
    setup = build(request, start, prepare_training(request.source, request.splitting, start.input, request.recipe))
    recipe, distributed = setup.recipe, Distributed(torch.device(device))
    set_what_learns(setup.model, recipe)
    objective = Supervised(setup.model, setup.card, setup.data.task, recipe)
    state = TrainState(objective, recipe, distributed)
    at_once, steps = recipe.micro_batch_size or recipe.batch_size, itertools.count()
    stream = Loader(setup.data.train, recipe, objective.loss).batches(0, at_once, distributed)

    def step():
        number = next(steps)
        return state.step(stream, number, 1e-3 / (1 + number))

    step.state = state
    return step


def as_flags(settings):
    words = []
    for name, value in settings.items():
        words.append("--" + name.replace("_", "-"))
        if isinstance(value, dict):
            words += [f"{key}={','.join(map(str, items))}" for key, items in value.items()]
        elif value is not True:
            words.append(str(value))
    return words


def start(*words, threads=1):
    """Python in a process group of its own."""
    return subprocess.Popen(
        [sys.executable, *map(str, words)],
        env=os.environ
        | {"OMP_NUM_THREADS": str(threads), "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )


def finish(process, status=0):
    try:
        output = process.communicate(timeout=240)[0]
    finally:
        process.terminate()
    assert process.returncode == status, output
    return output


def wait_for(path, process):
    deadline = time.monotonic() + 240
    while not path.exists():
        assert process.poll() is None, process.communicate()[0]
        assert time.monotonic() < deadline, f"{path} never appeared"
        time.sleep(0.005)


def state_of(run):
    return read_checkpoint(run / "checkpoint.safetensors")


def assert_same_run(run, other):
    """Bit for bit: the last weights, their average, the optimiser, the history and the model that was kept."""
    first, second = state_of(run), state_of(other)
    for part in ("weights", "optimizer"):
        torch.testing.assert_close(first["learner"][part], second["learner"][part], rtol=0, atol=0)
    assert first["learner"]["scaler"] == second["learner"]["scaler"]
    for state in (first, second):
        for timed in (state["record"], *state["record"]["history"]):
            del timed["seconds"]
    assert first["record"] == second["record"]
    for name in ("model.safetensors", "config.json"):
        assert (run / "model" / name).read_bytes() == (other / "model" / name).read_bytes()
