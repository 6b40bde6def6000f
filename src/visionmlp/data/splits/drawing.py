"""Seeded, stratified splits that keep a patient, and all copies of a picture, on one side."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from visionmlp.config.data import SplitOptions
from visionmlp.core.errors import UserError, listed
from visionmlp.data.labels import labels_of, match_name, natural_order
from visionmlp.data.manifest import Sample

SHARES = {"train": 0.7, "val": 0.1, "test": 0.2}  # MedMLP's
_MOST_CUT_FOR_VALIDATION = 5000


def given_parts(samples: Sequence[Sample], holdout_site: str | None) -> list[str | None]:
    """Each sample's part as far as the source and the user settle it. None is open; "unused" belongs to no part."""
    if holdout_site is None:
        return [sample.split for sample in samples]
    sites = natural_order({sample.site for sample in samples if sample.site})
    if not sites:
        raise UserError("--holdout-site needs a label sheet with a site column. Name the column with --site-column.")
    site = match_name(holdout_site, sites)
    if site is None:
        raise UserError(f"--holdout-site: no image comes from {holdout_site!r}. The sites are {listed(sites)}.")
    # A site that is also spelt in another case must not stay in the training part.
    held = {name for name in sites if match_name(name, [site])}
    if len(held) == len(sites):
        raise UserError(f"--holdout-site: {site!r} is the only site, which leaves nothing to train on.")
    others = {None: "train", "train": "train", "val": "val", "test": "unused"}
    return ["test" if sample.site in held else others[sample.split] for sample in samples]


def split(samples: Sequence[Sample], fingerprints: Sequence[str], options: SplitOptions, seed: int) -> list[str]:
    """Each sample's part."""
    given = given_parts(samples, options.holdout_site)
    if options.fold:
        given = _fold_parts(samples, fingerprints, *options.fold, seed)
    elif options.test_on_val and "test" not in given:
        given = ["test" if part == "val" else part for part in given]
    return assign_parts(samples, fingerprints, given, seed)


def beyond_share(
    samples: Sequence[Sample], fingerprints: Sequence[str], parts: Sequence[str], share: float, seed: int
) -> frozenset[int]:
    """The training rows to leave out, so that about `share` of each class stays. Patients stay or go whole."""
    if share == 1:
        return frozenset()
    rows = [row for row, part in enumerate(parts) if part == "train"]
    dealt = _draw(rows, samples, fingerprints, {"train": share, "out": 1 - share}, f"share {seed}")
    return frozenset(row for row, part in dealt.items() if part == "out")


def validation_share(training_images: int) -> float:
    return min(SHARES["val"], _MOST_CUT_FOR_VALIDATION / training_images)


def assign_parts(
    samples: Sequence[Sample], fingerprints: Sequence[str], given: Sequence[str | None], seed: int
) -> list[str]:
    """Split 7:1:2 where nothing is given. Where no validation part is, cut it from the training part."""
    parts = [part or "train" for part in given]
    rows = [row for row, part in enumerate(parts) if part == "train"]
    if "val" in given or not rows:
        return parts
    cut = validation_share(len(rows))
    shares = {"train": 1 - cut, "val": cut} if any(given) else SHARES
    for row, part in _draw(rows, samples, fingerprints, shares, str(seed)).items():
        parts[row] = part
    return parts


def _fold_parts(
    samples: Sequence[Sample], fingerprints: Sequence[str], fold: int, folds: int, seed: int
) -> list[str | None]:
    shares = {str(number): 1 / folds for number in range(1, folds + 1)}
    dealt = _draw(range(len(samples)), samples, fingerprints, shares, f"folds {seed}")
    if dealt and len(set(dealt.values())) < folds:
        raise UserError(f"There are too few patients or different pictures for {folds} folds. Ask for fewer.")
    return ["test" if dealt[row] == str(fold) else "train" for row in range(len(samples))]


def _draw(
    rows: Sequence[int], samples: Sequence[Sample], fingerprints: Sequence[str], shares: Mapping[str, float], seed: str
) -> dict[int, str]:
    # A group's place in the draw depends on the seed and its pictures, and not on file names or a library's generator.
    def lot(group: list[int]) -> bytes:
        return hashlib.sha256(f"{seed} {min(map(fingerprints.__getitem__, group))}".encode()).digest()

    groups = sorted(_groups(rows, samples, fingerprints), key=lot)
    return {row: part for group, part in _deal(groups, labels_of(samples), shares) for row in group}


def _groups(rows: Sequence[int], samples: Sequence[Sample], fingerprints: Sequence[str]) -> Iterable[list[int]]:
    """Rows joined by any chain of shared patients and shared pictures."""
    leader = {row: row for row in rows}

    def head(row: int) -> int:
        while leader[row] != row:
            leader[row] = leader[leader[row]]
            row = leader[row]
        return row

    for keys in (fingerprints, [sample.patient for sample in samples]):
        first: dict[str, int] = {}
        for row in rows:
            if (key := keys[row]) is not None and (other := first.setdefault(key, row)) != row:
                leader[head(row)] = head(other)
    groups = defaultdict(list)
    for row in rows:
        groups[head(row)].append(row)
    return groups.values()


def _deal(
    groups: list[list[int]], labels: Sequence[str], shares: Mapping[str, float]
) -> Iterable[tuple[list[int], str]]:
    """Class by class, give each group to the part that is furthest below its share, as seats go to parties."""
    totals = Counter(labels[row] for group in groups for row in group)
    rarest_first = sorted(totals, key=lambda label: (totals[label], label))
    rank = {label: place for place, label in enumerate(rarest_first)}
    strata: list[list[list[int]]] = [[] for _ in rarest_first]
    for group in groups:  # A patient with several labels counts under the rarest.
        strata[min(rank[labels[row]] for row in group)].append(group)

    first = next(iter(shares))  # It gets every class.
    filled = {label: dict.fromkeys(shares, 0) for label in totals}
    for label, stratum in zip(rarest_first, strata, strict=True):
        counts = filled[label]
        # Groups too large for the smallest part go first, while the large parts have room for them.
        large = max(1, totals[label] * min(shares.values()))
        stratum.sort(key=lambda group: -len(group) if len(group) > large else 0)
        for place, group in enumerate(stratum):
            own = [labels[row] for row in group]
            empty = [part for part, count in counts.items() if not count]
            if not all(filled[name][first] for name in own):
                part = first
            elif len(stratum) - place <= len(empty):  # A rare class reaches every part that it can.
                part = empty[0]
            else:
                half = own.count(label) / 2
                part = min(shares, key=lambda part: (counts[part] + half) / shares[part])
            for name in own:
                filled[name][part] += 1
            yield group, part
