"""The faults of a split data set that would spoil a result."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence

from visionmlp.config.data import SplitOptions
from visionmlp.core.errors import counted, listed
from visionmlp.core.naming import option
from visionmlp.data.findings import Finding
from visionmlp.data.labels import labels_of
from visionmlp.data.manifest import Sample


def sharing(keys: Iterable[Hashable | None]) -> list[list[int]]:
    """The rows of each key that occurs more than once."""
    keys = list(keys)
    repeated = {key for key, count in Counter(keys).items() if count > 1 and key is not None}
    rows = defaultdict(list)
    for row, key in enumerate(keys):
        if key in repeated:
            rows[key].append(row)
    return list(rows.values())


def check_patients(
    samples: Sequence[Sample], splits: Sequence[str], splitting: SplitOptions, has_classes: bool = True
) -> Iterator[Finding]:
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
    if has_classes and (mixed := with_several(labels_of(samples))):
        summary = f"Found {counted(len(mixed), 'patient')} with several labels. Each image keeps its own:"
        yield Finding(summary, mixed)
