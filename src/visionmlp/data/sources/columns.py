"""Finding a sheet's columns by their usual names."""

import re
from collections.abc import Collection, Sequence
from itertools import chain

from visionmlp.config.data import DataOptions
from visionmlp.core.errors import UserError, did_you_mean, listed
from visionmlp.core.naming import option
from visionmlp.core.spelling import folded

ROLES = ("image", "label", "patient", "site", "split")
REQUIRED = ROLES[:2]

Columns = dict[str, list[int]]  # by role; only the image and the label may have several

_ID = "(id|ids|no|nr|num|number|code)?"
# For each role, patterns for a header in lower case without punctuation. An earlier pattern beats a later one.
_USUAL = {
    "image": (
        "(image|img|photo|picture|dicom)?(file|filename|filepath|path)s?|(image|img|photo|picture)(name)?s?|fname",
        "(image|img|file|photo|picture)(id|index)",
        "id|idcode|name",
    ),
    "label": ("labels?|class(label|name)?", "diagnosis|dx|category|target|grade|level|finding|groundtruth", "tags?"),
    "patient": (f"(patient|pat|subject|participant|person){_ID}|pid|mrn", "case(id|no|nr|number)|patientname"),
    "site": (f"(site|centre|center|hospital|clinic|institution)({_ID}|name)",),
    "split": ("(data)?split|subset|partition", "set"),
}


def _bare(header: str) -> str:
    return re.sub(r"[\W_]", "", folded(header))


def columns_named(name: str, header: Sequence[str]) -> list[int]:
    exact = [at for at, cell in enumerate(header) if cell and cell == name.strip()]
    if exact or not _bare(name):
        return exact
    return [at for at, cell in enumerate(header) if _bare(cell) == _bare(name)]


def columns_among(names: Sequence[str], header: Sequence[str]) -> list[int]:
    return sorted(set().union(*(columns_named(name, header) for name in names)))


def usual_columns(role: str, header: Sequence[str], taken: Collection[str] = ()) -> list[int]:
    """The columns with the most usual name for `role`, but for those whose bare names are `taken`."""
    names = list(map(_bare, header))
    for pattern in _USUAL[role]:
        found = [at for at, name in enumerate(names) if re.fullmatch(pattern, name) and name not in taken]
        if found:
            return found
    return []


def candidates_for(role: str, header: Sequence[str], options: DataOptions) -> list[int]:
    """The columns that the user has named for `role`, or else those with a usual name that no other role has taken."""
    if options.columns_of(role):
        return columns_among(options.columns_of(role), header)
    taken = set(map(_bare, chain.from_iterable(map(options.columns_of, ROLES))))
    return usual_columns(role, header, taken)


def roles_in(row: Sequence[str], options: DataOptions) -> set[str]:
    """The roles that have a column if `row` is the header."""
    return {role for role in ROLES if candidates_for(role, row, options)}


def find_columns(origin: str, header: Sequence[str], options: DataOptions) -> Columns:
    """The label is left open if no column has a usual name for it, since the cells may yet tell."""
    columns: Columns = {}
    problems = []
    for role in ROLES:
        setting = option(f"{role}_column")
        if options.is_off(role):
            continue
        choices = [(name, columns_named(name, header)) for name in options.columns_of(role)]
        for name, found in choices or [("", candidates_for(role, header, options))]:
            if len(found) == 1:
                columns.setdefault(role, []).append(found[0])
            elif found:
                names = [header[at] for at in found]
                remedy = f"Choose with {setting}."
                if len(set(names)) < len(names):
                    remedy = "Rename all but one."
                problems.append(f"Several columns could hold the {role}: {listed(names)}. {remedy}")
            elif choices:
                problems.append(f"There is no column {name!r} ({setting}).{did_you_mean(name, header)}")
            elif role == "image":
                problems.append(no_usual_name(role))
    if problems:
        if not (options.is_off("label") or options.label_column or candidates_for("label", header, options)):
            problems.append(no_usual_name("label"))
        raise unreadable_header(origin, header, " ".join(problems))
    return columns


def no_usual_name(role: str) -> str:
    return f"No column has a usual name for the {role}. Name it with {option(f'{role}_column')}."


def unreadable_header(origin: str, header: Sequence[str], problem: str) -> UserError:
    return UserError(f"{origin}: {problem} The header seems to be {listed(filter(None, header))}.")
