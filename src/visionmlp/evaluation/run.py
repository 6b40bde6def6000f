"""Scores each model on each source, and writes predictions.csv, metrics.json and report.html."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from visionmlp.artifacts.locating import is_export
from visionmlp.artifacts.scores import SCORES_FILE
from visionmlp.config.evaluation import EvaluateOptions
from visionmlp.core.errors import UserError, counted
from visionmlp.core.file_groups import FileGroup
from visionmlp.core.files import write_csv, write_json, write_text
from visionmlp.core.naming import option
from visionmlp.core.processes import Processes, expected_processes, start_processes
from visionmlp.core.terminal import log
from visionmlp.data import Source, prepare_evaluation
from visionmlp.evaluation.mistakes import confident_mistakes
from visionmlp.evaluation.predictions import PredictionTable
from visionmlp.evaluation.real_labels import match_real_labels, read_real_labels, real_hits
from visionmlp.evaluation.report.page import render_report
from visionmlp.evaluation.result import Evaluation
from visionmlp.evaluation.scoring import score_sets
from visionmlp.evaluation.sets import PredictedSet, outcomes_of
from visionmlp.inference import Classifier, Predictor
from visionmlp.inference.loading import Model, as_classifier
from visionmlp.tasks import Task, doubt_about_positive_class, task_for

REPORT = "report.html"
_PREDICTIONS = "predictions.csv"

Sources = Mapping[str, tuple[str, Source]]


def run_evaluation(
    models: Mapping[str, Model], sources: Sources, out: Path | None, options: EvaluateOptions
) -> Evaluation:
    files = evaluation_files(out) if out else None
    processes, predictors = _load(models, options, files)
    task = _common_task(predictors, sources, options)
    sets: list[PredictedSet] = []
    for name, predictor in predictors.items():
        sets += _predict(name, predictor, sources, task, options, processes)
    return processes.on_first(lambda: finish_evaluation(sets, task, options, files))


def evaluation_files(folder: Path) -> FileGroup:
    return FileGroup(folder, (_PREDICTIONS, SCORES_FILE, REPORT), "evaluation")


def _load(
    models: Mapping[str, Model], options: EvaluateOptions, files: FileGroup | None
) -> tuple[Processes, dict[str, Predictor]]:
    """Exports run on the CPU, and in one process without torch. A loaded model stays where it is."""
    folders = [name for name, model in models.items() if not isinstance(model, Classifier) and not is_export(model)]
    if folders:
        processes = start_processes(options.device)
        devices = {name: processes.device if name in folders else "cpu" for name in models}
    else:
        processes = Processes() if expected_processes() == 1 else start_processes("cpu")
        devices = dict.fromkeys(models, options.device)
    if files:
        processes.on_first(files.refuse_overwriting)
    backends = dict.fromkeys(models, options.backend)
    if len(folders) < len(models):  # An export may be compared with its folder, which PyTorch runs.
        backends |= dict.fromkeys(folders, None)
    return processes, processes.on_each(
        lambda: {
            name: as_classifier(model, devices[name], options.img_size, backends[name])
            for name, model in models.items()
        }
    )


def _common_task(predictors: Mapping[str, Predictor], sources: Sources, options: EvaluateOptions) -> Task:
    (first_name, first), *others = predictors.items()
    for name, other in others:
        if differing := sorted(set(first.classes) ^ set(other.classes)):
            raise UserError(
                f"{first_name} and {name} cannot be compared: only one of them has the class {differing[0]!r}. "
                "Evaluate them one at a time."
            )
    orders = [source.options.class_order for _, source in sources.values()]
    orders += [predictor.card.class_order for predictor in predictors.values()]
    positive = options.positive_class or first.calibration.positive_class
    task = task_for(first.classes, positive, options.graded, next(filter(None, orders), ()))
    was_chosen = options.positive_class or first.card.positive_class_was_chosen
    if not was_chosen and (doubt := doubt_about_positive_class(task.classes, task.positive_class)):
        log.warning(doubt)
    return task


def _predict(
    model: str, predictor: Predictor, sources: Sources, task: Task, options: EvaluateOptions, processes: Processes
) -> Iterator[PredictedSet]:
    real = None if options.real_labels is None else read_real_labels(options.real_labels, len(task.classes))
    # All are read first, so that a fault in the last is found before any is scored.
    prepared = processes.on_each(
        lambda: [
            prepare_evaluation(
                source, predictor.task, predictor.preprocessing, predictor.seen, options.split, processes
            )
            for _, source in sources.values()
        ]
    )
    processes.check_same_data([data.images.labels for data in prepared])
    reassessed = [real and match_real_labels([sample.id for sample in data.images.samples], real) for data in prepared]
    if real is not None and not any(reassessed):
        raise UserError(
            f"{option('real_labels')} needs ImageNet's validation images, named as ILSVRC2012_val_00000001.JPEG."
        )
    for (name, (written, _)), data, labels in zip(sources.items(), prepared, reassessed, strict=True):
        title = f"{model} on {name}"
        log.info(f"{title}: {data.chosen}, {counted(len(data.images), 'image')}.")
        outcomes = outcomes_of(
            predictor, data, predictor.logits_of(data.images, processes, options.batch_size, title), task
        )
        if labels:
            outcomes = replace(outcomes, real_hits=real_hits(labels, outcomes.probabilities))
        data.images.resized = None  # The next model needs the memory. The report reads its few images again.
        kinds = np.full(len(outcomes), options.kind) if options.kind else data.kinds
        yield from PredictedSet(model, predictor, written, name, replace(data, kinds=kinds), outcomes).divided_by_kind()


def finish_evaluation(
    sets: list[PredictedSet], task: Task, options: EvaluateOptions, files: FileGroup | None
) -> Evaluation:
    predictions = PredictionTable(sets, task)
    result = Evaluation(score_sets(sets, task, options), predictions)
    if files:
        mistakes = [confident_mistakes(one, task.classes) for one in sets] if options.pictures else None
        page = render_report(result.scores, mistakes)
        with files.writing() as folder:
            write_csv(folder / _PREDICTIONS, chain([predictions.columns], predictions))
            write_json(folder / SCORES_FILE, result)
            write_text(folder / REPORT, page)
        log.info(f"Wrote {files.folder / REPORT}, with {SCORES_FILE} and {_PREDICTIONS} beside it.")
    return result
