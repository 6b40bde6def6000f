"""`visionmlp.evaluate`."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from visionmlp.config.data import DataOptions
from visionmlp.config.evaluation import EvaluateOptions
from visionmlp.core.errors import UserError, counted, did_you_mean
from visionmlp.core.files import write_csv, write_json, write_text
from visionmlp.core.processes import Processes, expected_processes, start_processes
from visionmlp.core.terminal import log
from visionmlp.data import prepare_evaluation
from visionmlp.evaluation.mistakes import confident_mistakes
from visionmlp.evaluation.outputs import distinct_names, model_names, refuse_overwriting
from visionmlp.evaluation.predictions import prediction_rows
from visionmlp.evaluation.real_labels import match_real_labels, read_real_labels, real_hits
from visionmlp.evaluation.report.page import render_report
from visionmlp.evaluation.results import Scorer, build_results
from visionmlp.evaluation.sets import PredictedSet, divide_by_kind, kinds_of, outcomes_of
from visionmlp.inference import Classifier, load
from visionmlp.inference.exported import is_export
from visionmlp.inference.logits import part_logits
from visionmlp.tasks.classification.class_names import choose_positive_class, find_grades
from visionmlp.tasks.outcomes import Task

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

_FILES = ("predictions.csv", "metrics.json", "report.html")


def evaluate(models: Paths, data: Paths, out: str | os.PathLike[str], **settings: Any) -> dict[str, Any]:
    """Score each model on each source, write the files in `out`, and return the content of metrics.json.

    `settings` are the flags of `visionmlp evaluate`, with underscores.
    """
    options, reading = EvaluateOptions.take(settings), DataOptions.take(settings)
    for name in settings:
        known = [*EvaluateOptions.model_fields, *DataOptions.model_fields]
        raise UserError(f"Unknown setting {name!r}.{did_you_mean(name, known)}")
    paths, sources, folder = _listed(models), _listed(data), Path(out).expanduser()
    names = model_names(paths)
    processes, devices = _start(paths, options.device)
    processes.on_first(lambda: refuse_overwriting(folder, _FILES))
    loaded = processes.on_each(lambda: [load(*placed, options.img_size) for placed in zip(paths, devices, strict=True)])
    classifiers = dict(zip(names, loaded, strict=True))
    task = _task(classifiers, options)
    sets: list[PredictedSet] = []
    for name, classifier in classifiers.items():
        sets += _predict(name, classifier, sources, task, options, reading, processes)
    return processes.on_first(lambda: _write(folder, sets, task, options))


def _listed(paths: Paths) -> list[str]:
    several = list(paths) if isinstance(paths, Iterable) and not isinstance(paths, str) else [paths]
    if not all(isinstance(path, str | os.PathLike) for path in several):
        raise UserError("Give `evaluate` its models and data as paths.")
    return [os.fspath(path) for path in several]


def _start(paths: Sequence[str], device: str) -> tuple[Processes, list[Any]]:
    """The processes, and each model's device. Exports run on the CPU, and in one process without torch."""
    if all(map(is_export, paths)):
        return Processes() if expected_processes() == 1 else start_processes("cpu"), [device] * len(paths)
    processes = start_processes(device)
    return processes, ["cpu" if is_export(path) else processes.device for path in paths]


def _task(classifiers: dict[str, Classifier], options: EvaluateOptions) -> Task:
    (first_name, first), *others = classifiers.items()
    classes = first.classes
    for name, other in others:
        if differing := sorted(set(classes) ^ set(other.classes)):
            raise UserError(
                f"{first_name} and {name} cannot be compared: only one of them has the class {differing[0]!r}. "
                "Evaluate them one at a time."
            )
    positive = choose_positive_class(classes, options.positive_class or first.calibration.positive_class)
    grades = None if options.graded is False else find_grades(classes)
    if options.graded and grades is None:
        grades = list(range(len(classes)))
    return Task(classes, None if positive is None else classes.index(positive), tuple(grades) if grades else None)


def _predict(
    model: str,
    classifier: Classifier,
    sources: Sequence[str],
    task: Task,
    options: EvaluateOptions,
    reading: DataOptions,
    processes: Processes,
) -> Iterator[PredictedSet]:
    preprocessing, run = classifier.preprocessing, classifier.run
    real = None if options.real_labels is None else read_real_labels(options.real_labels, len(task.classes))
    # All are read first, so that a fault in the last is found before any is scored.
    prepared = processes.on_each(
        lambda: [
            prepare_evaluation(source, reading, classifier.classes, preprocessing, run=run, split=options.split)
            for source in sources
        ]
    )
    processes.check_same_data([data.part.labels for data in prepared])
    reassessed = [real and match_real_labels([sample.id for sample in data.part.samples], real) for data in prepared]
    if real is not None and not any(reassessed):
        raise UserError("--real-labels needs ImageNet's validation images, named as ILSVRC2012_val_00000001.JPEG.")
    names = distinct_names([data.name for data in prepared], sources, "source")
    for source, name, data, labels in zip(sources, names, prepared, reassessed, strict=True):
        title = f"{model} on {name}"
        log.info(f"{title}: {data.chosen}, {counted(len(data.part), 'image')}.")
        logits = part_logits(
            classifier.backend, data.part, preprocessing, processes, options.batch_size, classifier.flips, title
        )
        outcomes = outcomes_of(classifier, data, logits, task.classes)
        if labels:
            outcomes = replace(outcomes, real_hits=real_hits(labels, outcomes.probabilities))
        # The next model needs the memory; the report reads its few pictures again.
        light = replace(data, part=replace(data.part, fitted=None))
        whole = PredictedSet(model, classifier, source, name, "unknown", light, np.arange(len(outcomes)), outcomes)
        kinds = np.full(len(outcomes), options.kind) if options.kind else kinds_of(run, source, data)
        yield from divide_by_kind(whole, kinds)


def _write(out: Path, sets: Sequence[PredictedSet], task: Task, options: EvaluateOptions) -> dict[str, Any]:
    results = build_results(sets, Scorer(task, options.resamples, options.seed), options.kind)
    page = render_report(results, [confident_mistakes(one, task.classes) for one in sets] if options.pictures else None)
    refuse_overwriting(out, _FILES)  # again: another evaluation may have ended meanwhile
    write_csv(out / "predictions.csv", prediction_rows(sets, task.classes))
    write_json(out / "metrics.json", results)
    write_text(out / "report.html", page)
    log.info(f"Wrote {out / 'report.html'}, with metrics.json and predictions.csv beside it.")
    return results
