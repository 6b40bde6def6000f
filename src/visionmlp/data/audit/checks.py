"""The faults of a split data set that would spoil a result."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence

from visionmlp.config.data import SplitOptions
from visionmlp.core.errors import counted, listed
from visionmlp.data.findings import Finding
from visionmlp.data.labels import labels_of
from visionmlp.data.manifest import PARTS, Sample


def _sharing(keys: Iterable[Hashable | None]) -> list[list[int]]:
    """The rows of each key that occurs more than once."""
    keys = list(keys)
    repeated = {key for key, count in Counter(keys).items() if count > 1 and key is not None}
    rows = defaultdict(list)
    for row, key in enumerate(keys):
        if key in repeated:
            rows[key].append(row)
    return list(rows.values())


def audit_pictures(samples: Sequence[Sample], fingerprints: Sequence[str], parts: Sequence[str]) -> Iterator[Finding]:
    copies = _sharing(fingerprints)
    noun = "pair" if all(len(rows) == 2 for rows in copies) else "group"
    for fault, values in (
        ("", None),
        (" with different labels", labels_of(samples)),
        (" under different patient ids", [sample.patient for sample in samples]),
        (" across parts, which flatters the scores", parts),
    ):
        cases = [
            " = ".join(samples[row].id + ("" if values is None else f" ({values[row]})") for row in rows)
            for rows in copies
            if values is None or len({values[row] for row in rows} - {"unused", None}) > 1
        ]
        if cases:
            yield Finding(f"Found {counted(len(cases), noun)} of identical pictures{fault}:", cases)


def audit_patients(samples: Sequence[Sample], parts: Sequence[str], splitting: SplitOptions) -> Iterator[Finding]:
    patients = _sharing(sample.patient for sample in samples)

    def with_several(values: Sequence[str | None], ignored: str | None = None) -> list[str]:
        found = [(rows[0], {values[row] or "" for row in rows} - {"", ignored}) for rows in patients]
        return [f"patient {samples[row].patient}: {listed(sorted(own))}" for row, own in found if len(own) > 1]

    at_sites = with_several([sample.site for sample in samples])
    if shared := with_several(parts, "unused"):
        summary = f"The split has {counted(len(shared), 'patient')} in several parts, which flatters the scores"
        if not splitting.allow_shared_patients:
            has_column = any(sample.split for sample in samples)
            summary += ". Mend it, let --split-column none make a new one," if has_column else ". Mend the sheet,"
            summary += " or insist with --allow-shared-patients"
            summary += ". If each site numbers its own patients, add --patients-per-site" if at_sites else ""
        yield Finding(f"{summary}:", shared, fatal=not splitting.allow_shared_patients)
    if at_sites:
        summary = f"Found {counted(len(at_sites), 'patient id')} at several sites. Each counts as one person"
        yield Finding(f"{summary}, unless you add --patients-per-site:", at_sites)
    if mixed := with_several(labels_of(samples)):
        summary = f"Found {counted(len(mixed), 'patient')} with several labels. Each image keeps its own:"
        yield Finding(summary, mixed)


def audit_classes(
    source: str, samples: Sequence[Sample], parts: Sequence[str], classes: Sequence[str]
) -> Iterator[Finding]:
    counts = Counter(zip(parts, labels_of(samples), strict=True))
    lacking = {part: [name for name in classes if not counts[part, name]] for part in PARTS}
    is_empty = {part: len(lacking[part]) == len(classes) for part in PARTS}
    if not classes:
        yield Finding(f"{source} has no readable image.", fatal=True)
    elif len(classes) == 1:
        summary = f"{source} has only one class, {classes[0]!r}, and training needs at least two."
        yield Finding(f"{summary} Give the folder that holds all class folders, or the label sheet.", fatal=True)
    elif is_empty["train"]:
        yield Finding(f"{source} has no training images: all are marked for validation or test.", fatal=True)
    elif lacking["train"]:
        summary = f"The training part has no image of {listed(lacking['train'])}, which other parts have."
        yield Finding(f"{summary} Add some, or rename the label with --label-map FROM=TO.", fatal=True)
    elif is_empty["val"]:
        summary = f"{source} is too small to set a validation part aside."
        yield Finding(f"{summary} Some class needs two different pictures, from different patients.", fatal=True)
    else:
        if is_empty["test"]:
            yield Finding(f"{source} has no test part. Its validation part selects the model, so scores on it flatter.")
        for part, name in (("val", "validation"), ("test", "test")):
            if lacking[part] and not is_empty[part]:
                yield Finding(f"The {name} part has no image of {listed(lacking[part])}.")
