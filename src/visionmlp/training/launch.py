"""`visionmlp.train`: starts or resumes a run, and scores its best model once on the test part."""

import os
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch._dynamo.exc import TorchDynamoException

from visionmlp.artifacts.checkpoint import read_checkpoint
from visionmlp.artifacts.model_folder import read_model_folder
from visionmlp.artifacts.recipe_file import DEFAULT_RECIPE, load_recipe
from visionmlp.artifacts.run_folder import RunFolder
from visionmlp.config.recipe import MachineSettings
from visionmlp.core.errors import UserError
from visionmlp.core.processes import Processes, start_processes
from visionmlp.core.terminal import clock, log
from visionmlp.inference import compute_logits
from visionmlp.training.batches.loader import largest_size
from visionmlp.training.batches.plan import batch_count
from visionmlp.training.history import check_tensorboard
from visionmlp.training.loop import Loop
from visionmlp.training.memory import fitting_micro_batch
from visionmlp.training.outputs import Outputs
from visionmlp.training.record import Record, Scores, TrainResult
from visionmlp.training.request import Request, new_request, resumed_request
from visionmlp.training.scoring import score
from visionmlp.training.setup import Setup, set_up_again, set_up_new
from visionmlp.training.state import Learner, check_optimizer, seed_torch

_CHANGES_SHOWN = 10
# Only CUDA has an error class for it.
_OUT_OF_MEMORY = ("out of memory", "can't allocate memory", "not enough memory")


def train(
    data: str | os.PathLike[str] | None = None,
    out: str | os.PathLike[str] | None = None,
    *,
    recipe: str | Path | None = None,
    resume: bool = False,
    **settings: Any,
) -> TrainResult:
    """Train on `data` (by default `digits`) and leave a run in the folder `out`.

    `settings` are the flags of `visionmlp train`, with underscores: `model="medmlp_nano", epochs=5`.
    """
    if out is None:
        raise UserError("Name a new folder for the run with `out`.")
    folder = RunFolder(Path(out).expanduser())
    source = None if data is None else os.fspath(data)
    if settings.get("init"):
        settings["init"] = os.fspath(settings["init"])
    machine = MachineSettings.take({"device": load_recipe(recipe or DEFAULT_RECIPE).device} | settings)
    processes = start_processes(machine.device)
    with ExitStack() as held:
        processes.on_first(lambda: held.enter_context(folder.claim(resume)))
        manifest = processes.on_first(lambda: folder.read_manifest() if folder.manifest.exists() else None)
        if manifest:
            request = resumed_request(manifest, folder.manifest, source, recipe, settings)
        elif resume and source is None:
            raise UserError(f"{folder.path} holds no run to resume. To start one there, give --data too.")
        else:
            request = new_request(source, recipe, settings)
        if processes.count == 1:  # Several have had to meet on their devices before the first could read the run.
            processes = start_processes(request.recipe.device)
        # The caller's own random numbers go on as if we had drawn none.
        held.enter_context(torch.random.fork_rng([processes.device] if processes.device.type == "cuda" else []))
        with _explaining_machine_faults(processes.device):
            return _run(folder, request, manifest, processes)


@contextmanager
def _explaining_machine_faults(device: torch.device) -> Iterator[None]:
    try:
        yield
    except BrokenExecutor as error:
        raise UserError(
            "A worker that loads images died, perhaps for lack of memory. Add --resume with fewer --workers, or 0."
        ) from error
    except RuntimeError as error:
        if any(words in str(error) for words in _OUT_OF_MEMORY):
            advice = "Add --resume with a lower --micro-batch-size, or with --grad-checkpointing."
            raise UserError(f"{device} ran out of memory. {advice}") from error
        if isinstance(error, TorchDynamoException):
            cause = " ".join(str(error).partition("\n\n")[0].split())
            raise UserError(f"--compile failed ({cause}). Add --resume with --no-compile.") from error
        raise


def _run(folder: RunFolder, request: Request, manifest: dict[str, Any] | None, processes: Processes) -> TrainResult:
    check_optimizer(request.recipe.optimizer)
    if request.recipe.tensorboard:
        check_tensorboard()
    finished = manifest.get("result") if manifest else None
    saved = None if finished else processes.on_first(lambda: _last_state(folder))
    seed_torch(request.recipe.seed, processes.device)
    setup = processes.on_each(
        lambda: set_up_again(request, manifest, bool(saved or finished)) if manifest else set_up_new(request)
    )
    processes.check_same_data([part.labels for part in (setup.data.train, setup.data.val, setup.data.test) if part])
    if manifest:
        processes.on_first(lambda: _refuse_changed_data(folder, setup))
    if finished:
        log.info(f"{folder.path} is finished already.")
        return TrainResult(folder.path, **finished)

    learner, outputs = Learner(setup.model, setup.recipe, processes), Outputs(folder, setup)
    micro_batch_size = _micro_batch_size(setup, learner)
    processes.on_first(lambda: outputs.begin(request))
    _announce(setup, processes, micro_batch_size)
    loop = Loop(setup, learner, outputs, Record.from_dict(saved["record"]) if saved else Record())
    if saved:
        learner.restore(saved.pop("learner"))
        loop.publish()
        log.info(f"Resuming at step {loop.record.step}.")
    loop.run(micro_batch_size)

    best = loop.record.best
    assert best is not None
    test = _score_test_part(folder, setup, processes)
    result = TrainResult(folder.path, best.epoch, best.weights, best.scores, test, round(loop.record.seconds, 1))
    stored = {name: value for name, value in asdict(result).items() if name != "run"}
    processes.on_first(lambda: folder.write_manifest(folder.read_manifest() | {"result": stored}))
    return result


def _last_state(folder: RunFolder) -> dict[str, Any] | None:
    if folder.checkpoint.exists():
        return read_checkpoint(folder.checkpoint)
    if folder.model.exists():  # Starting over would replace it with the first epoch's.
        raise UserError(
            f"{folder.checkpoint} is gone. Restore it from a backup, or start a new run with --init {folder.path}."
        )
    return None


def _refuse_changed_data(folder: RunFolder, setup: Setup) -> None:
    if changes := setup.data.changes_since(folder.path):
        more = [f"and {len(changes) - _CHANGES_SHOWN} more"] if len(changes) > _CHANGES_SHOWN else []
        listed = "".join(f"\n  {change}" for change in [*changes[:_CHANGES_SHOWN], *more])
        raise UserError(
            f"Cannot resume {folder.path}, since the data has changed. Restore it, or start a new run:{listed}"
        )


def _micro_batch_size(setup: Setup, learner: Learner) -> int:
    recipe, preprocessing, processes = setup.recipe, setup.data.preprocessing, learner.processes
    images = len(setup.data.train)
    smallest_batch = images // batch_count(images, recipe.batch_size)
    if smallest_batch < 2 * processes.count:
        raise UserError(
            f"Each process needs 2 images a step, and {processes.count} would share {smallest_batch}. "
            "Raise --batch-size, add images, or start fewer processes."
        )
    shape = (preprocessing.channels, *largest_size(recipe, preprocessing))
    return recipe.micro_batch_size or min(processes.gather(fitting_micro_batch(learner, shape)))


def _announce(setup: Setup, processes: Processes, micro_batch_size: int) -> None:
    data, recipe = setup.data, setup.recipe
    parameters = sum(parameter.numel() for parameter in setup.model.parameters())
    height, width = data.preprocessing.size
    place = f"{processes.count} {processes.device.type} processes" if processes.count > 1 else processes.device
    length = clock(recipe.time) if recipe.time else f"{recipe.epochs} epoch{'s' * (recipe.epochs != 1)}"
    steps = batch_count(len(data.train), recipe.batch_size)
    passes = f", {micro_batch_size} at a time" if micro_batch_size * processes.count < len(data.train) / steps else ""
    log.info(
        f"Training {recipe.model} ({parameters:,} parameters) at {height}×{width} px on {place} for {length}: "
        f"{len(data.train):,} images in {steps:,} batch{'es' * (steps != 1)}{passes}."
    )


def _score_test_part(folder: RunFolder, setup: Setup, processes: Processes) -> Scores | None:
    data, recipe = setup.data, setup.recipe
    if data.test is None:
        return None
    setup.model.load_state_dict(processes.on_first(lambda: read_model_folder(folder.model).model.state_dict()))
    logits = compute_logits(setup.model, data.test, data.preprocessing, processes, flips=recipe.test_flips)
    return score(data.test.labels, logits, recipe.select_by)
