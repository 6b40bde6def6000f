"""Seeded, stratified splits that keep a patient, and all copies of a picture, on one side."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from visionmlp.config.data import SplitOptions
from visionmlp.core.errors import UserError, listed
from visionmlp.core.naming import option
from visionmlp.core.spelling import natural_order, plain
from visionmlp.data.manifest import Sample
from visionmlp.data.sources.patients import linked_rows
from visionmlp.data.splits.record import EXCLUDED, SplitRecord

FRACTIONS = {"train": 0.7, "val": 0.1, "test": 0.2}  # MedMLP's
_MOST_CUT_FOR_VALIDATION = 5000


class SplitKeys(NamedTuple):
    """All that a draw depends on, with an entry for each image."""

    strata: Sequence[str]
    patients: Sequence[str | None]
    pictures: Sequence[str]  # the first release's fingerprints, which decide the order of the draw
    copies: Sequence[str] = ()  # a key that an image shares with its copies; by default, its fingerprint
    sure_patients: Sequence[str | None] = ()  # if some of the patients are only suspected: without those
    for_new_run: bool = False  # It stops where the suspected ones are too few. A stopped run goes on without them.


def given_splits(samples: Sequence[Sample], holdout_site: str | None) -> list[str | None]:
    """Each sample's split as far as the source and the user settle it. None is open; "unused" belongs to no split."""
    if holdout_site is None:
        return [sample.split for sample in samples]
    setting = option("holdout_site")
    sites = natural_order({sample.site for sample in samples if sample.site})
    if not sites:
        raise UserError(f"{setting} needs a label sheet with a site column. Name it with {option('site_column')}.")
    held = {name for name in sites if plain(name) == plain(holdout_site)}
    if not held:
        raise UserError(f"{setting}: no image comes from {holdout_site!r}. The sites are {listed(sites)}.")
    if len(held) == len(sites):
        raise UserError(f"{setting}: {sites[0]!r} is the only site, which leaves nothing to train on.")
    splits: list[str | None] = []
    for sample in samples:
        if sample.site in held:
            splits.append("test")
        elif sample.split == "test":
            splits.append("unused")
        else:
            splits.append(sample.split or "train")
    return splits


def settled_splits(samples: Sequence[Sample], options: SplitOptions) -> list[str | None]:
    """The given splits as a run takes them. Folds take no notice of any."""
    if options.fold:
        return [None] * len(samples)
    given = given_splits(samples, options.holdout_site)
    if (options.test_on_val or not options.validation) and "test" not in given:
        return ["test" if split == "val" else split for split in given]
    return given


def stored_splits(samples: Sequence[Sample], stored: SplitRecord, options: SplitOptions) -> list[str]:
    """Each sample's split in a run that resumes, whatever a draw would give today.

    A sample that is new, or that the source now marks otherwise, gets a split that shows as a change.
    """
    before = {row.id: row.split for row in stored.rows}
    splits = []
    samples = [sample.as_stated for sample in samples]
    for sample, given in zip(samples, settled_splits(samples, options), strict=True):
        was = before.get(sample.id)
        if was == EXCLUDED:
            splits.append("unused")
        elif was and (given is None or options.holdout_site or (given, was) == ("train", "val")):
            splits.append(was)
        else:
            splits.append(given or "train")
    return splits


def copies_of_held_out(samples: Sequence[Sample], keys: SplitKeys, options: SplitOptions) -> list[int]:
    """The rows of the training sites that show a picture of the held-out site."""
    if options.holdout_site is None:
        return []
    given = given_splits(samples, options.holdout_site)
    held_out = {keys.copies[row] for row, split in enumerate(given) if split == "test"}
    return [row for row, split in enumerate(given) if split in ("train", "val") and keys.copies[row] in held_out]


def spared_rows(samples: Sequence[Sample], keys: SplitKeys, options: SplitOptions) -> list[int]:
    """The images that a later `train` will test on, or leave unused."""
    if not options.spares_test:
        return []
    of_train = SplitOptions.parse({"holdout_site": options.spared_site, "split_seed": options.spared_seed})
    later = draw_splits(samples, keys, of_train)
    return [row for row, split in enumerate(later) if split not in ("train", "val")]


def unused_validation_rows(samples: Sequence[Sample], options: SplitOptions) -> list[int]:
    """A source's own validation images are not among its training images, so a run without validation leaves them."""
    if options.validation:
        return []
    return [row for row, split in enumerate(settled_splits(samples, options)) if split == "val"]


def draw_splits(
    samples: Sequence[Sample], keys: SplitKeys, options: SplitOptions, left_out: Iterable[int] = ()
) -> list[str]:
    """Each sample's split."""
    given, seed = settled_splits(samples, options), options.split_seed
    if options.fold:
        tested, count = options.fold
        for row, fold in enumerate(draw_folds(range(len(keys.strata)), keys, count, seed)):
            given[row] = "test" if fold == tested else "train"
    for row in left_out:
        given[row] = "unused"
    splits = assign_splits(keys, given, seed)
    if options.validation:
        return splits
    return ["train" if split == "val" else split for split in splits]  # So the test images are the same either way.


def beyond_fraction(keys: SplitKeys, splits: Sequence[str], fraction: float, seed: int) -> list[int]:
    """The training rows to leave out, so that about `fraction` of each class stays. Patients stay or go whole."""
    if fraction == 1:
        return []
    rows = [row for row, split in enumerate(splits) if split == "train"]
    drawn = _draw(rows, keys._replace(for_new_run=False), {"train": fraction, "out": 1 - fraction}, f"share {seed}")
    return [row for row in rows if drawn[row] == "out"]


def validation_fraction(training_images: int) -> float:
    return min(FRACTIONS["val"], _MOST_CUT_FOR_VALIDATION / training_images)


def assign_splits(keys: SplitKeys, given: Sequence[str | None], seed: int) -> list[str]:
    """Split 7:1:2 where nothing is given. Where no validation split is, cut it from the training split."""
    splits = [split or "train" for split in given]
    rows = [row for row, split in enumerate(splits) if split == "train"]
    if "val" in given or not rows:
        return splits
    cut = validation_fraction(len(rows))
    fractions = {"train": 1 - cut, "val": cut} if any(given) else FRACTIONS
    for row, split in _draw(rows, keys, fractions, str(seed)).items():
        splits[row] = split
    return splits


def draw_folds(rows: Sequence[int], keys: SplitKeys, folds: int, seed: int) -> list[int]:
    """Each row's fold, from 1 up."""
    fractions = {str(number): 1 / folds for number in range(1, folds + 1)}
    drawn = _draw(rows, keys, fractions, f"folds {seed}")
    if drawn and len(set(drawn.values())) < folds:
        raise UserError(f"There are too few patients or different pictures for {folds} folds. Ask for fewer.")
    return [int(drawn[row]) for row in rows]


def _draw(rows: Sequence[int], keys: SplitKeys, fractions: Mapping[str, float], seed: str) -> dict[int, str]:
    # A group's place in the draw depends on the seed and its pictures, and not on file names or a library's generator.
    def sort_key(group: list[int]) -> bytes:
        return hashlib.sha256(f"{seed} {min(map(keys.pictures.__getitem__, group))}".encode()).digest()

    groups = linked_rows(rows, (keys.copies or keys.pictures, keys.patients))
    drawn = _allocate(sorted(groups, key=sort_key), keys.strata, fractions)
    if keys.sure_patients and len(set(drawn.values())) < len(fractions):
        if keys.for_new_run:
            raise UserError(
                f"The suspected patients are too few to be divided in {len(fractions)}. "
                f"If they are not patients, add {option('patient_column', 'none')}."
            )
        return _draw(rows, keys._replace(patients=keys.sure_patients, sure_patients=()), fractions, seed)
    return drawn


def _allocate(groups: list[list[int]], labels: Sequence[str], fractions: Mapping[str, float]) -> dict[int, str]:
    """Class by class, give each group to the split that is furthest below the number of images that it should get."""
    totals = Counter(labels[row] for row in chain.from_iterable(groups))
    rarest_first = sorted(totals, key=lambda label: (totals[label], label))
    rank = {label: place for place, label in enumerate(rarest_first)}
    strata = defaultdict(list)
    for group in groups:  # A patient with several labels counts under the rarest.
        strata[min(rank[labels[row]] for row in group)].append(group)

    splits, drawn = list(fractions), {}
    first = splits[0]  # The training split, which must get every class before another split does.
    filled: dict[str, Counter[str]] = defaultdict(Counter)  # by class and split
    for label in rarest_first:
        counts = filled[label]
        # Groups too large for the smallest split go first, while the large splits have room for them.
        large = max(1, totals[label] * min(fractions.values()))
        stratum = sorted(strata[rank[label]], key=lambda group: -max(len(group), large))
        for place, group in enumerate(stratum):
            own = [labels[row] for row in group]
            empty = [split for split in splits if not counts[split]]
            if not all(filled[name][first] for name in own):
                split = first
            elif len(stratum) - place <= len(empty):  # A rare class reaches every split that it can.
                split = empty[0]
            else:
                # Counting half of the group as added already keeps a small split from being overfilled.
                half = own.count(label) / 2
                fullness = [(counts[split] + half) / fraction for split, fraction in fractions.items()]
                split = splits[fullness.index(min(fullness))]
            for row in group:
                filled[labels[row]][split] += 1
                drawn[row] = split
    return drawn
