"""Class folders: `ROOT/CLASS/...`, or `ROOT/SPLIT/CLASS/...`."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from visionmlp.config.data import DataOptions
from visionmlp.core.errors import UserError, counted, listed
from visionmlp.core.naming import option
from visionmlp.data.findings import Finding
from visionmlp.data.labels import folded, natural_order
from visionmlp.data.manifest import Manifest, Sample, split_named
from visionmlp.data.sources.leaving_out import EXCLUDED_ON_REQUEST, is_excluded
from visionmlp.data.sources.listing import ARCHIVE_SUFFIXES
from visionmlp.data.sources.walking import entries_of, has_image_suffix, is_folder, is_image, walk
from visionmlp.tasks.classification.class_names import words_of

FoldersIn = Callable[[str], list[str]]  # from a path below the root to the names of its folders

_SHEETS = (".csv", ".tsv", ".xlsx", ".jsonl", ".parquet")
# These add nothing to the name of a split's folder.
_FILLERS = frozenset({"image", "images", "img", "imgs", "data", "dataset", "set"})


def read_folders(root: Path, options: DataOptions) -> Manifest:
    images, others = [], []
    for name, path in walk(root):
        if is_image(path):
            images.append((name, path))
        else:
            others.append(name)

    def folders_in(home: str) -> list[str]:
        return [entry.name for entry in entries_of(root / home) if is_folder(entry)]

    return manifest_of_folders(root, images, others, folders_in, options)


def manifest_of_folders(
    root: Path, found: Sequence[tuple[str, Any]], others: list[str], folders_in: FoldersIn, options: DataOptions
) -> Manifest:
    """`found` has each image's name from the root, and what the decoder takes. `others` names the other files."""
    images = []
    manifest = Manifest([])
    for name, image in found:
        if is_excluded(name, options):  # Before the layout is told, since a folder of masks would change it.
            manifest.excluded.append((name, EXCLUDED_ON_REQUEST))
        else:
            images.append((name, image))
    if not images and manifest.excluded:
        raise UserError(f"{option('exclude')} leaves out every image in {root}.")
    if not images:
        raise UserError(f"{root} holds no images.{_suggest_file(others)}")

    files = [name for name, _ in images]
    splits = _split_folders(files)
    # `dog_training` and `dog_test` may be classes after all, if they hold the images themselves.
    like_splits = [folder for folder in splits if _other_words(folder)]
    if like_splits and not any(name.count("/") > 1 for name in files):
        splits = {}
    homes = _homes_of_classes(files, splits)
    unlabelled = []
    names: dict[str, str] = {}  # One string a class, and not one an image.
    for name, image in images:
        if len(steps := _below_home(name, homes)) < 2:
            unlabelled.append(name)
        else:
            label = names.setdefault(steps[0], steps[0])
            manifest.samples.append(Sample(name, image, label, split=splits.get(name.partition("/")[0])))
    if not manifest.samples:
        raise UserError(
            f"The images in {root} have no labels. Put them in one folder a class, or give {option('data')} a label "
            f"sheet (CSV, TSV or XLSX) that names them.{_suggest_file(others)}"
        )

    layout = "SPLIT/CLASS" if splits else "CLASS"
    manifest.excluded += [(name, f"it is in no {layout} folder") for name in unlabelled]
    strays = [name for name in others if name.count("/") > bool(splits) or has_image_suffix(name)]
    for summary, cases in (
        (
            f"Left out {counted(len(unlabelled), 'image')} outside the {layout} folders, as unlabelled:",
            unlabelled,
        ),
        (f"Ignored {counted(len(strays), 'file')} in class folders, as not images:", strays),
        (
            "Some folders are named like splits, but hold no class folders, so each counts as a class. "
            "If they are splits, arrange the images as SPLIT/CLASS:",
            [] if splits else like_splits,
        ),
        ("Some class folders hold no images:", _empty_classes(folders_in, homes, manifest)),
        (
            f"The labels are the folders' names, {listed(names, 5)}. "
            f"To read them from a sheet, give it as {option('data')}:",
            [name for name in others if "/" not in name and name.lower().endswith(_SHEETS)],
        ),
        (
            f"The classes are {listed(names, 5)}, but each holds the same folders. If those are the classes, give one "
            f"folder as {option('data')}, "
            "call the upper ones train, val and test, or use a label sheet:",
            _shared_subfolders(manifest.samples, homes),
        ),
    ):
        if cases:
            manifest.findings.append(Finding(summary, cases))
    return manifest


def _split_folders(names: list[str]) -> dict[str, str]:
    """The top folders that name splits. A class may be called `train`, beside `car` and `bus`."""
    below = defaultdict(set)
    for name in names:
        steps = name.split("/")
        if len(steps) > 1:
            below[steps[0]].add(steps[1] if len(steps) > 2 else None)
    splits = {top: split for top in below if (split := split_named(top))}
    holds_classes = any(len(below[top] - {None}) > 1 for top in splits)
    if not holds_classes and len(splits) < len(below):
        splits = {}
    return splits if "train" in splits.values() else splits | _splits_among_words(list(below))


def _splits_among_words(folders: list[str]) -> dict[str, str]:
    """`leaf_train` and `leaf_test` differ only in a split's name. `bullet_train` and `test_tube` are classes."""
    families: dict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
    for folder in folders:
        splits = [split for word in words_of(folder) if (split := split_named(word))]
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
        if len(steps) > 2:  # A folder that holds images itself is a class, whatever it is called.
            inner[steps[0]].add(steps[1] if len(steps) > 3 else "")
    homes = {}
    for top, split in splits.items():
        only = next(iter(inner[top])) if len(inner[top]) == 1 else ""
        is_wrapper = only.casefold() in _FILLERS or split in map(split_named, words_of(only))
        homes[top] = f"{top}/{only}/" if is_wrapper else f"{top}/"
    return homes


def _below_home(name: str, homes: dict[str, str]) -> list[str]:
    """The steps of a path from its class on, or none if it lies elsewhere."""
    home = homes.get(name.partition("/")[0], homes.get(""))
    return name.removeprefix(home).split("/") if home is not None and name.startswith(home) else []


def _empty_classes(folders_in: FoldersIn, homes: dict[str, str], manifest: Manifest) -> list[str]:
    filled = set()
    for name in [sample.id for sample in manifest.samples] + [name for name, _ in manifest.excluded]:
        filled.add(name.rsplit("/", max(len(_below_home(name, homes)) - 1, 0))[0])
    folders = [home + name for home in homes.values() for name in folders_in(home)]
    return [folder for folder in folders if folder not in filled]


def _shared_subfolders(samples: list[Sample], homes: dict[str, str]) -> list[str]:
    """The folders that every class holds, if several. `SITE/CLASS` would otherwise teach a model to tell the sites."""
    below: dict[str | None, set[str]] = defaultdict(set)
    for sample in samples:
        below[sample.label].update(map(folded, _below_home(sample.id, homes)[1:-1][:1]))
    shared = set.intersection(*below.values())
    return natural_order(shared) if len(below) > 1 and len(shared) > 1 else []


def _suggest_file(others: list[str]) -> str:
    found = [name for name in others if name.lower().endswith((*_SHEETS, ".npz", *ARCHIVE_SUFFIXES))]
    return f" It holds {listed(found, 3)}; to read such a file, give it as {option('data')}." if found else ""
