"""What a study must know of its data sets before it starts. Only a few pictures are decoded."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import product

from visionmlp.artifacts.study_file import StudyInfo
from visionmlp.config.data import SplitOptions
from visionmlp.config.study import Expected
from visionmlp.core.errors import UserError
from visionmlp.core.findings import stop_if_fatal
from visionmlp.core.naming import option
from visionmlp.core.spelling import folded, natural_order
from visionmlp.core.task_names import CLASSIFICATION, TaskName
from visionmlp.data.manifest import Sample, classes_of
from visionmlp.data.scanning import ShapeHWC, sample_shapes, scan_a_sample
from visionmlp.data.sources.builtin import builtin_named
from visionmlp.data.splits.drawing import FRACTIONS, given_splits, settled_splits, validation_fraction
from visionmlp.studies.adjusting import Study
from visionmlp.tasks import TASKS

_SAME_SIZE = 0.75  # Published copies of a data set are split in different ways.
_FOLDS_FOR_CHOOSING = 3  # More would cost more runs, and score the same images.


@dataclass(frozen=True)
class DataStatistics:
    images: int  # that a run trains on, roughly
    classes: int
    shapes: list[ShapeHWC]
    sites: list[str] = field(default_factory=list)  # those that are left out in turn
    folds: int | None = None
    task: TaskName = CLASSIFICATION
    content: str | None = None  # a digest by which a user's source is known, wherever it lies
    differences: str = ""  # from the plan's exact counts


def gather_statistics(study: Study, may_assume: bool, begun: StudyInfo | None = None) -> dict[str, DataStatistics]:
    """With `may_assume`, what the plan expects of a data set stands in for it, and nothing is downloaded."""
    sets = study.plan.data
    statistics, missing = {}, {}
    for name, data in sets.items():
        if may_assume and data.role == "external":  # Nothing is trained on it.
            statistics[name] = DataStatistics(0, 0, [])
        elif may_assume and data.expect and not data.leave_one_site_out:
            shapes = [(*data.expect.size, data.expect.channels)]
            images, official = data.expect.images, data.expect.counts.get("train")
            if isinstance(official, int) and not study.splitting_of(name).validation:
                images = official
            statistics[name] = DataStatistics(images, data.expect.classes, shapes, folds=data.folds)
        elif data.source is None:
            missing[name] = data.role
    if missing:
        message = f"The plan needs data that only you can supply: add {option('data', dict.fromkeys(missing, 'SRC'))}."
        if "train" in missing.values():
            message += f" {option('datasets')} chooses among the plan's data sets"
            message += f", and {option('data', 'SRC')} runs on your own instead."
        if "pretraining" in missing.values():
            message += f" {option('trained', {'ARM': 'MODEL'})} takes a trained model in place of pre-training."
        raise UserError("\n".join([message, *describe_expected(study, missing)]))
    for name in sets:
        if name not in statistics:
            statistics[name] = _read_statistics(study, name, begun)
    return statistics


def describe_expected(study: Study, names: Iterable[str]) -> list[str]:
    lines = []
    for name in names:
        expected = study.expected.get(name) or study.plan.data[name].expect
        if expected and expected.about:
            lines.append(f"{name}: {expected.about}")
    return lines


def with_metric_of_task(study: Study, statistics: Mapping[str, DataStatistics]) -> Study:
    """A plan that was written for classes ranks another task by that task's own main metric."""
    tasks = {statistics[name].task for name in study.plan.with_role("train") if name in statistics}
    if len(tasks) != 1:
        return study
    task = TASKS[tasks.pop()]
    is_general = not study.options.metric and study.metric in ("accuracy", "auroc")
    if is_general and study.metric not in task.selecting_metrics:
        return replace(study, metric=task.main_metric)
    if study.metric not in task.metrics:
        raise UserError(f"There is no {study.metric} in {task.name}. Give {option('metric', task.main_metric)}.")
    return study


def noting_other_data(study: Study, statistics: Mapping[str, DataStatistics]) -> Study:
    """The table uses the plan's names, so it must say if what was supplied as `imagenet` is plainly something else."""
    sentences = [study.caveat]
    for name, expected in study.expected.items():
        found = statistics.get(name)
        if not found or not found.classes:
            continue
        fewer, more = sorted((found.images, expected.images))
        if found.differences:
            sentences.append(f"Other data than the plan's {name} ({found.differences}).")
        elif not expected.counts and (found.classes != expected.classes or fewer < _SAME_SIZE * more):
            sentences.append(
                f"Other data than the plan's: {name} has about {found.images:,} training images in {found.classes} "
                f"classes, not {expected.images:,} in {expected.classes}."
            )
    return replace(study, caveat=" ".join(sentences).strip())


def _read_statistics(study: Study, name: str, begun: StudyInfo | None) -> DataStatistics:
    data = study.plan.data[name]
    manifest = study.source_of(name).manifest
    stop_if_fatal(manifest.findings)
    samples = manifest.samples
    differences = _differences(study.expected.get(name), samples)
    content = None if builtin_named(data.source or "") else _digest(samples, begun)
    # A study that has begun with other data goes on, and says so, even if no run has come to that data yet.
    if differences and name not in study.learnt and not _began_with(begun, name, content):
        raise UserError(
            f"This is not the plan's {name} ({differences}). {study.expected[name].about} To run on other data, give "
            f"it without a name, as in {option('data', 'SRC')}, or change `expect` in a copy of the plan."
        )
    held_out, folds = study.splitting_of(name).holdout_site, data.folds
    splits = given_splits(samples, held_out)
    given = Counter(splits)
    usable, count = samples, float(len(samples))
    if study.plan.choose:
        usable = [sample for sample, split in zip(samples, splits, strict=True) if split in (None, "train", "val")]
        count, held_out = len(usable), None
        if set(given) == {None}:
            count *= 1 - FRACTIONS["test"]
    spellings = natural_order({sample.as_stated.site or "" for sample in usable} - {""})
    sites = list({folded(site): site for site in spellings}.values())
    if data.leave_one_site_out and len(sites) < 2:
        raise UserError(
            f"Leaving one site out needs two sites or more, and {name} has {len(sites)}. "
            f"Give a label sheet with a site column, and name that with {option('site_column')} if need be."
        )
    if study.plan.choose and not folds and len(sites) < 2:
        folds = _FOLDS_FOR_CHOOSING
    if not (data.leave_one_site_out or (study.plan.choose and not folds)):
        sites = []
    if sum(map(bool, (folds, sites, held_out))) > 1:
        raise UserError(f"The data set {name}: choose one of folds, leaving one site out, and a held-out site.")
    validates = study.splitting_of(name).validation
    if rounds := folds or len(sites):
        images = _less_validation(count * (1 - 1 / rounds), validates)
    elif set(given) == {None}:
        images = len(samples) * (FRACTIONS["train"] if validates else 1 - FRACTIONS["test"])
    elif given["val"] and given["test"]:
        images = given["train"] + given[None]
    elif given["val"] or given["test"] or data.role == "external":
        images = _less_validation(given["train"] + given[None], validates)
    else:
        raise UserError(f"{data.source} marks no image for testing. Mark some, or add {option('folds', 5)}.")
    classes = len(classes_of(manifest, samples))
    shapes = sample_shapes(samples)
    return DataStatistics(round(images), classes, shapes, sites, folds, manifest.task, content, differences)


def _began_with(begun: StudyInfo | None, name: str, content: str | None) -> bool:
    for run in begun.runs.values() if begun else ():
        recorded = run.tests.get(f"data set {name}")
        if recorded and recorded.get("content") == content:
            return True
    return False


def _differences(expected: Expected | None, samples: list[Sample]) -> str:
    """In words. The table would set the scores beside a paper's, under the plan's name for the data."""
    if not (expected and expected.counts):
        return ""
    splits = settled_splits(samples, SplitOptions.parse({"test_on_val": True}))
    differences = []
    for split, count in expected.counts.items():
        own = [sample for sample, one in zip(samples, splits, strict=True) if split in ("all", one)]
        classes = len({sample.label_text for sample in own})
        if not own or count not in (len(own), "some") or classes != expected.classes:
            differences.append(f"{split}: {len(own):,} images in {classes} classes, not {count} in {expected.classes}")
    return "; ".join(differences)


def _digest(samples: list[Sample], begun: StudyInfo | None) -> str:
    """Of every name, label, patient, site and split, and of a few pictures.

    An earlier release may have found no patients or no sites, and other fingerprints. A study that it has `begun` goes
    on knowing the source by the digest of that time.
    """
    recorded: set[str | None] = set()
    if begun:
        for run in begun.runs.values():
            recorded.update(test.get("content") for test in run.tests.values())
    pictures = [scanned.fingerprints for scanned in scan_a_sample(samples) if scanned]
    digests = []
    for with_patients, with_sites in product((True, False), repeat=2):
        names = hashlib.sha256()
        for sample in samples:
            one = sample.as_stated
            patient = one.patient if with_patients else None
            site = one.site if with_sites else None
            label = None if one.label is None else one.label_text  # An image may have none of several labels.
            names.update(ascii((one.id, label, patient, site, one.split)).encode())
        for release in (0, -1):
            digest = names.copy()
            digest.update("".join(fingerprints[release] for fingerprints in pictures).encode())
            digests.append(digest.hexdigest()[:16])
            if not recorded or digests[-1] in recorded:
                return digests[-1]
    return digests[0]


def _less_validation(images: float, validates: bool) -> float:
    if not validates:
        return images
    return images * (1 - validation_fraction(max(round(images), 1)))
