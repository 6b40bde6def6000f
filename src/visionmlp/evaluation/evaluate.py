"""`evaluate`: load the models, read and scan each source, predict, score, and write the report."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, product
from pathlib import Path
from typing import Any

import numpy as np

from visionmlp.artifacts.locating import calibrated_export_in, is_export
from visionmlp.artifacts.run_folder import digests_in
from visionmlp.artifacts.scores import OUT_OF_FOLD, SCORES_FILE, Scores
from visionmlp.config.commands import EvaluateOptions
from visionmlp.core.distributed import ALONE, Distributed, expected_processes, start_distributed
from visionmlp.core.errors import UserError, counted, listed
from visionmlp.core.files import FileGroup, write_csv, write_json, write_records, write_text
from visionmlp.core.findings import stop_if_fatal
from visionmlp.core.naming import option
from visionmlp.core.terminal import log
from visionmlp.data import ImageSet, Seen, Source, prepare_evaluation
from visionmlp.data.for_evaluation import ChosenImages, choose_images
from visionmlp.data.manifest import task_of
from visionmlp.evaluation.answers import PredictionFile
from visionmlp.evaluation.real_labels import read_real_labels, real_hits
from visionmlp.evaluation.report.page import FIGURES, TABLES, render_report, write_figures
from visionmlp.evaluation.report.tables import score_rows, write_tables
from visionmlp.evaluation.report.wording import summarize
from visionmlp.evaluation.scoring import score_sets
from visionmlp.evaluation.sets import PredictedSet, PredictionTable, outcomes_of, patient_rows
from visionmlp.evaluation.subgroups import check_columns, column_and_cuts
from visionmlp.evaluation.wrong_labels import write_likely_wrong_labels
from visionmlp.inference.classifier import Classifier, ModelOutputs
from visionmlp.inference.loading import Model, as_classifier
from visionmlp.tasks import Task, positive_class_warning, task_for
from visionmlp.tasks.outcomes import number_patients

REPORT = "report.html"
_PREDICTIONS, _PATIENTS = "predictions.csv", "patients.csv"

Sources = Mapping[str, tuple[str, Source]]  # by name: each as the user wrote it, and as it was found


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """`scores` is the content of metrics.json with types, as in `scores.sets[0].metrics["auroc"].value`."""

    scores: Scores
    _predictions: PredictionTable
    _patients: list[dict[str, Any]]

    def rows(self) -> list[dict[str, Any]]:
        """A row for each model, set and metric, for `pandas.DataFrame`. Each of several sites has rows too.

        With `by`, so has each subgroup, and all rows have the keys `column` and `group`.
        `flattered` says that the set holds pictures or patients that the model has seen. It is None if unknown.
        The figures are then of the unseen images, unless `all_seen`; `value_with_seen` is of the whole split.
        """
        return score_rows(self.scores)

    def predictions(self) -> list[dict[str, Any]]:
        """The rows of predictions.csv, for `pandas.DataFrame`."""
        return [dict(zip(self._predictions.columns, row, strict=True)) for row in self._predictions]

    def patients(self) -> list[dict[str, Any]]:
        """The rows of patients.csv, which only a model with a rule for patients has."""
        return list(map(dict, self._patients))

    def summary(self) -> str:
        """What the command prints."""
        return summarize(self.scores)


def run_evaluation(
    models: Mapping[str, Model], sources: Sources, out: Path | None, options: EvaluateOptions
) -> Evaluation:
    """Several processes share the decoding and the forward pass. The first alone scores and writes."""
    folders = [name for name, model in models.items() if _needs_torch(model)]
    distributed = ALONE  # This imports no torch, which an export does without.
    if folders:
        distributed = start_distributed(options.device)
    elif expected_processes() > 1:
        distributed = start_distributed("cpu")
    with distributed.failing_together():
        if out and distributed.is_rank_zero:
            _files_in(out).refuse_overwriting()
        classifiers = _load(models, folders, options, distributed)

    # The labels are read, and the request checked against them, before any image is decoded.
    task = _task_of_models(classifiers) if classifiers else _task_of_sources(sources)
    sources = {name: (written, source.for_model(task)) for name, (written, source) in sources.items()}
    by_written, kinds = dict(sources.values()), _stated_kinds(options.kind, sources)
    check_columns(options, list(by_written.values()))
    task = _as_asked(task, list(classifiers.values()), list(by_written.values()), options)
    files, stems = [], [Path(given).stem for given in options.predictions]
    for given, stem in zip(options.predictions, stems, strict=True):
        if options.predictions.count(given) > 1:
            raise UserError(f"The file of predictions {given} is given twice.")
        name = given if stem in models or stems.count(stem) > 1 else stem
        files.append(PredictionFile(name, Path(given).expanduser(), task, by_written))

    sets: list[PredictedSet] = []
    for model, classifier in classifiers.items():
        sets += _predict(model, classifier, sources, kinds, task, options, distributed)

    # A file is scored on the first model's images, so that the two are paired.
    images = [(one.source, one.name, one.data) for one in sets if one.model == sets[0].model]
    if not classifiers:
        with distributed.failing_together():
            for name, (written, source) in sources.items():
                data, _ = choose_images(source, task, options.split, distributed=distributed)
                images.append((written, name, _with_stated_kind(data, kinds.get(name))))
    for file in files:
        sets += file.sets_of(images)
    return distributed.on_rank_zero(_finish, sets, task, options, out)


def report_out_of_fold(run: Path, classifier: Classifier, source: Source, images: ImageSet, logits: np.ndarray) -> None:
    """The report on a run of folds, in which each image is predicted by a member that never saw it.

    `images` are the run's training and validation images, in the order of its split.
    """
    seen = classifier.seen
    assert seen is not None
    pictures = patients = np.zeros(len(images), bool)
    if seen.earlier:  # Every member has started from weights that may know some of these images.
        pictures, patients, *_ = Seen(seen.earlier[0], seen.earlier[1:]).overlap_with_splits(seen.own, "train", "val")
    data = ChosenImages(
        chosen=OUT_OF_FOLD,
        excluded=[],
        preprocessing=images.preprocessing,
        samples=images.samples,
        labels=images.labels,
        patients=number_patients(sample.patient for sample in images.samples),
        seen_pictures=pictures,
        seen_patients=patients,
        kinds=np.full(len(images), "internal"),
    )
    task = classifier.task
    outcomes = outcomes_of(classifier, data, ModelOutputs.unchecked(logits), task)
    one = PredictedSet(run.resolve().name, classifier.path, classifier, source.origin, source.name, data, outcomes)
    out = run / "out-of-fold"
    shutil.rmtree(out, ignore_errors=True)  # A run that was killed just after this step has left one.
    _finish([one], task, EvaluateOptions.parse({}), out)
    write_likely_wrong_labels(out, one, task)


def _load(
    models: Mapping[str, Model], folders: Sequence[str], options: EvaluateOptions, distributed: Distributed
) -> dict[str, Classifier]:
    """An export may be compared with its folder. Then the device is meant for the one, and the back end the other."""
    classifiers = {}
    for name, model in models.items():
        if name in folders:
            backend = options.backend if len(folders) == len(models) else None
            classifiers[name] = as_classifier(model, distributed.device, options.img_size, backend)
        else:
            device = "cpu" if folders else options.device
            classifiers[name] = as_classifier(model, device, options.img_size, options.backend)
    # An export or a shared copy has seen what the run beside it has, if that is the run that it came from.
    for (name, copy), original in product(list(classifiers.items()), classifiers.values()):
        if copy.seen is None and digests_in(copy.card) and copy.card.training == original.card.training:
            classifiers[name] = replace(classifiers[name], held=original.seen or classifiers[name].held)
    return classifiers


def _needs_torch(model: Model) -> bool:
    return not (isinstance(model, Classifier) or is_export(model) or calibrated_export_in(model))


def _task_of_models(classifiers: Mapping[str, Classifier]) -> Task:
    """The first model's. The others must have the same, in any order of the classes."""
    (first_name, first), *others = classifiers.items()
    for name, other in others:
        if other.task.name != first.task.name:
            tasks = f"{first.task.name} and {other.task.name}"
            raise UserError(f"{first_name} and {name} cannot be compared: their tasks are {tasks}.")
        differing = set(first.task.probability_classes) ^ set(other.task.probability_classes)
        if differing:
            raise UserError(
                f"{first_name} and {name} cannot be compared: only one of them has the class {min(differing)!r}. "
                "Evaluate them one at a time."
            )
    return first.task


def _task_of_sources(sources: Sources) -> Task:
    """Without a model, the first source settles the task, and the classes are those of all."""
    _, first = next(iter(sources.values()))
    samples = []
    for _, source in sources.values():
        if source.manifest.task != first.manifest.task:
            source = replace(source, options=source.options.model_copy(update={"task": first.manifest.task}))
        stop_if_fatal(source.manifest.findings)
        samples += source.manifest.samples
    return task_of(first.manifest, samples)


def _as_asked(
    task: Task, classifiers: Sequence[Classifier], sources: Sequence[Source], options: EvaluateOptions
) -> Task:
    """With the positive class and the order of grades that the user gave, or else those of the models."""
    positive, was_chosen = options.positive_class, bool(options.positive_class)
    if classifiers and not positive:
        positive, was_chosen = classifiers[0].calibration.positives, classifiers[0].card.positive_class_was_chosen
    orders = [source.options.class_order for source in sources]
    orders += [classifier.card.class_order for classifier in classifiers]
    task = task_for(task.classes, positive, options.graded, next(filter(None, orders), ()), task.name)
    warning = positive_class_warning(task.classes, task.positive_class)
    if warning and not was_chosen:
        log.warning(warning)
    return task


def _predict(
    model: str,
    classifier: Classifier,
    sources: Sources,
    kinds: Mapping[str, str],
    task: Task,
    options: EvaluateOptions,
    distributed: Distributed,
) -> list[PredictedSet]:
    # All sources are scanned first, so that a fault in the last is found before any is predicted.
    prepared = []
    with distributed.failing_together():
        for name, (_, source) in sources.items():
            data = prepare_evaluation(
                source,
                classifier.task,
                classifier.preprocessing,
                classifier.seen,
                options.split,
                distributed,
                digests=digests_in(classifier.card),
                is_elsewhere=kinds.get(name) == "external",
                relabelled=options.relabelled,
            )
            prepared.append(data)
    distributed.check_same_data([data.labels for data in prepared])
    if options.real_labels:
        real_labels = read_real_labels(options.real_labels, len(task.classes), [data.samples for data in prepared])

    sets: list[PredictedSet] = []
    for name, (written, source) in sources.items():
        data = prepared.pop(0)  # Its pixels are freed when it has been predicted.
        title = f"{model} on {name}"
        log.info(f"{title}: {data.chosen}, {counted(len(data.samples), 'image')}.")
        outputs = classifier.outputs_of(data.images, distributed, options.batch_size, title)
        outcomes = outcomes_of(classifier, data, outputs, task)
        outcomes = task.merged(outcomes, source.options.label_map, model, classifier.calibration)
        if options.real_labels:
            outcomes = replace(outcomes, real_hits=real_hits(real_labels.pop(0), outcomes.probabilities))
        if kinds.get(name) == "external" and "internal" in data.kinds:
            log.info(f"{title}: the images of the model's own sites stay internal.")
        stated = _with_stated_kind(data, kinds.get(name))
        one = PredictedSet(
            model, classifier.path, classifier, written, name, stated, outcomes, source.options.label_map
        )
        if classifier.card.patient_rule and not one.patient_rule:
            remedy = f"{option('patient_column')} or {option('patient_pattern')}"
            log.warning(f"{title}: only single images are scored. To score the patients, name them with {remedy}.")
        sets += one.divided_by_kind()
    return sets


def _stated_kinds(words: Sequence[str], sources: Sources) -> dict[str, str]:
    """By the name of a source. A word is a kind for all sources, or SOURCE=KIND for one."""
    names = {written: name for name, (written, _) in sources.items()} | {name: name for name in sources}
    stated: dict[str, str] = {}
    for word in words:
        source, _, kind = word.rpartition("=")
        if source and source not in names:
            raise UserError(f"{option('kind')} names {source!r}, and the sources are {listed(sources)}.")
        if stated.setdefault(names.get(source, ""), kind) != kind:
            raise UserError(f"{option('kind')} gives two kinds for one source. Give each its own, as SOURCE=external.")
    if "" in stated:
        return dict.fromkeys(sources, stated.pop("")) | stated
    return stated


def _with_stated_kind(data: ChosenImages, kind: str | None) -> ChosenImages:
    """What is known to be internal stays so."""
    if kind is None or (kind == "external" and (data.kinds == "internal").all()):
        return data
    kinds = np.where(data.kinds == "internal", "internal", kind)
    return replace(data, kinds=kinds, kind_is_assumed=False, kind_is_stated=True)


def _finish(sets: list[PredictedSet], task: Task, options: EvaluateOptions, out: Path | None) -> Evaluation:
    carried = [*options.carry, *(column_and_cuts(by)[0] for by in options.by)]
    predictions = PredictionTable(sets, task, carried)
    patients = patient_rows(sets, task, bool(options.positive_class))
    scores = score_sets(sets, task, options)
    if out:
        files = _files_in(out)
        if patients:
            files = replace(files, names=(_PATIENTS, *files.names))
        with files.writing() as folder:
            if patients:
                write_records(folder / _PATIENTS, patients)
            write_csv(folder / _PREDICTIONS, chain([predictions.columns], predictions))
            write_json(folder / SCORES_FILE, scores.to_dict())
            write_figures(folder / FIGURES, scores)
            write_tables(folder / TABLES, scores)
            write_text(folder / REPORT, render_report(scores, sets if options.pictures else None))
        log.info(f"Wrote {out / REPORT}, with {SCORES_FILE}, {_PREDICTIONS}, its figures and its tables beside it.")
    return Evaluation(scores, predictions, patients)


def _files_in(out: Path) -> FileGroup:
    return FileGroup(out, (_PREDICTIONS, SCORES_FILE, FIGURES, TABLES, REPORT), "evaluation")
