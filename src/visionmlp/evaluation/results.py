"""The content of metrics.json."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from visionmlp.evaluation.sets import PredictedSet
from visionmlp.inference import Classifier
from visionmlp.tasks.classification import curves
from visionmlp.tasks.classification.metrics import Scores, score
from visionmlp.tasks.estimate import CONFIDENCE, Estimate, differences, mean_over_sets
from visionmlp.tasks.outcomes import Outcomes, Task
from visionmlp.tasks.resampling import Resampling
from visionmlp.version import __version__

FORMAT_VERSION = 1

Figures = Mapping[str, Estimate]


@dataclass(frozen=True)
class Scorer:
    task: Task
    resamples: int
    seed: int

    def __call__(self, outcomes: Outcomes, name: str) -> Scores:
        """Equal patients and an equal `name` give the same resamples, which pairs two models; other names, others."""
        seed = [self.seed, zlib.crc32(name.encode("utf-8", "backslashreplace"))]
        return score(outcomes, self.task, Resampling(outcomes.patients, self.resamples, seed))

    def group(self, outcomes: Outcomes, name: str) -> dict[str, Any]:
        return {"count": len(outcomes), "metrics": _stored(self(outcomes, name).overall)}


def build_results(sets: Sequence[PredictedSet], scorer: Scorer, stated_kind: str | None) -> dict[str, Any]:
    task = scorer.task
    described, figures = [], []
    for one in sets:
        scores = scorer(one.outcomes, one.name)
        described.append(_describe_set(one, scores, scorer))
        figures.append(scores.overall)
    models = {one.model: one.classifier for one in sets}
    pairs = _compare(sets, figures, scorer)
    return {
        "format_version": FORMAT_VERSION,
        "visionmlp_version": __version__,
        "classes": list(task.classes),
        "positive_class": None if task.positive is None else task.classes[task.positive],
        "stated_kind": stated_kind,
        "intervals": {"confidence": CONFIDENCE, "resamples": scorer.resamples, "seed": scorer.seed},
        "models": [_describe_model(name, classifier) for name, classifier in models.items()],
        "sets": described,
        "means": _means([({"model": s.model, "kind": s.kind}, s.name, f) for s, f in zip(sets, figures, strict=True)]),
        "comparisons": [{**key, "set": name, "count": n, "metrics": _stored(found)} for key, name, found, n in pairs],
        "mean_comparisons": _means([pair[:3] for pair in pairs]),
    }


def _stored(figures: Figures) -> dict[str, Any]:
    return {name: estimate.to_dict() for name, estimate in figures.items()}


def _describe_model(name: str, classifier: Classifier) -> dict[str, Any]:
    return {
        "name": name,
        "path": str(classifier.path),
        "prediction_rule": classifier.calibration.rule(),
        "calibration": classifier.calibration.to_dict(),
        "preprocessing": classifier.preprocessing.to_dict(),
        "flips": classifier.flips,
        **classifier.about,
    }


def _describe_set(one: PredictedSet, scores: Scores, scorer: Scorer) -> dict[str, Any]:
    outcomes, task, samples = one.outcomes, scorer.task, one.samples
    has_id = np.array([sample.patient is not None for sample in samples])
    unseen = np.flatnonzero(~(one.seen_pictures | one.seen_patients))
    counts = np.bincount(outcomes.labels, minlength=len(task.classes))
    seen = {"pictures": int(one.seen_pictures.sum()), "images_of_patients": int(one.seen_patients.sum())}
    return {
        "model": one.model,
        "set": one.name,
        "source": one.source,
        "split": one.data.chosen,
        "kind": one.kind,
        "count": len(outcomes),
        "patients": _count_patients(outcomes, has_id),
        "metrics": _stored(scores.overall),
        "sites": _describe_sites(one, has_id, scorer),
        "per_patient": _per_patient(one, outcomes, scorer, one.name) if has_id.any() else None,
        "seen": None if one.classifier.run is None else seen,
        "without_seen": scorer.group(outcomes.take(unseen), one.name) if 0 < len(unseen) < len(outcomes) else None,
        "excluded": [{"id": name, "reason": reason} for name, reason in one.data.excluded],
        "by_class": [
            {"class": name, "count": int(count), "metrics": _stored(own)}
            for name, count, own in zip(task.classes, counts, scores.by_class, strict=True)
        ],
        "confusion": curves.confusion(outcomes, task),
        "roc": curves.roc(outcomes, task),
        "reliability": curves.reliability(outcomes, task),
    }


def _count_patients(outcomes: Outcomes, has_id: np.ndarray) -> int | None:
    return len(np.unique(outcomes.patients)) if has_id.any() else None


def _per_patient(one: PredictedSet, outcomes: Outcomes, scorer: Scorer, name: str) -> dict[str, Any]:
    calibration = one.classifier.calibration
    return scorer.group(outcomes.by_patient(lambda means: calibration.decide(means, scorer.task.classes)), name)


def _describe_sites(one: PredictedSet, has_id: np.ndarray, scorer: Scorer) -> list[dict[str, Any]]:
    rows_at: dict[str | None, list[int]] = {}
    for row, sample in enumerate(one.samples):
        rows_at.setdefault(sample.site, []).append(row)
    if set(rows_at) == {None}:
        return []
    sites = []
    for site in sorted(rows_at, key=lambda site: (site is None, site)):
        rows = np.array(rows_at[site])
        outcomes, name = one.outcomes.take(rows), one.name if len(rows_at) == 1 else f"{one.name}/{site}"
        patients = _count_patients(outcomes, has_id[rows])
        per_patient = _per_patient(one, outcomes, scorer, name) if patients else None
        sites.append({"site": site, "patients": patients, **scorer.group(outcomes, name), "per_patient": per_patient})
    return sites


def _means(entries: Sequence[tuple[dict[str, str], str, Figures]]) -> list[dict[str, Any]]:
    """For each key, such as a model and a kind, that has several sets: the mean, and how many sets it is over."""
    groups: dict[tuple[tuple[str, str], ...], list[tuple[str, Figures]]] = {}
    for key, name, figures in entries:
        groups.setdefault(tuple(key.items()), []).append((name, figures))
    means = []
    for items, members in groups.items():
        if len(members) < 2:
            continue
        metrics = {}
        for metric in dict.fromkeys(metric for _, figures in members for metric in figures):
            defined = [f[metric] for _, f in members if metric in f and f[metric].undefined is None]
            metrics[metric] = mean_over_sets(defined).to_dict() | {"sets": len(defined)}
        means.append({**dict(items), "sets": [name for name, _ in members], "metrics": metrics})
    return means


def _compare(
    sets: Sequence[PredictedSet], figures: Sequence[Figures], scorer: Scorer
) -> list[tuple[dict[str, str], str, Figures, int]]:
    """Each later model minus the first, on the images that both were scored on."""
    pairs: list[tuple[dict[str, str], str, Figures, int]] = []
    scored = list(zip(sets, figures, strict=True))
    for other, own in scored:
        for base, base_own in scored:
            if not (base.model == sets[0].model != other.model and base.source == other.source):
                continue
            ids, base_ids = ([sample.id for sample in one.samples] for one in (other, base))
            common, rows, base_rows = np.intersect1d(ids, base_ids, return_indices=True)
            if not len(common):
                continue
            first, second = own, base_own
            same_patients = np.array_equal(other.outcomes.patients, base.outcomes.patients)
            if ids != base_ids or other.name != base.name or not same_patients:
                both = other.outcomes.take(rows), base.outcomes.take(base_rows)
                # A run reads its own source with its own columns, so one model alone may know the patients.
                patients = min((one.patients for one in both[::-1]), key=lambda numbers: len(np.unique(numbers)))
                first, second = (scorer(replace(one, patients=patients), other.name).overall for one in both)
            key = {
                "model": other.model,
                "against": base.model,
                "kind": other.kind if other.kind == base.kind else "mixed",
            }
            pairs.append((key, max(other.name, base.name, key=len), differences(first, second), len(common)))
    return pairs
