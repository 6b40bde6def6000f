"""The faults of a split data set that would spoil a result."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence

from visionmlp.config.data import SplitOptions
from visionmlp.core.errors import counted, listed
from visionmlp.core.naming import option
from visionmlp.data.findings import Finding
from visionmlp.data.labels import labels_of
from visionmlp.data.manifest import SPLITS, Sample


def sharing(keys: Iterable[Hashable | None]) -> list[list[int]]:
    """The rows of each key that occurs more than once."""
    keys = list(keys)
    repeated = {key for key, count in Counter(keys).items() if count > 1 and key is not None}
    rows = defaultdict(list)
    for row, key in enumerate(keys):
        if key in repeated:
            rows[key].append(row)
    return list(rows.values())


def check_patients(samples: Sequence[Sample], splits: Sequence[str], splitting: SplitOptions) -> Iterator[Finding]:
    patients = sharing(sample.patient for sample in samples)

    def with_several(values: Sequence[str | None], ignored: str | None = None) -> list[str]:
        cases = []
        for rows in patients:
            own = {values[row] or "" for row in rows} - {"", ignored}
            if len(own) > 1:
                cases.append(f"patient {samples[rows[0]].patient}: {listed(sorted(own))}")
        return cases

    at_sites = with_several([sample.site for sample in samples])
    if shared := with_several(splits, "unused"):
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
    if mixed := with_several(labels_of(samples)):
        summary = f"Found {counted(len(mixed), 'patient')} with several labels. Each image keeps its own:"
        yield Finding(summary, mixed)


def check_classes(
    source: str, samples: Sequence[Sample], splits: Sequence[str], classes: Sequence[str]
) -> Iterator[Finding]:
    counts = Counter(zip(splits, labels_of(samples), strict=True))
    lacking = {split: [name for name in classes if not counts[split, name]] for split in SPLITS}
    is_empty = {split: len(lacking[split]) == len(classes) for split in SPLITS}
    if not classes:
        yield Finding(f"{source} has no readable image.", fatal=True)
    elif len(classes) == 1:
        summary = f"{source} has only one class, {classes[0]!r}, and training needs at least two."
        yield Finding(f"{summary} Give the folder that holds all class folders, or the label sheet.", fatal=True)
    elif is_empty["train"]:
        yield Finding(f"{source} has no training images: all are marked for validation or test.", fatal=True)
    elif lacking["train"]:
        summary = f"The training split has no image of {listed(lacking['train'])}, which other splits have."
        yield Finding(
            f"{summary} Add some, or rename the label with {option('label_map', {'FROM': 'TO'})}.", fatal=True
        )
    elif is_empty["val"]:
        summary = f"{source} is too small to set a validation split aside."
        yield Finding(f"{summary} Some class needs two different pictures, from different patients.", fatal=True)
    else:
        if is_empty["test"]:
            summary = f"{source} has no test split."
            yield Finding(f"{summary} Its validation split selects the model, so scores on it flatter.")
        for split, name in (("val", "validation"), ("test", "test")):
            if lacking[split] and not is_empty[split]:
                yield Finding(f"The {name} split has no image of {listed(lacking[split])}.")
