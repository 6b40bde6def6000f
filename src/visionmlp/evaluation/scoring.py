"""From predictions to the scores of each set, site and pair of models."""

import csv
import json
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, product
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from visionmlp.artifacts import scores as stored
from visionmlp.artifacts.describing import section
from visionmlp.artifacts.migrations import NEWEST
from visionmlp.artifacts.run_folder import RunFolder
from visionmlp.config.commands import EvaluateOptions
from visionmlp.core.files import reading
from visionmlp.evaluation.sets import PredictedSet
from visionmlp.evaluation.subgroups import Grouping, groupings_for
from visionmlp.tasks import MODEL_METRICS, Calibration, Task
from visionmlp.tasks.estimate import CONFIDENCE, Estimate, Resampling, differences, mean_over_sets
from visionmlp.tasks.outcomes import DECISIONS, Outcomes
from visionmlp.version import __version__

Estimates = Mapping[str, Estimate]


class _Entry(NamedTuple):
    """The metrics of a model on a set, or their differences from those of the model `against`."""

    model: str
    against: str | None
    kind: str
    set: str
    estimates: Estimates
    all_seen: bool


@dataclass(frozen=True)
class _Scoring:
    task: Task
    options: EvaluateOptions
    groupings: Sequence[Grouping]

    def resampling(self, outcomes: Outcomes, name: str) -> Resampling:
        """Two models get the same resamples of a set, which pairs them. Sets with other names get independent ones."""
        seed = [self.options.seed, zlib.crc32(name.encode("utf-8", "backslashreplace"))]
        return Resampling(outcomes.patients, self.options.resamples, seed)

    def estimates(self, outcomes: Outcomes, name: str) -> Estimates:
        return self.task.score(outcomes, self.resampling(outcomes, name))

    def group(self, outcomes: Outcomes, name: str) -> stored.GroupScores:
        return stored.GroupScores(count=len(outcomes), metrics=_stored(self.estimates(outcomes, name)))

    def of_set(self, whole: PredictedSet) -> tuple[stored.SetScores, Estimates]:
        one = unseen_part(whole)
        task, outcomes, data = self.task, one.outcomes, one.data
        scorer = task.scorer(task, outcomes, self.resampling(outcomes, one.name))
        estimates = scorer.estimates()
        by_class = []
        for name, (count, own) in zip(task.classes, scorer.by_class(), strict=False):
            by_class.append(stored.ClassScores.model_validate({"class": name, "count": count, "metrics": _stored(own)}))
        # A subgroup that is the whole set, a site or another subgroup gets its resamples, and so the same intervals.
        names = {tuple(rows): name for _, rows, name in _sites_of(one)} | {tuple(range(len(outcomes))): one.name}
        subgroups = []
        for grouping in self.groupings:
            for group, rows in grouping.divide(one.samples):
                scores = self.part(one, rows, names.setdefault(tuple(rows), f"{one.name}/{grouping.column}/{group}"))
                subgroups.append(stored.SubgroupScores(column=grouping.column, group=group, **scores))
        every_row = np.arange(len(outcomes))
        without_seen = with_seen = seen = None
        if len(outcomes) < len(whole.outcomes):
            without_seen = stored.GroupScores(count=len(outcomes), metrics=_stored(estimates))
            with_seen = stored.GroupScores(**self.part(whole, np.arange(len(whole.outcomes)), one.name))
        if one.seen:  # A flag that is not set is left out of the file.
            flags = {"is_partial": one.seen.is_partial, "by_calibration": bool(one.seen.calibrations)}
            flags |= {"as_whole": data.is_seen_as_whole, "misses_near_copies": data.misses_near_copies}
            counts = {"pictures": whole.data.seen_pictures.sum(), "images_of_patients": whole.data.seen_patients.sum()}
            seen = stored.SeenCounts(**counts, **dict(filter(itemgetter(1), flags.items())))
        described = stored.SetScores(
            model=one.model,
            set=one.name,
            source=one.source,
            split=data.chosen,
            kind=one.kind,
            count=len(outcomes),
            patients=_count_patients(one, every_row),
            metrics=_stored(estimates),
            sites=self.sites(one),
            per_patient=self.per_patient(one, every_row, one.name),
            seen=seen,
            without_seen=without_seen,
            with_seen=with_seen,
            all_seen=bool(_is_seen(whole).all()),
            two_by_two=self.two_by_two(one),
            excluded=[stored.Excluded(id=name, reason=reason) for name, reason in data.excluded],
            by_class=by_class,
            subgroups=subgroups,
            unfamiliar=None if outcomes.unfamiliar is None else int(outcomes.unfamiliar.sum()),
            kind_is_assumed=one.kind == "external" and data.kind_is_assumed,
            kind_is_stated=data.kind_is_stated,
            **scorer.curves(),
        )
        return described, estimates

    def part(self, one: PredictedSet, rows: np.ndarray, name: str) -> dict[str, Any]:
        """What a site's scores and a subgroup's have in common."""
        metrics = _stored(self.estimates(one.outcomes.take(rows), name))
        return {"count": len(rows), "patients": _count_patients(one, rows), "metrics": metrics}

    def two_by_two(self, one: PredictedSet) -> stored.TwoByTwo | None:
        positives, outcomes = self.task.positive_classes, one.outcomes
        if not positives or DECISIONS in outcomes.lacks:
            return None
        two = outcomes.in_two_classes(np.isin(self.task.classes, positives))
        rejections, alarms, misses, hits = np.bincount(2 * two.labels + two.predicted, minlength=4).tolist()
        cut_off = None
        if len(positives) > 1 and not outcomes.has_own_rule:
            cut_off = 0.5
        elif len(positives) > 1 and one.classifier:
            cut_off = one.classifier.calibration.threshold
        return stored.TwoByTwo(
            true_positives=hits,
            false_negatives=misses,
            false_positives=alarms,
            true_negatives=rejections,
            cut_off=cut_off,
        )

    def sites(self, one: PredictedSet) -> list[stored.SiteScores]:
        sites = []
        for site, rows, name in _sites_of(one):
            per_patient = self.per_patient(one, rows, name)
            sites.append(stored.SiteScores(site=site, per_patient=per_patient, **self.part(one, rows, name)))
        return sites

    def per_patient(self, one: PredictedSet, rows: np.ndarray, name: str) -> stored.GroupScores | None:
        # The rule behind a file of predictions is not known, so a patient's mean cannot be judged by it.
        if one.classifier is None or not _count_patients(one, rows):
            return None
        if one.patient_rule:
            return self.group(one.by_patient(rows, self.task, bool(self.options.positive_class))[1], name)
        if one.classifier.card.patient_rule:  # Figures by another rule would pass for that one's.
            return None
        calibration = one.classifier.calibration
        if calibration.thresholds:  # The outcomes are in the first model's order of labels.
            calibration = calibration.reordered(one.classifier.classes, self.task.classes)
        return self.group(self.task.by_patient(one.outcomes.take(rows), calibration), name)


def score_sets(sets: Sequence[PredictedSet], task: Task, options: EvaluateOptions) -> stored.Scores:
    scoring = _Scoring(task, options, groupings_for(options.by, chain(*(one.samples for one in sets)), task))
    models, described, entries = {}, [], []
    for one in sets:
        models[one.model] = _describe_model(one)
        scores, estimates = scoring.of_set(one)
        described.append(scores)
        entries.append(_Entry(one.model, None, one.kind, one.name, estimates, scores.all_seen))
    comparisons, pairs = _compare(sets, entries, scoring)
    return stored.Scores(
        format_version=NEWEST["scores"],
        task=task.name,
        visionmlp_version=__version__,
        classes=list(task.classes),
        positive_class=task.positive_class,
        positive_classes=list(task.positive_classes),
        stated_kind=next((one.kind for one in sets if one.data.kind_is_stated), None),
        intervals=stored.Intervals(confidence=CONFIDENCE, resamples=options.resamples, seed=options.seed),
        models=list(models.values()),
        sets=described,
        means=_means(entries),
        comparisons=comparisons,
        mean_comparisons=_means(pairs),
    )


def unseen_part(one: PredictedSet) -> PredictedSet:
    """The images whose picture and patient are new to the model. If there are none, the whole set."""
    is_seen = _is_seen(one)
    if is_seen.all() or not is_seen.any():
        return one
    rows = np.flatnonzero(~is_seen)
    return replace(one, data=one.data.subset(rows), outcomes=one.outcomes.take(rows))


def _sites_of(one: PredictedSet) -> Iterator[tuple[str | None, np.ndarray, str]]:
    """Each with its rows, and the name of its resamples. The only site gets the set's own, and so its intervals."""
    rows_at: dict[str | None, list[int]] = defaultdict(list)
    for row, sample in enumerate(one.samples):
        rows_at[sample.site].append(row)
    if list(rows_at) != [None]:
        for site in sorted(rows_at, key=lambda site: (site is None, site)):
            yield site, np.array(rows_at[site]), one.name if len(rows_at) == 1 else f"{one.name}/{site}"


def _is_seen(one: PredictedSet) -> np.ndarray:
    return one.data.seen_pictures | one.data.seen_patients


def _stored(estimates: Estimates) -> dict[str, stored.Score]:
    return {name: stored.Score.of(estimate) for name, estimate in estimates.items()}


def _count_patients(one: PredictedSet, rows: np.ndarray) -> int | None:
    if all(one.samples[row].patient is None for row in rows):
        return None
    return len(np.unique(one.outcomes.patients[rows]))


def _describe_model(one: PredictedSet) -> stored.ScoredModel:
    fields: dict[str, Any]
    if one.classifier is None:
        fields = dict.fromkeys(("preprocessing", "resizing", "training"))
        fields |= {"architecture": "a file of predictions", "prediction_rule": "what the file says"}
        fields |= {"flips": False, "parameters": 0, "calibration": Calibration()}
        return stored.ScoredModel(name=one.model, path=str(one.path), **fields)
    card = one.classifier.card
    fields = dict(card) | {"prediction_rule": card.calibration.rule(), "flips": card.test_flips}
    fields["training"] = _with_progress(card.training, one.classifier.run)
    fields["members"] = [member.model_copy(update={"familiarity": None}) for member in card.members]
    fields["thresholds"] = dict(zip(card.classes, card.calibration.thresholds, strict=False))
    return stored.ScoredModel(name=one.model, path=str(one.path), **fields)


def _with_progress(training: Any, run: Path | None) -> Any:
    """An earlier release's card does not say how far its run came, but the run's folder does."""
    if not (run and section(training, "recipe") and (run / "history.csv").is_file()) or "progress" in training:
        return training
    if RunFolder(run).read_info().result:  # Its history may be stale, and the recipe tells its length.
        return training
    with reading(run / "history.csv"):
        *_, last = csv.DictReader((run / "history.csv").read_text("utf-8-sig").splitlines())
    return training | {"progress": {"epochs": json.loads(last["epoch"]), "finished": False}}


def _means(entries: Sequence[_Entry]) -> list[stored.MeanScores]:
    """For each model and kind that has several sets: the mean of each metric, and how many sets that is over."""
    groups = defaultdict(list)
    for entry in entries:
        if not entry.all_seen:
            groups[entry.model, entry.against, entry.kind].append(entry)
    means = []
    for (model, against, kind), members in groups.items():
        if len(members) < 2:
            continue
        metrics = {}
        for name in dict.fromkeys(chain(*(member.estimates for member in members))):
            estimates = [member.estimates[name] for member in members if name in member.estimates]
            defined = sum(estimate.undefined is None for estimate in estimates)
            metrics[name] = stored.Score.of(mean_over_sets(estimates), sets=defined)
        sets = [member.set for member in members]
        means.append(stored.MeanScores(model=model, against=against, kind=kind, sets=sets, metrics=metrics))
    return means


def _compare(
    sets: Sequence[PredictedSet], entries: Sequence[_Entry], scoring: _Scoring
) -> tuple[list[stored.Comparison], list[_Entry]]:
    """Each later model minus the first, on the images that both were scored on and, if there are any, neither saw."""
    scored = list(zip(sets, entries, strict=True))
    comparisons, pairs = [], []
    for (other, other_entry), (base, base_entry) in product(scored, scored):
        if base.model != sets[0].model or other.model == base.model or other.source != base.source:
            continue
        ids, base_ids = [sample.id for sample in other.samples], [sample.id for sample in base.samples]
        common, rows, base_rows = np.intersect1d(ids, base_ids, return_indices=True)
        if not len(common):
            continue
        is_new = ~(_is_seen(other)[rows] | _is_seen(base)[base_rows])
        all_seen = not is_new.any()
        if not all_seen:
            rows, base_rows = rows[is_new], base_rows[is_new]
        first, second = other_entry.estimates, base_entry.estimates
        same_patients = np.array_equal(other.outcomes.patients, base.outcomes.patients)
        same_seen = np.array_equal(_is_seen(other), _is_seen(base))
        if ids != base_ids or other.name != base.name or not (same_patients and same_seen):
            outcomes, base_outcomes = other.outcomes.take(rows), base.outcomes.take(base_rows)
            # A run reads its own source with its own columns, so one model alone may know the patients.
            patients = min(base_outcomes.patients, outcomes.patients, key=lambda own: len(set(own)))
            first = scoring.estimates(replace(outcomes, patients=patients), other.name)
            second = scoring.estimates(replace(base_outcomes, patients=patients), other.name)
        kind = other.kind if other.kind == base.kind else "mixed"
        name = max(other.name, base.name, key=len)
        changes = differences(first, second, MODEL_METRICS)
        pairs.append(_Entry(other.model, base.model, kind, name, changes, all_seen))
        comparisons.append(
            stored.Comparison(
                model=other.model,
                against=base.model,
                kind=kind,
                set=name,
                count=len(rows),
                metrics=_stored(changes),
                all_seen=all_seen,
            )
        )
    return comparisons, pairs
