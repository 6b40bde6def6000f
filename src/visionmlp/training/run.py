"""A run from top to bottom: read, resolve, scan, split, build, fit, finish."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from torch import nn

from visionmlp.artifacts.card_file import read_card, replace_card
from visionmlp.artifacts.locating import CONFIG, find_model_folder, is_model
from visionmlp.artifacts.migrations import ignore_threshold
from visionmlp.artifacts.recipe_file import write_recipe
from visionmlp.artifacts.run_folder import (
    RunFolder,
    RunInfo,
    StoredFolds,
    StoredModel,
    StoredResult,
    digests_in,
    seen_by,
)
from visionmlp.artifacts.split_file import FOLDS_FILE, read_folds, read_split, write_folds, write_split
from visionmlp.config.recipe import Recipe
from visionmlp.core.distributed import ALONE, Distributed, start_distributed
from visionmlp.core.errors import UserError, counted, indented
from visionmlp.core.files import absolute, mark_outputs
from visionmlp.core.naming import command, option
from visionmlp.core.terminal import log
from visionmlp.data import ImageSet, Seen, Source, prepare_training
from visionmlp.data.audit.auditing import training_shapes
from visionmlp.data.audit.cache import keeping_audits
from visionmlp.data.for_training import Folds
from visionmlp.data.splits.carrying import carried_by, mark_training
from visionmlp.data.splits.record import SplitRecord
from visionmlp.evaluation.evaluate import report_out_of_fold
from visionmlp.images import Preprocessing
from visionmlp.inference import Classifier
from visionmlp.inference.torch_backend import load_folder
from visionmlp.models import ModelSpec
from visionmlp.models.baselines.timm_models import unseen_edges
from visionmlp.models.own_modules import copy_module
from visionmlp.speed.accelerating import accelerate, lacks_core
from visionmlp.speed.compat import is_compile_error
from visionmlp.tasks import METRICS, Calibration, positive_class_warning
from visionmlp.tasks.outcomes import number_patients
from visionmlp.training.finetuning import passes_until, share_not_frozen, with_precision
from visionmlp.training.fitting import check_probe, fit_network, fit_probe, load_kept_weights
from visionmlp.training.folds import fit_networks_in_folds, fit_probes_in_folds
from visionmlp.training.guarding import trimming_erases_label, without_harmful_changes
from visionmlp.training.loop import Callback
from visionmlp.training.objective import Scores, describe, intervals, score
from visionmlp.training.optimizers import check_optimizer
from visionmlp.training.outputs import Checkpoint, Record, check_tensorboard, last_checkpoint
from visionmlp.training.per_patient import add_patient_rule, check_patients, score_patients
from visionmlp.training.request import Request, as_begun
from visionmlp.training.schedule import batch_count
from visionmlp.training.setup import Setup, build, resolve
from visionmlp.training.state import autocast, seed_torch, set_what_learns
from visionmlp.training.student import open_teacher
from visionmlp.training.workers import WORKER_DIED

_CHANGES_SHOWN = 10
_FEWEST_TO_VALIDATE = 5
# These are told by their words, since only CUDA has an error class for it.
_OUT_OF_MEMORY = ("out of memory", "can't allocate memory", "not enough memory")
_WORKER_FAULTS = (WORKER_DIED, "shared memory")
_TIMED_IMAGES = 16
# Validating, saving and the last scores, as a factor on the steps' own time.
_OVERHEAD = 1.3


@dataclass(frozen=True)
class TrainResult:
    """What `train` returns. The scores are those of the model that was kept.

    `test` is over the test images that the model has not seen, and None if there are none.
    """

    run: Path
    epoch: float
    weights: str
    validation: Scores
    test: Scores | None
    seconds: float
    module: Any = field(default=None, compare=False, repr=False)  # the user's own, so that `load` can open the run
    folds: int | None = None  # With them, `validation` is out of fold, and `epoch` the mean over the folds.
    baseline: Scores | None = None  # of the best constant answer, on the images of `test` or else of `validation`
    seen_in_test: int = 0
    whole_test: Scores | None = None  # with the seen images too, if there are any
    test_per_patient: Scores | None = None  # by the model's rule for patients, if it has one
    intervals: dict[str, tuple[float, float]] | None = None  # the 95% intervals of the scores of `test`

    def summary(self) -> str:
        """The scores, as the command prints them."""
        lines = [f"{'out of fold' if self.folds else 'validation'}: {describe(self.validation)}"]
        if not self.validation:
            lines = ["validation: none, so the last weights were kept and no calibration was fitted"]
        if self.test:
            lines.append(f"test: {describe(self.test)}")
        elif self.whole_test:
            lines.append("test: none, since the model has seen the picture or patient of every test image")
        else:
            lines.append("test: this source has no test split")
        if self.intervals:
            ranges = [
                f"{name.replace('_', ' ')} {low:.4f} to {high:.4f}" for name, (low, high) in self.intervals.items()
            ]
            lines.append(f"its 95% interval: {', '.join(ranges)}")
        if self.test_per_patient:
            lines.append(f"test, per patient: {describe(self.test_per_patient)}")
        if self.whole_test:
            seen = counted(self.seen_in_test, "image")
            lines.append(f"whole test split, with {seen} that the model has seen: {describe(self.whole_test)}")
        if self.baseline:
            lines.append(f"always giving one answer: {describe(self.baseline)}")
            for name, trivial in self.baseline.items():
                ours = (self.test or self.validation)[name]
                sign = -1 if METRICS[name].lower_is_better else 1
                if ours is not None and trivial is not None and sign * ours <= sign * trivial:
                    lines.append(f"The model's {name.replace('_', ' ')} is no better than that.")
        return "\n".join(lines)

    def __fspath__(self) -> str:
        """So that the result can be passed wherever a model's path goes."""
        return str(self.run)


@dataclass(frozen=True)
class OpenRun:
    """A run's folder, which the first process holds, and what it held of an earlier start."""

    folder: RunFolder
    distributed: Distributed
    info: RunInfo | None

    def result(self, stored: StoredResult, module: Any = None, folds: int | None = None) -> TrainResult:
        # The path is absolute, so that the result still finds its run from another working folder.
        return TrainResult(absolute(self.folder.path), **dict(stored), module=module, folds=folds)


@contextmanager
def open_run(folder: RunFolder, resume: bool, device: str) -> Iterator[OpenRun]:
    distributed = start_distributed(device)
    with ExitStack() as held:

        def claim() -> RunInfo | None:
            held.enter_context(folder.claim(resume))
            return _info_if_any(folder)

        info = distributed.on_rank_zero(claim)
        with keeping_audits(folder.path):
            yield OpenRun(folder, distributed, info)


def _info_if_any(folder: RunFolder) -> RunInfo | None:
    return folder.read_info() if folder.info.exists() else None


def run_training(
    run: OpenRun, request: Request, callback: Callback | None = None, sibling: Path | None = None
) -> TrainResult:
    """`sibling` is another run of the same study on the same data, with whose split this one's must agree."""
    folder, info, source, splitting = run.folder, run.info, request.source, request.splitting
    is_probe, finished = request.recipe.is_probe, info and info.result
    if finished:
        log.info(f"{folder.path} is finished already.")
    if not splitting.validation and (
        request.folds or is_probe or request.recipe.operating_point or request.recipe.per == "patient"
    ):
        raise UserError(
            "Folds, a probe, a rule for patients and a set sensitivity or specificity need validation images. "
            f"Leave out {option('validation', False)}."
        )

    with running(run, request) as distributed:
        # A probe keeps no checkpoint, and starts again. In folds, each member has its own.
        has_checkpoint = not (finished or is_probe or request.folds)
        checkpoint, stored_split = distributed.on_rank_zero(read_progress, run, has_checkpoint)
        sibling_split, earlier = None, info
        if sibling and not info:
            sibling_split = distributed.on_rank_zero(read_split, sibling)
            earlier = distributed.on_rank_zero(_info_if_any, RunFolder(sibling))
        reads_as_released = earlier is not None and earlier.reads_as_released
        has_weights = checkpoint or finished or (request.folds and not is_probe)

        with distributed.failing_together():
            if info and stored_split:
                source = as_begun(source, info, stored_split)
                request = replace(request, source=source)

        def set_up(request: Request) -> Setup:
            with distributed.failing_together():
                shapes = training_shapes(source, splitting, None if reads_as_released else 0)
                start = resolve(request, shapes, info if has_weights else None, reads_as_released)
                data = prepare_training(
                    source,
                    splitting,
                    start.input,
                    request.recipe,
                    request.cache,
                    first_guess=start.first_guess,
                    stored=stored_split or request.teachers_split,
                    sibling=sibling_split,
                    folds=request.folds,
                    distributed=distributed,
                )
                refuse_changed_data(folder, data.record, stored_split)
                if checkpoint and checkpoint.record.best:
                    # An earlier release may have chosen another positive class, and a model keeps its own.
                    data = replace(data, task=data.task.resumed_with(checkpoint.record.best.calibration))
                teacher = open_teacher(request, data, distributed) if request.teaching and not finished else None
                return replace(build(request, start, data), teacher=teacher)

        setup = set_up(request)
        guards_trimming = request.recipe.resize == "trim" and "resize" in request.recipe.guarded
        if guards_trimming and distributed.on_rank_zero(trimming_erases_label, setup, distributed.device):
            del setup  # Its pixels would otherwise stay in memory beside the new ones.
            setup = set_up(replace(request, recipe=request.recipe.model_copy(update={"resize": "squash"})))
        data = setup.data
        distributed.check_same_data([split.labels for split in (data.train, data.val, data.test) if split])
        if finished:
            distributed.on_rank_zero(_mark_module, folder, request.module)
            return run.result(_as_stored(folder, setup, finished, distributed), request.module, request.folds)

        folds = data.folds
        if folds:
            folds = Folds(folds.images, distributed.on_rank_zero(_fold_numbers, folder, folds))
        if point := request.recipe.operating_point:
            was_chosen = bool(request.recipe.positive_class or info or (earlier and earlier.aims_unasked))
            data.task.check_operating_point(point, was_chosen)
            if not earlier:
                data.task.check_threshold_cases(point, (folds.images if folds else data.val).labels)
        _check(setup, folds, distributed)
        if setup.recipe.guarded:
            setup = replace(setup, recipe=distributed.on_rank_zero(without_harmful_changes, setup, distributed.device))
        _advise(request, setup, distributed)
        distributed.on_rank_zero(_begin, run, request, setup, folds)
        rows = distributed.on_rank_zero(_new_to_first_weights, folder, ("train", "val") if folds else ("val",))
        if rows is not None and folds:
            folds = replace(folds, scored=rows)
            setup = replace(setup, data=replace(setup.data, folds=folds))
        elif rows is not None:
            setup = replace(setup, data=replace(setup.data, val=setup.data.val.subset(rows)))
        if rows is not None and setup.recipe.per == "patient":  # Fewer patients are left to fit their rule to.
            check_patients(setup)

        out_of_fold = None
        if folds and is_probe:
            record, out_of_fold = fit_probes_in_folds(folder, setup, folds, distributed)
        elif folds:
            record, out_of_fold = fit_networks_in_folds(folder, setup, folds, distributed, callback)
        elif is_probe:
            record = fit_probe(folder, setup, distributed, callback)
        else:
            record = fit_network(folder, setup, distributed, checkpoint, callback)

        stored = distributed.on_rank_zero(_finish, folder, source, setup, record, out_of_fold, distributed.device)
        return run.result(stored, request.module, request.folds)


@contextmanager
def running(run: OpenRun, request: Request) -> Iterator[Distributed]:
    """Seed the run, leave the caller's state as it was, and put the machine's faults into words."""
    recipe, distributed = request.recipe, run.distributed
    check_optimizer(recipe.optimizer)
    if recipe.tensorboard:
        check_tensorboard()
    # A resumed run may name its own device. Several processes cannot follow that, since they have met already.
    if distributed.count == 1:
        distributed = start_distributed(recipe.device)
    device = distributed.device
    resume = f"Add {option('resume', True)} with"
    with ExitStack() as held:
        # The caller's own random numbers go on as if we had drawn none.
        held.enter_context(torch.random.fork_rng([device] if device.type == "cuda" else []))
        seed_torch(recipe.seed, device)
        held.enter_context(torch.inference_mode(False))  # It also turns gradients on, if the caller has them off.
        if request.module is not None:  # Fine-tuning freezes weights, and the module's owner may train it again.
            for weight in request.module.parameters():
                held.callback(weight.requires_grad_, weight.requires_grad)
        try:
            yield distributed
        except RuntimeError as error:
            if any(words in str(error) for words in _WORKER_FAULTS):
                cause = "A worker that loads images died, perhaps for lack of memory or of shared memory."
                raise UserError(f"{cause} {resume} fewer {option('workers')}, or 0.") from error
            if any(words in str(error) for words in _OUT_OF_MEMORY):
                advice = f"a lower {option('micro_batch_size')}, or with {option('grad_checkpointing', True)}"
                raise UserError(f"{device} ran out of memory. {resume} {advice}.") from error
            if is_compile_error(error):
                cause = " ".join(str(error).partition("\n\n")[0].split())
                problem = f"{option('compile')} failed ({cause})."
                raise UserError(f"{problem} {resume} {option('compile', False)}.") from error
            raise


def read_progress(run: OpenRun, has_checkpoint: bool) -> tuple[Checkpoint | None, SplitRecord | None]:
    if run.info is None:
        return None, None
    checkpoint = last_checkpoint(run.folder) if has_checkpoint else None
    return checkpoint, read_split(run.folder.path)


def refuse_changed_data(folder: RunFolder, split: SplitRecord, stored: SplitRecord | None) -> None:
    changes = split.changes_since(stored) if stored else []
    if changes:
        raise UserError(
            f"Cannot resume {folder.path}, since the data has changed. Restore it, or start a new run:"
            + indented(changes, _CHANGES_SHOWN)
        )


def _fold_numbers(folder: RunFolder, drawn: Folds) -> np.ndarray:
    """A run keeps the folds that it began with, whatever a draw would give today."""
    if (folder.path / FOLDS_FILE).exists() or folder.fold(1).path.exists():
        return np.array(read_folds(folder.path, drawn.ids, drawn.count))
    return drawn.numbers


def _check(setup: Setup, folds: Folds | None, distributed: Distributed) -> None:
    """Whatever could refuse the run does so here, before it has written a file."""
    task, recipe = setup.data.task, setup.recipe
    if recipe.per == "patient":
        check_patients(setup)
    sizes = [len(setup.data.train)]
    if folds:
        sizes = []
        for _, train, val in folds:
            task.check_fold(folds.images.labels[train], folds.images.labels[val])
            sizes.append(len(train))
    if recipe.is_probe:
        check_probe(setup)
    else:
        set_what_learns(setup.model, recipe)
        for size in sizes:
            check_batches(size, recipe, distributed)


def check_batches(images: int, recipe: Recipe, distributed: Distributed) -> None:
    smallest_batch = images // batch_count(images, recipe.batch_size)
    if smallest_batch < 2 * distributed.count:
        raise UserError(
            f"Each process needs 2 images a step, and {distributed.count} would share {smallest_batch}. "
            f"Raise {option('batch_size')}, add images, or start fewer processes."
        )


def _advise(request: Request, setup: Setup, distributed: Distributed) -> None:
    data, recipe = setup.data, setup.recipe
    log.info(f"The task: {data.task.description}.")
    if distributed.device.type == "cpu" and lacks_core(setup.model):
        log.warning(
            "The compiled core is not installed, so the PyTorch modules run more slowly. "
            "To get it, install a C compiler (gcc or clang), and then visionmlp again."
        )
    warning = positive_class_warning(data.task.classes, data.task.positive_class)
    if warning and not (recipe.positive_class or data.task.class_order):
        log.warning(warning)
    height, width = data.preprocessing.size
    rows, columns = unseen_edges(setup.model, (height, width))
    if rows or columns:
        log.warning(
            f"This model reads whole patches, and so misses the last {rows} rows and {columns} columns of pixels. "
            f"Give an {option('img_size')} that its patches fill, such as {height - rows}x{width - columns}."
        )
    if request.choice:
        length = _in_words(recipe.time or _expected_seconds(setup, distributed) * (request.folds or 1))
        log.info(f"Chose the recipe {request.choice}: {recipe.model} at {height}×{width} px, for {length}.")


def _expected_seconds(setup: Setup, distributed: Distributed) -> float:
    """From a forward pass on this machine. The first one only warms up."""
    device, preprocessing = distributed.device, setup.data.preprocessing
    network = accelerate(copy_module(setup.model)).to(device).eval()
    count = min(setup.recipe.micro_batch_size or setup.recipe.batch_size, _TIMED_IMAGES)
    images = torch.zeros(count, preprocessing.channels, *preprocessing.size, device=device)
    with torch.no_grad(), autocast(with_precision(setup.recipe, network, device), device):
        for _ in range(2):
            began = time.monotonic()
            network(images).cpu()
    seconds = time.monotonic() - began
    if device.type == "cuda":  # A GPU takes about as long for a whole batch.
        count = setup.recipe.batch_size
    views = (setup.recipe.epochs or 1) * len(setup.data.train) / distributed.count
    passes = passes_until(setup.recipe, 1, share_not_frozen(network, setup.recipe))
    return _OVERHEAD * seconds / count * views * passes


def _in_words(seconds: float) -> str:
    if seconds < 45:
        return "under a minute"
    if seconds < 2 * 3600:
        return f"about {counted(round(seconds / 60), 'minute')}"
    return f"about {round(seconds / 3600)} hours"


def _begin(run: OpenRun, request: Request, setup: Setup, folds: Folds | None) -> None:
    info = run_info(run, request, setup.recipe, setup.spec, setup.data.preprocessing)
    # The task may have been told from the labels, which a resumed run does not do.
    changes: dict[str, Any] = {"data_options": info.data_options.model_copy(update={"task": setup.data.task.name})}
    if folds:
        changes["folds"] = StoredFolds(count=folds.count)
    write_first_files(run, request, info.model_copy(update=changes), setup.data.record)
    _mark_module(run.folder, request.module)
    if folds:
        write_folds(run.folder.path, folds.ids, folds.numbers.tolist())


def run_info(run: OpenRun, request: Request, recipe: Recipe, spec: ModelSpec, preprocessing: Preprocessing) -> RunInfo:
    reading = request.source.given_options
    if reading.images:  # The run may be resumed from another working folder.
        reading = reading.model_copy(update={"images": str(absolute(reading.images))})
    requested, name = request.recipe, request.recipe_name
    if run.info:  # A resumed request holds the resolved recipe, which must not replace what was first asked for.
        requested, name = run.info.requested_recipe, run.info.recipe_name
    return RunInfo(
        data=request.source.origin,
        data_options=reading,
        split_options=request.splitting,
        recipe_name=name,
        requested_recipe=requested,
        recipe=recipe,
        model=StoredModel(name=spec.name, arguments=spec.arguments),
        preprocessing=preprocessing,
        teaching=request.teaching,
    )


def write_first_files(run: OpenRun, request: Request, info: RunInfo, split: SplitRecord) -> None:
    folder = run.folder
    mark_outputs(folder.path)
    write_split(folder.path, split)
    if run.info:
        count = run.info.earlier_runs
    else:
        earlier = _seen_by_first_weights(request, info, split)
        folder.write_copies(earlier)
        count = len(earlier)
    folder.write_info(info.model_copy(update={"earlier_runs": count}))
    write_recipe(folder.path / "recipe.yaml", info.recipe)


def _seen_by_first_weights(request: Request, info: RunInfo, split: SplitRecord) -> list[SplitRecord]:
    """A student learns what its teacher has seen. A model without its run may still recognise this run's images."""
    layers = [] if request.module is None else list(request.module.modules())
    carried = carried_by(layers)
    records, digests = list(carried.records), list(carried.digests)
    teaching = info.pretraining or info.teaching
    models = [info.recipe.init, teaching and teaching.teacher]
    for layer in layers:  # timm may have built it from one of our folders.
        config = getattr(layer, "pretrained_cfg", None)
        if isinstance(config, dict) and config.get("source") == "local-dir" and config.get("file"):
            with suppress(UserError):  # Another's folder has no card.
                read_card(Path(config["file"]) / CONFIG)
                models.append(config["file"])
    for model in models:
        if model and is_model(model):
            seen = seen_by(model)
            if seen:
                records += seen.trainings
            if seen is None or seen.is_partial:
                digests.append(digests_in(read_card(find_model_folder(model) / CONFIG)))
    records += filter(None, map(split.as_seen_by, filter(None, digests)))
    return records


def _new_to_first_weights(folder: RunFolder, splits: tuple[str, ...]) -> np.ndarray | None:
    """The rows to validate on, if not all. Images that were learnt before would make the calibration too confident."""
    if not folder.read_info().earlier_runs:
        return None
    is_learnt = cast(Seen, folder.read_seen()).learnt_earlier(*splits)
    if not is_learnt.any():
        return None
    rows = np.flatnonzero(~is_learnt)
    problem = f"The first weights have learnt {is_learnt.sum():,} of the {len(is_learnt):,} images for validation"
    if len(rows) < _FEWEST_TO_VALIDATE:
        log.warning(f"{problem}, so the model may be too confident. `{command('calibrate')}` it on new cases.")
        return None
    log.info(f"{problem}, so only the others score and calibrate this model.")
    return rows


def _mark_module(folder: RunFolder, module: nn.Module | None) -> None:
    """The user's own module is trained in place, and may be given to another run."""
    if module is not None:
        mark_training(module.modules(), cast(Seen, folder.read_seen()).held().trainings)


def _finish(
    folder: RunFolder,
    source: Source,
    setup: Setup,
    record: Record,
    out_of_fold: np.ndarray | None,
    device: torch.device,
) -> StoredResult:
    """In the first process alone: score the model that was kept, once, on the test split, and store the result."""
    data, best = setup.data, record.best
    assert best is not None
    classifier, fitted_to = setup.classifier, data.val.labels
    if data.folds:
        fitted_to = data.folds.images.labels[data.folds.scored]
    log.info(f"The model predicts {best.calibration.rule()}.")
    for warning in data.task.fit_warnings(best.calibration, fitted_to, setup.recipe.operating_point):
        log.warning(warning)
    rule = add_patient_rule(folder.model, setup, out_of_fold) if setup.recipe.per == "patient" else None
    if data.folds and out_of_fold is not None:
        classifier = load_folder(folder.path, device)
        report_out_of_fold(folder.path, classifier, source, data.folds.images, out_of_fold)

    task, select_by = data.task, setup.recipe.select_by
    scores: dict[str, Any] = {"validation": best.scores}
    if ignore_threshold(best.scores, best.calibration.threshold):
        scores["validation"] = _score(classifier, data.val, setup, best.calibration)
    scored_labels = fitted_to
    if data.test:
        labels, logits = data.test.labels, classifier.logits_of(data.test, ALONE)
        is_unseen = ~cast(Seen, folder.read_seen()).in_test_split(data.divides_near_copies)
        if not is_unseen.all():
            scores["seen_in_test"] = int((~is_unseen).sum())
            scores["whole_test"] = score(task, labels, logits, best.calibration, select_by)
        if is_unseen.any():
            scored_labels = labels[is_unseen]
            scores["test"] = score(task, scored_labels, logits[is_unseen], best.calibration, select_by)
            if rule:
                unseen = data.test.subset(np.flatnonzero(is_unseen))
                scores["test_per_patient"] = score_patients(setup, unseen, logits[is_unseen], rule)
            if np.isfinite(logits).all():
                patients = number_patients(sample.patient for sample in data.test.samples)[is_unseen]
                names = [name for name in scores["test"] if name in (select_by, task.main_metric) and name != "loss"]
                scores["intervals"] = intervals(
                    task, scored_labels, logits[is_unseen], best.calibration, patients, names
                )
            card = read_card(folder.model / CONFIG)
            replace_card(folder.model, card.model_copy(update={"training": card.training | {"test": scores["test"]}}))
    if len(scored_labels):
        constant = np.tile(task.trivial_logits(data.train.labels), (len(scored_labels), 1))
        scores["baseline"] = score(task, scored_labels, constant, task.uncalibrated(), select_by)
        del scores["baseline"]["loss"]  # A model's is from before its calibration, so the two do not compare.
    return write_result(folder, record, **scores)


def write_result(folder: RunFolder, record: Record, test: Scores | None = None, **scores: Any) -> StoredResult:
    best = record.best
    assert best is not None
    result = StoredResult(epoch=best.epoch, weights=best.weights, seconds=round(record.seconds, 1), test=test, **scores)
    folder.write_info(folder.read_info().model_copy(update={"result": result}))
    return result


def _as_stored(folder: RunFolder, setup: Setup, result: StoredResult, distributed: Distributed) -> StoredResult:
    """A finished run's result. A user's own module gets the weights that were kept."""
    if setup.data.folds:
        return result
    load_kept_weights(folder, setup, distributed)
    calibration = distributed.on_rank_zero(read_card, folder.model / CONFIG).calibration
    if not ignore_threshold(result.validation, calibration.threshold):
        return result
    scores = {"validation": _score(setup.classifier, setup.data.val, setup, calibration)}
    if setup.data.test:
        scores["test"] = _score(setup.classifier, setup.data.test, setup, calibration)
    return result.model_copy(update=scores)


def _score(classifier: Classifier, images: ImageSet, setup: Setup, calibration: Calibration) -> Scores:
    logits = classifier.logits_of(images, ALONE)
    return score(setup.data.task, images.labels, logits, calibration, setup.recipe.select_by)
