"""Trains one network, from its first weights or from its checkpoint."""

from collections.abc import Callable
from typing import Any

from visionmlp.artifacts.checkpoint import read_checkpoint
from visionmlp.artifacts.run_folder import RunFolder
from visionmlp.artifacts.weights import find_misfit
from visionmlp.core.errors import UserError, counted
from visionmlp.core.naming import option
from visionmlp.core.processes import Processes
from visionmlp.core.terminal import clock, log
from visionmlp.training.batches.plan import batch_count
from visionmlp.training.loop import Loop
from visionmlp.training.memory import fitting_micro_batch
from visionmlp.training.outputs import Outputs
from visionmlp.training.record import Record
from visionmlp.training.request import Callback
from visionmlp.training.setup import Setup
from visionmlp.training.state import TrainState


def fit(
    outputs: Outputs,
    processes: Processes,
    saved: dict[str, Any] | None,
    begin: Callable[[], None],
    callback: Callback | None,
) -> Record:
    """`begin` writes the run's first files. It is called once nothing is left that could refuse the run."""
    setup = outputs.setup
    state = TrainState(setup.model, setup.recipe, processes)
    if saved:
        refuse_other_module(outputs.folder, saved["learner"]["weights"]["plain"], setup)
    micro_batch_size = _micro_batch_size(setup, state)
    processes.on_first(begin)
    _announce(setup, processes, micro_batch_size)
    loop = Loop(setup, state, outputs, Record.from_dict(saved["record"]) if saved else Record())
    if saved:
        state.restore(saved.pop("learner"))
        loop.publish()
        log.info(f"Resuming at step {loop.record.step}.")
    loop.run(micro_batch_size, callback)
    return loop.record


def last_checkpoint(folder: RunFolder) -> dict[str, Any] | None:
    if folder.checkpoint.exists():
        return read_checkpoint(folder.checkpoint)
    if folder.model.exists():  # Starting over would replace it with the first epoch's.
        model = folder.path if folder.info.exists() else folder.model
        advice = f"Restore it from a backup, or start a new run with {option('init', model)}."
        raise UserError(f"{folder.checkpoint} is gone. {advice}")
    return None


def refuse_other_module(folder: RunFolder, weights: dict[str, Any], setup: Setup) -> None:
    if problem := find_misfit(weights, setup.model):
        raise UserError(f"The weights in {folder.path} cannot serve this {setup.recipe.model}: {problem}.")


def _micro_batch_size(setup: Setup, state: TrainState) -> int:
    recipe, preprocessing, processes = setup.recipe, setup.data.preprocessing, state.processes
    images = len(setup.data.train)
    smallest_batch = images // batch_count(images, recipe.batch_size)
    if smallest_batch < 2 * processes.count:
        raise UserError(
            f"Each process needs 2 images a step, and {processes.count} would share {smallest_batch}. "
            f"Raise {option('batch_size')}, add images, or start fewer processes."
        )
    shape = (preprocessing.channels, *recipe.largest_size(preprocessing.size))
    return recipe.micro_batch_size or min(processes.gather(fitting_micro_batch(state, shape)))


def _announce(setup: Setup, processes: Processes, micro_batch_size: int) -> None:
    data, recipe = setup.data, setup.recipe
    height, width = data.preprocessing.size
    place = f"{processes.count} {processes.device.type} processes" if processes.count > 1 else processes.device
    length = clock(recipe.time) if recipe.time else counted(recipe.epochs or 0, "epoch")
    steps = batch_count(len(data.train), recipe.batch_size)
    batches = counted(steps, "batch")
    if micro_batch_size * processes.count < len(data.train) / steps:
        batches += f", {micro_batch_size} at a time"
    log.info(
        f"Training {recipe.model} ({setup.card.parameters:,} parameters) at {height}×{width} px on {place} "
        f"for {length}: {len(data.train):,} images in {batches}."
    )
