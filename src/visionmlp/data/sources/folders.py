"""Class folders: `ROOT/CLASS/...`, or `ROOT/SPLIT/CLASS/...`."""

from collections import defaultdict
from pathlib import Path

from visionmlp.config.data import DataOptions
from visionmlp.core.errors import UserError, counted, listed
from visionmlp.core.naming import option
from visionmlp.data.findings import Finding
from visionmlp.data.labels import folded, natural_order
from visionmlp.data.manifest import Manifest, Sample, split_named
from visionmlp.data.sources.walking import entries_of, is_folder, is_image, walk

_SHEETS = (".csv", ".tsv", ".xlsx")


def read_folders(root: Path, _options: DataOptions) -> Manifest:
    images: list[tuple[str, str]] = []
    others: list[tuple[str, str]] = []
    for file in walk(root):
        (images if is_image(file[1]) else others).append(file)
    if not images:
        raise UserError(f"{root} holds no images.{_suggest_file(others)}")

    splits = _split_folders([name for name, _ in images])
    depth = 1 if splits else 0
    manifest = Manifest([])
    unlabelled = []
    names: dict[str, str] = {}  # One string a class, and not one an image.
    for name, path in images:
        steps = name.split("/")
        if len(steps) < depth + 2 or (splits and steps[0] not in splits):
            unlabelled.append(name)
        else:
            label = names.setdefault(steps[depth], steps[depth])
            manifest.samples.append(Sample(name, path, label, split=splits.get(steps[0])))
    if not manifest.samples:
        raise UserError(
            f"The images in {root} have no labels. Put them in one folder a class, or give {option('data')} a label "
            f"sheet (CSV, TSV or XLSX) that names them.{_suggest_file(others)}"
        )

    layout = "SPLIT/CLASS" if splits else "CLASS"
    manifest.excluded = [(name, f"it is in no {layout} folder") for name in unlabelled]
    strays = [name for name, _ in others if name.count("/") > depth]
    for summary, cases in (
        (
            f"Left out {counted(len(unlabelled), 'image')} outside the {layout} folders, as unlabelled:",
            unlabelled,
        ),
        (f"Ignored {counted(len(strays), 'file')} in class folders, as not images:", strays),
        ("Some class folders hold no images:", _empty_classes(root, list(splits), manifest.samples)),
        (
            f"The labels are the folders' names, {listed(names, 5)}. "
            f"To read them from a sheet, give it as {option('data')}:",
            [name for name, _ in others if "/" not in name and name.lower().endswith(_SHEETS)],
        ),
        (
            f"The classes are {listed(names, 5)}, but each holds the same folders. If those are the classes, give one "
            f"folder as {option('data')}, "
            "call the upper ones train, val and test, or use a label sheet:",
            _shared_subfolders(manifest.samples, depth),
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
    return splits if holds_classes or len(splits) == len(below) else {}


def _empty_classes(root: Path, splits: list[str], samples: list[Sample]) -> list[str]:
    depth = 2 if splits else 1
    filled = {"/".join(sample.id.split("/")[:depth]) for sample in samples}
    prefixes = [f"{split}/" for split in splits] or [""]
    folders = [prefix + entry.name for prefix in prefixes for entry in entries_of(root / prefix) if is_folder(entry)]
    return [folder for folder in folders if folder not in filled]


def _shared_subfolders(samples: list[Sample], depth: int) -> list[str]:
    """The folders that every class holds, if several. `SITE/CLASS` would otherwise teach a model to tell the sites."""
    below: dict[str | None, set[str]] = defaultdict(set)
    for sample in samples:
        below[sample.label].update(map(folded, sample.id.split("/")[depth + 1 : -1][:1]))
    shared = set.intersection(*below.values())
    return natural_order(shared) if len(below) > 1 and len(shared) > 1 else []


def _suggest_file(others: list[tuple[str, str]]) -> str:
    found = [name for name, _ in others if name.lower().endswith((*_SHEETS, ".npz", ".tar.gz"))]
    return f" It holds {listed(found, 3)}; to read such a file, give it as {option('data')}." if found else ""
