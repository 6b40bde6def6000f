"""Copies of a picture, identical or near: which images they join, and what is wrong with them."""

from collections.abc import Iterator, Sequence

from visionmlp.core.errors import counted, listed
from visionmlp.data.audit.checks import sharing
from visionmlp.data.copies.thumbnails import SMALLEST_SIDE
from visionmlp.data.findings import Finding
from visionmlp.data.labels import labels_of
from visionmlp.data.scanning import Scan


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
    which = f"{small:,} of {len(scanned.fingerprints):,} pictures" if scanned.thumbnails else "pictures"
    return f"{which} under {SMALLEST_SIDE} px: their near copies were not looked for"


def check_copies(scanned: Scan, splits: Sequence[str]) -> Iterator[Finding]:
    pictures = scanned.fingerprints
    yield from _check_groups(scanned, splits, sharing(pictures), "identical pictures", " = ")
    near = [rows for rows in sharing(copy_groups(scanned)) if len({pictures[row] for row in rows}) > 1]
    yield from _check_groups(scanned, splits, near, "near copies", " ~ ")
    for chain in map(set, scanned.near_copies.chains):
        names = [sample.id for sample, picture in zip(scanned.samples, pictures, strict=True) if picture in chain]
        summary = (
            f"{counted(len(names), 'picture')} look like near copies of one another, too many to keep together in a "
            "split. If they show one subject, as a video's frames do, give them one patient id, or the scores flatter:"
        )
        yield Finding(summary, [listed(names)])


def _check_groups(
    scanned: Scan, splits: Sequence[str], groups: list[list[int]], kind: str, sign: str
) -> Iterator[Finding]:
    samples = scanned.samples
    noun = "pair" if all(len(rows) == 2 for rows in groups) else "group"
    if groups:
        cases = [sign.join(samples[row].id for row in rows) for rows in groups]
        yield Finding(f"Found {counted(len(cases), noun)} of {kind}:", cases)
    faults: dict[str, Sequence[str | None]] = {
        "with different labels": labels_of(samples),
        "under different patient ids": [sample.patient for sample in samples],
        "across splits, which flatters the scores": splits,
    }
    for fault, values in faults.items():
        cases = []
        for rows in groups:
            if len({values[row] for row in rows} - {"unused", None}) > 1:
                cases.append(sign.join(f"{samples[row].id} ({values[row]})" for row in rows))
        if cases:
            yield Finding(f"Found {counted(len(cases), noun)} of {kind} {fault}:", cases)
