"""Several labels an image: from the ways in which sources write them to one."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from visionmlp.core.errors import UserError, counted, listed
from visionmlp.core.naming import option
from visionmlp.data.findings import Finding
from visionmlp.data.labels import alike, labels_of, match_name, natural_order, relabelled
from visionmlp.data.manifest import Manifest
from visionmlp.data.sources.leaving_out import NO_LABEL, NOTHING_KNOWN
from visionmlp.tasks.multilabel.label_sets import SEPARATOR, join_labels, split_labels

EMPTY_LIST = SEPARATOR
# A reader writes a row of 0 and 1 as `|=cyst|!scar|?mass`, with a mark before each label: present, absent, unknown.
_MARKS = {True: "=", False: "!", None: "?"}
_ROW_START = re.compile(r"\|[=!?]")
_OTHER_SEPARATORS = tuple(";；&,，、+")
NO_FINDING = re.compile(r"none|no[ _-]?findings?", re.IGNORECASE)
_QUOTED = re.compile("'([^']*)'|\"([^\"]*)\"")
_STATES = {
    **dict.fromkeys(("1", "1.", "1.0", "true"), True),
    **dict.fromkeys(("0", "0.", "0.0", "false"), False),
    **dict.fromkeys(("", "nan", "none", "null"), None),
}

States = dict[str, bool | None]  # by label: whether it is present, or None if that is not known


def row_text(names: Sequence[str], states: Iterable[bool | None]) -> str:
    if misfits := [name for name in names if SEPARATOR in name]:
        raise UserError(f"The name of a label cannot hold {SEPARATOR}, which joins labels. Rename {listed(misfits)}.")
    return "".join(SEPARATOR + _MARKS[state] + name for name, state in zip(names, states, strict=True))


def is_row(label: str) -> bool:
    return bool(_ROW_START.match(label))


def read_label_lists(manifest: Manifest, label_map: Mapping[str, str]) -> list[str]:
    """Write every label as the task takes it. Gives the entries of the label map that named no label."""
    texts = list(dict.fromkeys(labels_of(manifest.samples)))
    nothing_known = {text for text in texts if NO_LABEL.fullmatch(text) and not match_name(text, label_map)}
    texts = [text for text in texts if text not in nothing_known]
    separator = _separator([text for text in texts if not is_row(text)])
    states = _states_of_all(texts, separator)
    names = dict.fromkeys(name for own in states.values() for name in own)
    keys = {name: match_name(name, label_map) for name in names}
    renamed = {name: name if key is None else label_map[key].strip() for name, key in keys.items()}
    if misfits := [name for name in renamed.values() if not name or SEPARATOR in name or name.startswith("?")]:
        raise UserError(f"A label cannot be blank, start with ? or hold {SEPARATOR}. Rename {listed(misfits)}.")

    in_rows = [name for own in states.values() if not all(own.values()) for name in own]
    in_rows += [name for text, own in states.items() if is_row(text) for name in own]
    listed_names = dict.fromkeys(renamed.get(name, name) for name in (*manifest.class_order, *in_rows))
    manifest.class_order = [name for name in listed_names if not NO_FINDING.fullmatch(name)]
    renamed = {old: new for old, new in renamed.items() if not NO_FINDING.fullmatch(new)}
    order = [*manifest.class_order, *natural_order(set(renamed.values()) - set(manifest.class_order))]
    places = {name: place for place, name in enumerate(order)}
    nothing_known |= {text for text, own in states.items() if own and all(state is None for state in own.values())}
    manifest.excluded += [(sample.id, NOTHING_KNOWN) for sample in manifest.samples if sample.label in nothing_known]
    kept = [sample for sample in manifest.samples if sample.label not in nothing_known]
    manifest.samples = relabelled(kept, {text: _text(own, renamed, places) for text, own in states.items()})

    if separator != SEPARATOR:
        manifest.reading = "; ".join(filter(None, [manifest.reading, f"labels are separated by {separator!r}"]))
    if separator == SEPARATOR and all(len(own) < 2 for own in states.values()) and any(" " in name for name in order):
        summary = f"No image has two labels. If they are separated by spaces, join them with {SEPARATOR} instead:"
        manifest.findings.append(Finding(summary, [name for name in order if " " in name]))
    if cases := alike(order):
        summary = "Some labels differ only in case or in spacing. They count as separate labels; to merge them, use"
        manifest.findings.append(Finding(f"{summary} {option('label_map', {'FROM': 'TO'})}:", cases))
    return [key for key in label_map if key not in keys.values()]


def _separator(texts: Sequence[str]) -> str:
    """A bar if any cell has one. Else the mark that most cells have, since the others may stand inside a name."""
    if any(SEPARATOR in text for text in texts if text != EMPTY_LIST):
        return SEPARATOR
    uses = Counter(
        mark for mark in _OTHER_SEPARATORS for text in texts if mark in text.rstrip("+") and text[0] not in "[({"
    )
    if uses:
        return uses.most_common(1)[0][0]
    alone = set(texts)
    is_list_of_words = any(" " in text and alone.issuperset(text.split()) for text in texts)
    return " " if is_list_of_words else SEPARATOR


def _items(text: str, separator: str) -> list[str]:
    if text[:1] + text[-1:] in ("[]", "()", "{}"):  # as pandas saves a list, a tuple, a set or an array
        quoted = [first or second for first, second in _QUOTED.findall(text)]
        if quoted:
            return quoted
        return [item.strip() for item in text[1:-1].split("," if "," in text else None)]
    return [item.strip() for item in text.split(separator)]


def multi_hot_rows(texts: Iterable[str]) -> dict[str, list[str]]:
    """The items of each text, if all are equally long lists of 0 and 1. Else nothing."""
    rows = {text: [item.lower() for item in _items(text, SEPARATOR)] for text in texts}
    lengths = set(map(len, rows.values()))
    are_states = all(item in _STATES or item == "-1" for row in rows.values() for item in row)
    return rows if are_states and len(lengths) == 1 and min(lengths) > 1 else {}


def _states_of_all(texts: Sequence[str], separator: str) -> dict[str, States]:
    rows = multi_hot_rows(texts)
    if any("-1" in row for row in rows.values()):
        raise UserError("The rows of labels hold -1. Write 1, 0, or a missing value for what is unknown or uncertain.")
    if rows:
        return {text: {str(place): _STATES[item] for place, item in enumerate(row)} for text, row in rows.items()}
    return {text: _states(text, separator) for text in texts}


def _states(text: str, separator: str) -> States:
    if is_row(text):
        by_mark = {mark: state for state, mark in _MARKS.items()}
        return {part[1:]: by_mark[part[0]] for part in text.split(SEPARATOR)[1:]}
    return dict.fromkeys(filter(None, _items(text, separator)), True)


def _text(states: States, renamed: Mapping[str, str], places: Mapping[str, int]) -> str:
    """Of labels that are merged, one that is present settles it."""
    present = {renamed[name] for name, state in states.items() if state and name in renamed}
    unknown = {renamed[name] for name, state in states.items() if state is None and name in renamed} - present
    return join_labels(sorted(present, key=places.__getitem__), sorted(unknown, key=places.__getitem__))


def with_unknown(manifest: Manifest, classes: Sequence[str]) -> Manifest:
    """A source with a column for each label says nothing of the labels that it has no column for."""
    lacking = [name for name in classes if match_name(name, manifest.class_order) is None]
    if not (manifest.class_order and lacking):
        return manifest
    texts = {}
    for text in set(labels_of(manifest.samples)):
        present, unknown = split_labels(text)
        texts[text] = join_labels(present, [*unknown, *lacking])
    note = Finding(f"There is no column for {counted(len(lacking), 'label')}, which count as unknown:", lacking)
    return replace(manifest, samples=relabelled(manifest.samples, texts), findings=[*manifest.findings, note])
