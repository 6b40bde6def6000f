"""Class folders: `ROOT/CLASS/...`, or `ROOT/SPLIT/CLASS/...`. Other sources' images may lie in splits' folders too."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from itertools import takewhile

from visionmlp.config.data import DataOptions
from visionmlp.core.errors import UserError, counted, listed
from visionmlp.core.findings import Finding, Question
from visionmlp.core.naming import option
from visionmlp.core.spelling import folded, natural_order
from visionmlp.data.files.listing import ARCHIVE_SUFFIXES, SHEET_SUFFIXES, Listing, has_image_suffix
from visionmlp.data.manifest import Manifest, Sample, split_named
from visionmlp.data.sources.leaving_out import EXCLUDED_ON_REQUEST, is_excluded
from visionmlp.data.sources.patients import cell_of
from visionmlp.tasks.cells import yes_or_no
from visionmlp.tasks.classification.class_names import words_of

# These add nothing to the name of a split's folder.
_FILLERS = frozenset({"image", "images", "img", "imgs", "data", "dataset", "set"})
_HELD_OUT = ("eval", "evaluation", "holdout")
_SPLIT_FLAG = re.compile(r"is[ _]?(train|test)(ing)?([ _](image|set))?", re.IGNORECASE)


def read_class_folders(listing: Listing, options: DataOptions) -> Manifest:
    manifest = Manifest([])
    names = []
    for name in listing.images:
        if is_excluded(name, options):  # Before the layout is told, since a folder of masks would change it.
            manifest.excluded.append((name, EXCLUDED_ON_REQUEST))
        else:
            names.append(name)
    if not names and manifest.excluded:
        raise UserError(f"{option('exclude')} leaves out every image in {listing.root}.")
    if not names:
        raise UserError(f"{listing.root} holds no images.{_suggest_file(listing)}")

    splits = _split_folders(names)
    # `dog_training` and `dog_test` may be classes after all, if they hold the images themselves.
    like_splits = [folder for folder in splits if _other_words(folder)]
    if like_splits and not any(name.count("/") > 1 for name in names):
        splits = {}
    homes = _homes_of_classes(names, splits)
    samples, loose = [], []
    classes: dict[str, str] = {}  # One string a class, and not one an image.
    for name in names:
        steps = _below_home(name, homes)
        label = classes.setdefault(steps[0], steps[0]) if len(steps) > 1 else None
        samples.append(Sample(name, listing.images[name], label, split=splits.get(name.partition("/")[0])))
        if label is None:
            loose.append(name)
        else:
            manifest.samples.append(samples[-1])
    # Where no labels are wanted, every image counts, and the warnings below about classes do not apply.
    manifest.unlabelled = Manifest(samples, excluded=list(manifest.excluded))
    if not manifest.samples:
        manifest.samples = samples
        manifest.no_labels = (
            f"The images in {listing.root} have no labels. Put them in one folder a class, or give {option('data')} a "
            f"label sheet (CSV, TSV or XLSX) that names them.{_suggest_file(listing)}"
        )
        return manifest

    def warn(summary: str, cases: list[str]) -> None:
        if cases:
            manifest.findings.append(Finding(summary, cases))

    layout = "SPLIT/CLASS" if splits else "CLASS"
    manifest.excluded += [(name, f"it is in no {layout} folder") for name in loose]
    warn(f"Left out {counted(len(loose), 'image')} outside the {layout} folders, as unlabelled:", loose)
    strays = [name for name in listing.others if name.count("/") > bool(splits) or has_image_suffix(name)]
    warn(f"Ignored {counted(len(strays), 'file')} in class folders, as not images:", strays)
    if not splits:
        warn(
            "Some folders are named like splits, but hold no class folders, so each counts as a class. "
            "If they are splits, arrange the images as SPLIT/CLASS:",
            like_splits,
        )
    warn("Some class folders hold no images:", _empty_classes(listing, homes))
    shared = _shared_subfolders(manifest.samples, homes)
    if shared and all(map(split_named, shared)):  # CLASS/SPLIT
        use_split_of_paths(manifest, options)
    elif shared and not options.is_off("site"):
        summary = (
            f"The folders {listed(classes, 5)} each hold the same folders. If the upper ones are the classes, and not "
            f"sites, add {option('site_column', 'none')}. If the lower ones are, give each upper one as "
            f"{option('data')}:"
        )
        manifest.findings.append(Question(summary, shared))
    return manifest


def split_in_name(name: str) -> str | None:
    """The split that `train`, `test_images` or `val2017` stands for."""
    words = words_of(re.sub(r"\d", " ", name))
    splits = {"test" if word in _HELD_OUT else split_named(word) for word in words} - {None}
    return splits.pop() if len(splits) == 1 else None


def use_split_of_paths(manifest: Manifest, options: DataOptions) -> None:
    """A source may say which images are for training and testing, though it has no column of a usual name for that."""
    samples = manifest.samples
    if not samples or options.is_off("split") or any(sample.split for sample in samples):
        return
    for where, splits in _possible_splits(samples):
        labels = defaultdict(set)
        for split, sample in zip(splits, samples, strict=True):
            if split:
                labels[split].add(sample.label)
        # `bullet_train` and `test_tube` are classes.
        are_classes = all(len(own) == 1 for own in labels.values()) and None not in labels["train"]
        if labels["train"] and len(labels) > 1 and not are_classes and 2 * splits.count(None) < len(splits):
            manifest.samples = [one.amended(split=own or "train") for one, own in zip(samples, splits, strict=True)]
            manifest.say(f"the split is that of {where} ({option('split_column', 'none')} draws a new one)")
            return


def _possible_splits(samples: list[Sample]) -> Iterator[tuple[str, list[str | None]]]:
    """Where a split may be written, and each image's by that."""
    split_of = cache(split_in_name)
    for column in samples[0].row.header if samples[0].row else ():
        cells = (cell_of(sample, column) or "" for sample in samples)
        if flag := _SPLIT_FLAG.fullmatch(column):
            means_train = flag[1].lower() == "train"
            by_answer: dict[bool | None, str] = {means_train: "train", not means_train: "test"}
            yield f"the column {column!r}", [by_answer.get(yes_or_no(cell)) for cell in cells]
        elif (words := list(takewhile(split_of, cells))) and len(words) == len(samples):
            yield f"the column {column!r}", list(map(split_of, words))
    ids = [sample.id for sample in samples]
    files = [sample.image.replace(os.sep, "/") for sample in samples if isinstance(sample.image, str)]
    for paths in (ids, files):
        if len(paths) == len(samples):
            yield "the folders' or sources' names", _splits_of_paths(paths)
    if any("train" in name.lower() for name in ids):
        yield "the files' names", [split_in_name(name.rpartition("/")[2]) for name in ids]


def _splits_of_paths(paths: list[str]) -> list[str | None]:
    """By the first folder that names one, below those that all share."""
    start = os.path.commonprefix(paths).rfind("/") + 1  # noqa: RUF071 (commonpath refuses a mix with absolute paths)

    @cache
    def split_of(folder: str) -> str | None:
        return next(filter(None, map(split_in_name, folder.split("/"))), None)

    return [split_of(path[start:].rpartition("/")[0]) for path in paths]


def _split_folders(names: list[str]) -> dict[str, str]:
    """The top folders that name splits. A class may be called `train`, beside `car` and `bus`."""
    subfolders: dict[str, set[str]] = defaultdict(set)
    for name in names:
        steps = name.split("/")
        if len(steps) > 1:
            subfolders[steps[0]].update(steps[1:-1][:1])
    splits = {top: split for top in subfolders if (split := split_named(top))}
    holds_classes = any(len(subfolders[top]) > 1 for top in splits)
    if not holds_classes and len(splits) < len(subfolders):
        splits = {}
    if "train" not in splits.values():
        splits |= _splits_among_words(list(subfolders))
    return splits


def _splits_among_words(folders: list[str]) -> dict[str, str]:
    """`leaf_train` and `leaf_test` differ only in a split's name. `bullet_train` and `test_tube` are classes."""
    families: dict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
    for folder in folders:
        splits = list(filter(None, map(split_named, words_of(folder))))
        if len(splits) == 1:
            families[_other_words(folder)][folder] = splits[0]
    found: dict[str, str] = {}
    for family in families.values():
        if len(set(family.values())) > 1:
            found |= family
    return found


def _other_words(folder: str) -> tuple[str, ...]:
    """What a folder's name says beside its split."""
    return tuple(word for word in words_of(folder) if not (split_named(word) or word in _FILLERS or word.isdigit()))


def _homes_of_classes(names: list[str], splits: dict[str, str]) -> dict[str, str]:
    """By top folder, the path that stands before a class. Unpacking often leaves `leaf_train/leaf_train/oak`."""
    if not splits:
        return {"": ""}
    inner: dict[str, set[str]] = defaultdict(set)
    for name in names:
        steps = name.split("/")
        if len(steps) > 3:
            inner[steps[0]].add(steps[1])
        elif len(steps) == 3:  # A folder that holds images itself is a class, whatever it is called.
            inner[steps[0]].add("")
    homes = {}
    for top, split in splits.items():
        homes[top] = f"{top}/"
        if len(inner[top]) == 1:
            (only,) = inner[top]
            if only.casefold() in _FILLERS or split in map(split_named, words_of(only)):
                homes[top] += f"{only}/"
    return homes


def _below_home(name: str, homes: dict[str, str]) -> list[str]:
    """The steps of a path from its class on, or none if it lies elsewhere."""
    home = homes.get(name.partition("/")[0], homes.get(""))
    if home is None or not name.startswith(home):
        return []
    return name.removeprefix(home).split("/")


def _empty_classes(listing: Listing, homes: dict[str, str]) -> list[str]:
    filled = set()
    for name in listing.images:
        filled.add(name.rsplit("/", max(len(_below_home(name, homes)) - 1, 0))[0])
    return sorted(folder for folder in listing.folders - filled if len(_below_home(folder, homes)) == 1)


def _shared_subfolders(samples: list[Sample], homes: dict[str, str]) -> list[str]:
    """The folders that every class holds, if several. `SITE/CLASS` would otherwise teach a model to tell the sites."""
    below: dict[str, set[str]] = defaultdict(set)
    for sample in samples:
        label, *rest = _below_home(sample.id, homes)
        below[label].update(map(folded, rest[:-1][:1]))
    shared = set.intersection(*below.values())
    if not (len(below) > 1 and len(shared) > 1):
        return []
    return natural_order(shared)


def _suggest_file(listing: Listing) -> str:
    found = [name for name in listing.others if name.lower().endswith((*SHEET_SUFFIXES, ".npz", *ARCHIVE_SUFFIXES))]
    if not found:
        return ""
    return f" It holds {listed(found, 3)}; to read such a file, give it as {option('data')}."
