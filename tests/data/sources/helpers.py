"""A manifest needs no pixels, so these files are empty."""

from tests.data.helpers import sheet
from visionmlp.config.data import DataOptions
from visionmlp.data import find_source


def touch(root, names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def table(root, name="labels.csv", **columns):
    """A sheet with these columns, after one of images."""
    names = touch_numbered(root, len(next(iter(columns.values()))))
    return sheet(root / name, [("image", *columns), *zip(names, *columns.values(), strict=True)], images=False)


def touch_numbered(root, count):
    names = [f"{number}.png" for number in range(count)]
    touch(root, names)
    return names


def manifest_of(source, **options):
    return find_source(source, DataOptions(**options)).manifest


def said(source, **options):
    """All findings, as one text."""
    return "\n".join(finding.describe() for finding in manifest_of(source, **options).findings)
