"""A run that learns a teacher's features from images without labels."""

from dataclasses import replace

import numpy as np

from visionmlp.artifacts.locating import is_model
from visionmlp.config.recipe import PretrainOptions
from visionmlp.core.errors import UserError, counted
from visionmlp.core.findings import announce, stop_if_fatal
from visionmlp.core.terminal import log
from visionmlp.data.audit.auditing import split_record
from visionmlp.data.audit.cache import cache_for
from visionmlp.data.choosing_preprocessing import lacks_statistics, with_scale, with_statistics
from visionmlp.data.scanning import sample_shapes, scan
from visionmlp.models import create_model, spec_of
from visionmlp.training.augment import generator
from visionmlp.training.fitting import sample_of
from visionmlp.training.loop import Callback, Loop
from visionmlp.training.outputs import RunWriter
from visionmlp.training.request import Request
from visionmlp.training.run import (
    OpenRun,
    TrainResult,
    check_batches,
    read_progress,
    refuse_changed_data,
    run_info,
    running,
    write_first_files,
    write_result,
)
from visionmlp.training.setup import completed, first_weights, new_card, resolve
from visionmlp.training.state import seed_torch, set_what_learns
from visionmlp.training.teacher import Distillation, FeatureViews, Teacher

_FEWEST_IMAGES = 100
_MOST_HELD_OUT = 512
_IMAGES_FOR_STATISTICS = 512


def run_pretraining(run: OpenRun, request: Request, options: PretrainOptions, callback: Callback | None) -> TrainResult:
    folder, source, recipe = run.folder, request.source, request.recipe
    if run.info and run.info.result:
        log.info(f"{folder.path} is finished already.")
        return run.result(run.info.result)

    with running(run, request) as distributed:
        checkpoint, stored_split = distributed.on_rank_zero(read_progress, run, has_checkpoint=True)
        with distributed.failing_together():
            manifest = source.without_labels()
            stop_if_fatal(manifest.findings)
            _refuse_too_few(len(manifest.samples), source.origin)
            start = resolve(request, sample_shapes(manifest.samples), run.info if checkpoint else None)
            preprocessing = with_scale(start.first_guess, start.input, manifest.samples)
            teacher = Teacher(options.teacher, preprocessing.size, distributed.device)

            seed_torch(recipe.seed, distributed.device)  # Building the teacher has drawn random numbers.
            if start.stored:
                network = create_model(start.stored.name, **start.stored.arguments)
            else:
                network = first_weights(start.name, start.init, recipe, preprocessing, task=None)

            side = recipe.uncropped_side(preprocessing.size)
            audit_cache = cache_for(source)
            scanned = scan(
                manifest.samples, source.options, preprocessing, side, audit_cache=audit_cache, distributed=distributed
            )
            announce(manifest.findings + scanned.findings)
            _refuse_too_few(len(set(scanned.fingerprints)), source.origin)
            splits = _hold_out(scanned.fingerprints, recipe.seed)
            record = split_record(source, manifest, scanned, splits.tolist(), {}, stored_split)
            refuse_changed_data(folder, record, stored_split)

            # The images' sources stand in for their labels, so that `balance` draws each source equally often.
            _, sources = np.unique([sample.site or "" for sample in scanned.samples], return_inverse=True)
            images = scanned.with_targets(range(len(sources)), sources, preprocessing, side)
            train = images.subset(np.flatnonzero(splits == "train"))
            val = images.subset(np.flatnonzero(splits == "val"))
            if lacks_statistics(preprocessing, start.input.base):
                preprocessing = with_statistics(preprocessing, train, audit_cache)
            train.preprocessing = val.preprocessing = preprocessing
            check_batches(len(train), recipe, distributed)
        distributed.check_same_data([train.labels, val.labels])

        log.info(f"The teacher is {options.teacher}. {counted(len(val), 'image')} are held out to score the student.")
        teacher.standardise_on(sample_of(train, _IMAGES_FOR_STATISTICS))
        val = replace(val, labels=teacher.label_all(val))

        spec = start.stored or spec_of(network)
        recipe = completed(recipe, start.name, preprocessing, len(train))
        card = new_card(network, spec, recipe, preprocessing, {"train": len(train), "val": len(val)})
        # A model is safe to share, so it names no path.
        taught_by = "another model" if is_model(options.teacher) else options.teacher
        card = card.model_copy(update={"training": card.training | {"teacher": taught_by, "reuse": options.reuse}})
        objective = Distillation(network, card, teacher)
        set_what_learns(network, recipe)
        info = run_info(run, request, recipe, spec, preprocessing).model_copy(update={"pretraining": options})
        distributed.on_rank_zero(write_first_files, run, request, info, record)

        views = FeatureViews(train, recipe, None, options.reuse, teacher)
        fitted = Loop(objective, views, val, RunWriter(folder, card, recipe), distributed).run(checkpoint, callback)
        assert fitted.best is not None
        return run.result(distributed.on_rank_zero(write_result, folder, fitted, validation=fitted.best.scores))


def _refuse_too_few(images: int, origin: str) -> None:
    if images < _FEWEST_IMAGES:
        raise UserError(
            f"{origin} has {counted(images, 'different image')}. Pre-training needs at least {_FEWEST_IMAGES}, and "
            "gains from thousands. Add other sources."
        )


def _hold_out(fingerprints: list[str], seed: int) -> np.ndarray:
    """Each image's split. A tenth of the pictures are held out, with all their copies."""
    pictures = sorted(set(fingerprints))
    count = min(len(pictures) // 10, _MOST_HELD_OUT)
    held_out = generator(seed, "held out").permutation(pictures)[:count]
    return np.where(np.isin(fingerprints, held_out), "val", "train")
