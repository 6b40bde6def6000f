"""The faults of a split data set that would spoil a result: in its labels, its patients, and copies of a picture."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence

from visionmlp.config.data import SplitOptions
from visionmlp.core.errors import counted, listed
from visionmlp.core.findings import Finding
from visionmlp.core.intensity import AS_IS
from visionmlp.core.naming import option
from visionmlp.data.copies.thumbnails import SMALLEST_SIDE
from visionmlp.data.manifest import SPLITS, Sample
from visionmlp.data.scanning import Scan
from visionmlp.data.sources.arrays import LooksNormalised
from visionmlp.data.sources.source import Source
from visionmlp.tasks import Task
from visionmlp.tasks.labels import Label


def check_source(source: Source, has_intensity_rule: bool) -> Iterator[Finding]:
    """What its reader found. A rule for the values says that the negative ones are meant."""
    for finding in source.manifest.findings:
        if not isinstance(finding, LooksNormalised):
            yield finding
        elif not has_intensity_rule:
            remedy = f"If the values are meant, add {option('intensity', AS_IS)}."
            yield Finding(f"{finding.summary} {remedy}", fatal=source.for_new_run)


def check_split(
    origin: str, samples: Sequence[Sample], splits: Sequence[str], splitting: SplitOptions, task: Task
) -> Iterator[Finding]:
    yield from _check_labels(origin, samples, splits, task, splitting.validation)
    suspected = [row for row, sample in enumerate(samples) if sample.is_suspected]
    if shared := _patients_with_several(
        [samples[row] for row in suspected], [splits[row] for row in suspected], "unused"
    ):
        remedy = option("patient_column", "none")
        if splitting.holdout_site:
            remedy = option("patients_per_site", True)
        summary = (
            f"The split has {counted(len(shared), 'suspected patient')} in several splits, so their test images count "
            f"as seen. If they are different people, add {remedy}:"
        )
        yield Finding(summary, shared)
    samples = [sample.as_stated if sample.is_suspected else sample for sample in samples]
    yield from _check_patients(samples, splits, splitting)
    if mixed := _patients_with_several(samples, [task.labels.of_patient(sample.label) for sample in samples]):
        summary = f"Found {counted(len(mixed), 'patient')} with several labels. Each image keeps its own:"
        yield Finding(summary, mixed)


def _check_labels(
    origin: str, samples: Sequence[Sample], splits: Sequence[str], task: Task, validates: bool
) -> Iterator[Finding]:
    labels: dict[str, list[Label]] = {split: [] for split in SPLITS}
    for split, sample in zip(splits, samples, strict=True):
        if split in labels:
            labels[split].append(sample.label)
    if not any(labels.values()):
        yield Finding(f"{origin} has no readable image.", fatal=True)
        return
    if not labels["train"]:
        yield Finding(f"{origin} has no training images: all are marked for validation or test.", fatal=True)
        return
    findings = list(task.labels.check_training(origin, labels["train"], task.classes))
    yield from findings
    if any(finding.fatal for finding in findings):
        return
    if validates and not labels["val"]:
        summary = f"{origin} is too small to set a validation split aside."
        yield Finding(f"{summary} Some class needs two different pictures, from different patients.", fatal=True)
        return
    if validates and not labels["test"]:
        yield Finding(f"{origin} has no test split. Its validation split selects the model, so scores on it flatter.")
    for split, name in (("val", "validation"), ("test", "test")):
        lacking = task.labels.lacking(labels[split], task.classes)
        if labels[split] and lacking:
            yield Finding(f"The {name} split has no image of {listed(lacking)}.")


def _check_patients(samples: Sequence[Sample], splits: Sequence[str], splitting: SplitOptions) -> Iterator[Finding]:
    at_sites = _patients_with_several(samples, [sample.site for sample in samples])
    if shared := _patients_with_several(samples, splits, ignored="unused"):
        summary = f"The split has {counted(len(shared), 'patient')} in several splits, which flatters the scores"
        if not splitting.allow_shared_patients:
            if any(sample.split for sample in samples):
                summary += f". Fix it, let {option('split_column', 'none')} make a new one,"
            else:
                summary += ". Fix the sheet,"
            summary += f" or insist with {option('allow_shared_patients', True)}"
            if at_sites:
                summary += f". If each site numbers its own patients, add {option('patients_per_site', True)}"
        yield Finding(f"{summary}:", shared, fatal=not splitting.allow_shared_patients)
    if at_sites:
        summary = f"Found {counted(len(at_sites), 'patient id')} at several sites. Each counts as one person"
        yield Finding(f"{summary}, unless you add {option('patients_per_site', True)}:", at_sites)


def _patients_with_several(samples: Sequence[Sample], values: Sequence[str | None], ignored: str = "") -> list[str]:
    by_patient = defaultdict(set)
    for sample, value in zip(samples, values, strict=True):
        if sample.patient and value and value != ignored:
            by_patient[sample.patient].add(value)
    return [f"patient {patient}: {listed(sorted(own))}" for patient, own in by_patient.items() if len(own) > 1]


def copy_groups(scanned: Scan) -> list[str]:
    """For each image, a key that it shares with all its copies."""
    keys = {}
    for group in scanned.near_copies.groups:
        keys.update(dict.fromkeys(group, group[0]))
    return [keys.get(picture, picture) for picture in scanned.fingerprints]


def not_checked_for_near_copies(scanned: Scan) -> str:
    """Which pictures were too small to judge, in words, or nothing."""
    small = sum(picture not in scanned.thumbnails for picture in scanned.fingerprints)
    if not small:
        return ""
    which = "pictures"
    if scanned.thumbnails:
        which = f"{small:,} of {len(scanned.fingerprints):,} pictures"
    return f"{which} under {SMALLEST_SIDE} px: their near copies were not looked for"


def check_copies(scanned: Scan, splits: Sequence[str]) -> Iterator[Finding]:
    pictures = scanned.fingerprints
    yield from _check_groups(scanned.samples, splits, _sharing(pictures), "identical pictures", " = ")
    near = []
    for rows in _sharing(copy_groups(scanned)):
        if len({pictures[row] for row in rows}) > 1:
            near.append(rows)
    yield from _check_groups(scanned.samples, splits, near, "near copies", " ~ ")
    for chain in map(set, scanned.near_copies.chains):
        names = [sample.id for sample, picture in zip(scanned.samples, pictures, strict=True) if picture in chain]
        summary = (
            f"{counted(len(names), 'picture')} look like near copies of one another, too many to keep together in a "
            "split. If they show one subject, as a video's frames do, give them one patient id, or the scores flatter:"
        )
        yield Finding(summary, [listed(names)])


def _sharing(keys: Sequence[Hashable]) -> list[list[int]]:
    """The rows of each key that occurs more than once."""
    counts = Counter(keys)
    rows = defaultdict(list)
    for row, key in enumerate(keys):
        if counts[key] > 1:
            rows[key].append(row)
    return list(rows.values())


def _check_groups(
    samples: Sequence[Sample], splits: Sequence[str], groups: list[list[int]], kind: str, sign: str
) -> Iterator[Finding]:
    if not groups:
        return
    noun = "pair" if set(map(len, groups)) == {2} else "group"
    cases = []
    for rows in groups:
        cases.append(sign.join(samples[row].id for row in rows))
    yield Finding(f"Found {counted(len(cases), noun)} of {kind}:", cases)
    faults: dict[str, Sequence[str | None]] = {
        "with different labels": [sample.label_text for sample in samples],
        "under different patient ids": [sample.patient for sample in samples],
        "across splits, whose test images count as seen": splits,
    }
    for fault, values in faults.items():
        cases = []
        for rows in groups:
            if len({values[row] for row in rows} - {"unused", None}) > 1:
                cases.append(sign.join(f"{samples[row].id} ({values[row]})" for row in rows))
        if cases:
            yield Finding(f"Found {counted(len(cases), noun)} of {kind} {fault}:", cases)
