"""Labels are text. This file orders them, renames them and matches their spellings."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal

from visionmlp.core.errors import UserError, listed
from visionmlp.core.naming import option
from visionmlp.core.task_names import CLASSIFICATION, MULTILABEL, REGRESSION
from visionmlp.data.findings import Finding
from visionmlp.data.manifest import SPLITS, Manifest, Sample
from visionmlp.tasks import Task, task_for
from visionmlp.tasks.classification.grades import ranks_in
from visionmlp.tasks.multilabel.label_sets import join_labels, split_labels

UNNAMED_NUMBER = "value"
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?", re.ASCII)
_DIGITS = re.compile(r"(\d+)", re.ASCII)
_INVISIBLE = re.compile("[\u00ad\u200b-\u200f\u2060\ufeff]")
_GAP = re.compile(r"(?<=\S)[\s_\u2010-\u2015-]+(?=\w)")


def folded(text: str) -> str:
    """Text without the differences of case, and of how systems encode accents."""
    return unicodedata.normalize("NFC", text).casefold()


def natural_order(names: Iterable[str]) -> list[str]:
    """Sorted as people would: -1, 2, 10, then `grade 2`, `Grade 10`."""

    def key(name: str) -> tuple[object, ...]:
        if _NUMBER.fullmatch(name):
            return (0, float(name), name)
        pieces = _DIGITS.split(folded(name))
        return (1, [int(piece) if at % 2 else piece for at, piece in enumerate(pieces)], name)

    return sorted(names, key=key)


def match_name(name: str, known: Iterable[str]) -> str | None:
    """The known name that is `name`, or the only one that differs from it in case alone."""
    close = [other for other in known if folded(other) == folded(name)]
    if name in close:
        return name
    return close[0] if len(close) == 1 else None


def alike(names: Iterable[str]) -> list[str]:
    """A line for each group of names that differ only in case, in spacing, or in how a number is written."""
    groups = defaultdict(list)
    for name in sorted(names):
        plain = folded(unicodedata.normalize("NFKC", _INVISIBLE.sub("", name))).strip()
        groups[Decimal(plain) if _NUMBER.fullmatch(plain) else _GAP.sub(" ", plain)].append(name)
    return [listed(group) for group in groups.values() if len(group) > 1]


def labels_of(samples: Iterable[Sample]) -> list[str]:
    return [sample.label or "" for sample in samples]


def relabelled(samples: list[Sample], names: Mapping[str, str]) -> list[Sample]:
    changed: dict[str | None, str] = {old: new for old, new in names.items() if old != new}
    return [replace(sample, label=changed[sample.label]) if sample.label in changed else sample for sample in samples]


def apply_label_map(manifest: Manifest, label_map: Mapping[str, str]) -> list[str]:
    """Rename the manifest's labels, and return the map's entries that named none of them."""
    if blank := [old for old, new in label_map.items() if not new.strip()]:
        raise UserError(f"The label map gives no new name for {listed(blank)}. Write FROM=TO.")
    labels = set(labels_of(manifest.samples))
    # An entry that is spelt exactly like one label is not meant for another.
    loose = [key for key in label_map if key not in labels]
    names, used = {}, set()
    for label in labels:
        key = label if label in label_map else match_name(label, loose)
        if key is not None:
            names[label] = label_map[key].strip()
            used.add(key)
    manifest.samples = relabelled(manifest.samples, names)
    manifest.class_order = list(dict.fromkeys(names.get(name, name) for name in manifest.class_order))
    return [key for key in label_map if key not in used]


def unify_spellings(manifest: Manifest) -> None:
    """Match `Normal` in one split with `normal` in another. Within a split they stay two classes, and are reported."""
    present = {(sample.split, sample.label or "") for sample in manifest.samples}
    spellings = defaultdict(list)
    for split in (*SPLITS, None):
        for label in sorted(label for where, label in present if where == split):
            spellings[folded(label)].append((split, label))
    names = {}
    for uses in spellings.values():
        if len({split for split, _ in uses}) == len(uses):
            names.update({label: uses[0][1] for _, label in uses})
    manifest.samples = relabelled(manifest.samples, names)

    labels = {names.get(label, label) for _, label in present}
    if cases := alike(labels):
        summary = (
            "Some labels differ only in case, in spacing or in how a number is written. They count as separate "
            f"classes; to merge them, use {option('label_map', {'FROM': 'TO'})}:"
        )
        manifest.findings.append(Finding(summary, cases))


def apply_class_order(manifest: Manifest, class_order: Sequence[str]) -> None:
    classes = natural_order(set(labels_of(manifest.samples)))
    rank_of = dict(zip(classes, ranks_in(class_order, classes), strict=True))
    manifest.class_order = sorted(classes, key=rank_of.__getitem__)


def classes_of(manifest: Manifest, samples: Iterable[Sample]) -> tuple[str, ...]:
    """The classes that have images: in the source's own order if it has one."""
    present = set(labels_of(samples))
    if manifest.task == REGRESSION:
        return (manifest.label_name or UNNAMED_NUMBER,)
    if manifest.task == MULTILABEL:
        present = {name for text in present for name in split_labels(text)[0]}
    ordered = [name for name in manifest.class_order if name in present]
    return (*ordered, *natural_order(present.difference(ordered)))


def task_of(manifest: Manifest, samples: Iterable[Sample]) -> Task:
    """As far as the source settles it."""
    return task_for(classes_of(manifest, samples), name=manifest.task)


def in_model_spelling(samples: list[Sample], task: Task, source: str) -> list[Sample]:
    texts = set(labels_of(samples))
    if task.name == REGRESSION:
        return samples
    if task.name == CLASSIFICATION:
        return relabelled(samples, _model_names(texts, task.classes, source))
    parts = {text: split_labels(text) for text in texts}
    found = {name for present, _ in parts.values() for name in present}
    names = _model_names(found, task.classes, source, " Mapping one to `none` leaves it out.")
    respelt = {}
    for text, (present, unknown) in parts.items():
        doubts = [match_name(name, task.classes) for name in unknown]
        respelt[text] = join_labels((names[name] for name in present), filter(None, doubts))
    return relabelled(samples, respelt)


def _model_names(labels: Iterable[str], classes: Sequence[str], source: str, advice: str = "") -> dict[str, str]:
    known = set(classes)
    matches = {label: label if label in known else match_name(label, classes) for label in labels}
    if unknown := natural_order(label for label, match in matches.items() if match is None):
        raise UserError(
            f"{source} has labels that the model does not know: {listed(unknown)}. Its classes are {listed(classes)}. "
            f"Say which is which, as in {option('label_map', {unknown[0]: 'CLASS'})}, "
            f"or with label_map in a YAML source file.{advice}"
        )
    return {label: match for label, match in matches.items() if match}
