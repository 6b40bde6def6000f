"""Starts or resumes a run, and scores its best model once on the test split."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from visionmlp.artifacts.card_file import read_card
from visionmlp.artifacts.locating import CONFIG, WEIGHTS
from visionmlp.artifacts.run_folder import RunFolder, RunInfo, Scores, StoredResult
from visionmlp.artifacts.split_file import read_split
from visionmlp.artifacts.weights import read_tensors
from visionmlp.core.errors import UserError, indented
from visionmlp.core.naming import option
from visionmlp.core.processes import Processes, start_processes
from visionmlp.core.task_names import CLASSIFICATION
from visionmlp.core.terminal import log
from visionmlp.data import ImageSet
from visionmlp.data.splits.record import SplitRecord
from visionmlp.speed.accelerating import lacks_core
from visionmlp.speed.compat import is_compile_error
from visionmlp.tasks import doubt_about_positive_class, task_for
from visionmlp.training.advice import recipe_advice
from visionmlp.training.batches.workers import WORKER_DIED
from visionmlp.training.familiarity import add_familiarity
from visionmlp.training.fitting import fit, last_checkpoint, refuse_other_module
from visionmlp.training.folds import result_of_folds, train_folds
from visionmlp.training.history import check_tensorboard
from visionmlp.training.outputs import Outputs
from visionmlp.training.probe import fit_probe
from visionmlp.training.record import TrainResult
from visionmlp.training.request import Request
from visionmlp.training.scoring import reported_scores, selection_scores
from visionmlp.training.setup import Setup, set_up
from visionmlp.training.state import check_optimizer, seed_torch

_CHANGES_SHOWN = 10
# These are told by their words, since only CUDA has an error class for it.
_OUT_OF_MEMORY = ("out of memory", "can't allocate memory", "not enough memory")
_WORKER_FAULTS = (WORKER_DIED, "shared memory")


def run_training(
    folder: RunFolder,
    resume: bool,
    device: str,
    make_request: Callable[[RunInfo | None], Request],
    sibling: Path | None = None,
) -> TrainResult:
    """`make_request` is given what the folder holds of an earlier start. Several processes meet on `device`.

    `sibling` is another run of the same study on the same data, with whose split this one's must agree.
    """
    processes = start_processes(device)
    with ExitStack() as held:
        processes.on_first(lambda: held.enter_context(folder.claim(resume)))
        info = processes.on_first(lambda: folder.read_info() if folder.info.exists() else None)
        request = processes.on_each(lambda: make_request(info))
        # A resumed run may name its own device. Several processes cannot follow that, since they have met already.
        if processes.count == 1:
            processes = start_processes(request.recipe.device)
        # The caller's own random numbers go on as if we had drawn none.
        held.enter_context(torch.random.fork_rng([processes.device] if processes.device.type == "cuda" else []))
        if request.module is not None:  # Fine-tuning freezes weights, and the module's owner may train it again.
            for weight in request.module.parameters():
                held.callback(weight.requires_grad_, weight.requires_grad)
        with _explaining_machine_faults(processes.device):
            return _run(folder, request, info, processes, sibling)


@contextmanager
def _explaining_machine_faults(device: torch.device) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        resume = f"Add {option('resume', True)} with"
        if any(words in str(error) for words in _WORKER_FAULTS):
            cause = "A worker that loads images died, perhaps for lack of memory or of shared memory."
            raise UserError(f"{cause} {resume} fewer {option('workers')}, or 0.") from error
        if any(words in str(error) for words in _OUT_OF_MEMORY):
            advice = f"{resume} a lower {option('micro_batch_size')}, or with {option('grad_checkpointing', True)}."
            raise UserError(f"{device} ran out of memory. {advice}") from error
        if is_compile_error(error):
            cause = " ".join(str(error).partition("\n\n")[0].split())
            raise UserError(f"{option('compile')} failed ({cause}). {resume} {option('compile', False)}.") from error
        raise


def _run(
    folder: RunFolder, request: Request, info: RunInfo | None, processes: Processes, sibling: Path | None
) -> TrainResult:
    check_optimizer(request.recipe.optimizer)
    if request.recipe.tensorboard:
        check_tensorboard()
    finished = info.result if info else None
    # A probe keeps no checkpoint, and starts again. In folds, each member has its own.
    has_checkpoint = not (finished or request.folds or request.recipe.is_probe)
    saved = processes.on_first(lambda: last_checkpoint(folder)) if has_checkpoint else None
    seed_torch(request.recipe.seed, processes.device)
    stored_split = processes.on_first(lambda: read_split(folder.path) if info else None)
    sibling_split = processes.on_first(lambda: read_split(sibling) if sibling and not info else None)
    begun = info if saved or finished or (request.folds and not request.recipe.is_probe) else None
    setup = processes.on_each(lambda: set_up(request, begun, stored_split, sibling_split, processes))
    data = setup.data
    processes.check_same_data([split.labels for split in (data.train, data.val, data.test) if split])
    if stored_split:
        processes.on_first(lambda: _refuse_changed_data(folder, setup, stored_split))
    if finished:
        log.info(f"{folder.path} is finished already.")
        if request.folds:
            return result_of_folds(folder, processes)
        return replace(_result(folder, setup, processes, finished), module=request.module)

    if saved and data.task.name == CLASSIFICATION and (kept := saved["record"]["best"]):
        # An earlier release may have read the names of the classes otherwise, and a model keeps its positive class.
        task = task_for(data.task.classes, kept["calibration"]["positive_class"], class_order=data.task.class_order)
        setup = replace(setup, data=replace(data, task=task))
    setup.data.task.check_aim(setup.recipe.aim)
    _warn(setup, processes)
    if request.has_default_recipe and (advice := recipe_advice(setup)):
        log.info(advice)
    if request.folds:
        train_folds(folder, request, setup, processes)
        processes.on_first(lambda: _state_rule(folder, setup))
        return result_of_folds(folder, processes)
    outputs = Outputs(folder, setup)
    begin = partial(outputs.begin, request)
    if setup.recipe.is_probe:
        record = fit_probe(outputs, processes, begin, request.callback)
    else:
        record = fit(outputs, processes, saved, begin, request.callback)
        add_familiarity(folder.model, setup, processes)
    best = record.best
    assert best is not None
    processes.on_first(lambda: _state_rule(folder, setup))
    seconds = round(record.seconds, 1)
    stored = StoredResult(epoch=best.epoch, weights=best.weights, validation=best.scores, test=None, seconds=seconds)
    return replace(_result(folder, setup, processes, stored, is_new=True), module=request.module)


def _result(
    folder: RunFolder, setup: Setup, processes: Processes, stored: StoredResult, is_new: bool = False
) -> TrainResult:
    """Give the model the weights that were kept, and report their scores. A run that `is_new` stores them too."""
    data, validation, test = setup.data, stored.validation, stored.test
    weights = processes.on_first(lambda: read_tensors(folder.model / WEIGHTS))
    calibration = processes.on_first(lambda: read_card(folder.model / CONFIG).calibration)
    refuse_other_module(folder, weights, setup)
    setup.model.to(processes.device).eval().load_state_dict(weights)

    def score(images: ImageSet) -> tuple[Scores, Scores]:
        logits = setup.classifier(setup.model).logits_of(images, processes)
        scores = selection_scores(data.task, images.labels, logits, setup.recipe.select_by)
        return scores, reported_scores(data.task, images.labels, logits, scores, calibration)

    # Without a threshold, the stored scores are the ones to report.
    has_threshold = calibration.threshold is not None
    if has_threshold:
        _, validation = score(data.val)
    if data.test and (is_new or has_threshold):
        stored_test, test = score(data.test)
        stored = stored.model_copy(update={"test": stored_test})
    if is_new:
        processes.on_first(lambda: folder.write_info(folder.read_info().model_copy(update={"result": stored})))
    return TrainResult(folder.path, stored.epoch, stored.weights, validation, test, stored.seconds)


def _refuse_changed_data(folder: RunFolder, setup: Setup, stored_split: SplitRecord) -> None:
    if changes := setup.data.record.changes_since(stored_split):
        raise UserError(
            f"Cannot resume {folder.path}, since the data has changed. Restore it, or start a new run:"
            + indented(changes, _CHANGES_SHOWN)
        )


def _state_rule(folder: RunFolder, setup: Setup) -> None:
    data = setup.data
    calibration = read_card(folder.model / CONFIG).calibration
    log.info(f"The model predicts {calibration.rule()}.")
    labels = (data.folds.images if data.folds else data.val).labels
    for doubt in data.task.doubts_about(calibration, labels, setup.recipe.aim):
        log.warning(doubt)


def _warn(setup: Setup, processes: Processes) -> None:
    task = setup.data.task
    if processes.device.type == "cpu" and lacks_core(setup.model):
        log.warning(
            "The compiled core is not installed, so the PyTorch modules run, at about half its speed. "
            "To get it, install a C compiler (gcc or clang), and then visionmlp again."
        )
    if not setup.recipe.positive_class and (doubt := doubt_about_positive_class(task.classes, task.positive_class)):
        log.warning(doubt)
