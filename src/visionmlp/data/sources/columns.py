"""Finding a sheet's columns by their usual names."""

import re
from collections.abc import Sequence

from visionmlp.config.data import DataOptions
from visionmlp.core.errors import UserError, did_you_mean, listed
from visionmlp.core.naming import option
from visionmlp.data.labels import folded

ROLES = ("image", "label", "patient", "site", "split")
REQUIRED = ROLES[:2]

_ID = "(id|ids|no|nr|num|number|code)?"
# For each role, patterns for a header in lower case without punctuation. An earlier pattern beats a later one.
_USUAL = {
    "image": (
        "(image|img|photo|picture|dicom)?(file|filename|filepath|path)s?|(image|img|photo|picture)(name)?s?|fname",
        "(image|img|file|photo|picture)(id|index)",
        "id|idcode|name",
    ),
    "label": ("labels?|class(label|name)?", "diagnosis|dx|category|target|grade|level|finding|groundtruth"),
    "patient": (f"(patient|pat|subject|participant|person){_ID}|pid|mrn", "case(id|no|nr|number)|patientname"),
    "site": (f"(site|centre|center|hospital|clinic|institution)({_ID}|name)",),
    "split": ("(data)?split|subset|partition", "set"),
}


def _bare(header: str) -> str:
    return re.sub(r"[\W_]", "", folded(header))


def _given(role: str, options: DataOptions) -> str | None:
    return getattr(options, f"{role}_column")


def _candidates(role: str, header: Sequence[str], options: DataOptions) -> list[int]:
    if (name := _given(role, options)) is not None:
        exact = [at for at, cell in enumerate(header) if cell and cell == name.strip()]
        return exact or [at for at, cell in enumerate(header) if _bare(cell) and _bare(cell) == _bare(name)]
    taken = {_bare(given) for other in ROLES if (given := _given(other, options))}
    names = ["" if _bare(cell) in taken else _bare(cell) for cell in header]
    for pattern in _USUAL[role]:
        if found := [at for at, name in enumerate(names) if re.fullmatch(pattern, name)]:
            return found
    return []


def roles_in(row: Sequence[str], options: DataOptions) -> set[str]:
    """The roles that have a column if `row` is the header."""
    return {role for role in ROLES if _candidates(role, row, options)}


def find_columns(origin: str, header: Sequence[str], options: DataOptions) -> dict[str, int]:
    columns, problems = {}, []
    for role in ROLES:
        found, given = _candidates(role, header, options), _given(role, options)
        setting = option(f"{role}_column")
        if len(found) == 1:
            columns[role] = found[0]
        elif found:
            names = [header[at] for at in found]
            remedy = f"Choose with {setting}." if len(set(names)) == len(names) else "Rename all but one."
            problems.append(f"Several columns could hold the {role}: {listed(names)}. {remedy}")
        elif given is None and role in REQUIRED:
            problems.append(f"No column has a usual name for the {role}. Name it with {setting}.")
        elif given is not None and (role in REQUIRED or given.lower() not in ("", "none")):
            problems.append(f"There is no column {given!r} ({setting}).{did_you_mean(given, header)}")
    if problems:
        raise UserError(f"{origin}: {' '.join(problems)} The header seems to be {listed(filter(None, header))}.")
    return columns
