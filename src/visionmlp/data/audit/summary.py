"""A survey as the text that `visionmlp check` prints."""

from collections import Counter
from collections.abc import Sequence

from rich.cells import cell_len

from visionmlp.core.errors import counted
from visionmlp.data.for_training import Survey
from visionmlp.data.labels import labels_of, natural_order
from visionmlp.data.manifest import PARTS


def summarize(survey: Survey) -> str:
    samples, parts = survey.scan.samples, survey.parts
    labels = labels_of(samples)
    blocks = [_overview(survey), _counts("class", labels, survey.classes, parts, PARTS)]
    if any(sample.site for sample in samples):
        sites = [sample.site or "(none)" for sample in samples]
        names = natural_order(set(sites))
        blocks += [_counts("site", sites, names, parts, PARTS), _counts("class", labels, survey.classes, sites, names)]
    for finding in sorted(survey.findings, key=lambda finding: finding.fatal):
        blocks.append(f"{'error' if finding.fatal else 'warning'}: {finding.describe()}")
    if not survey.findings:
        blocks.append("No problems found.")
    return "\n\n".join(blocks)


def _overview(survey: Survey) -> str:
    samples, geometry = survey.scan.samples, survey.geometry
    patients = {sample.patient for sample in samples} - {None}
    people = counted(len(patients), "patient") if patients else "no patient ids"
    images, classes = counted(len(samples), "image"), counted(len(survey.classes), "class")
    lines = [f"{survey.source.origin}: {images}, {classes}, {people}"]
    if survey.listing.reading:
        lines.append(survey.listing.reading)
    if shapes := sorted(set(survey.scan.shapes), key=lambda shape: (shape[0] * shape[1], shape)):
        ends = dict.fromkeys(f"{height}×{width}" for height, width, _ in (shapes[0], shapes[-1]))
        lines.append(f"sizes (height × width): {' to '.join(ends)}")
    colour = "grey" if geometry.channels == 1 else "RGB"
    lines.append(f"the model sees: {geometry.size[0]}×{geometry.size[1]} {colour} ({geometry.resize})")
    return "\n".join(lines)


def _counts(title: str, down: Sequence[str], rows: Sequence[str], across: Sequence[str], columns: Sequence[str]) -> str:
    """A table of how many images have each pair of values."""
    counts = Counter(zip(down, across, strict=True))
    body = [(row, [counts[row, column] for column in columns]) for row in rows]
    body.append(("all", [sum(numbers[at] for _, numbers in body) for at in range(len(columns))]))
    table = [[title, *columns, "all"]]
    table += [[name, *(f"{number:,}" for number in (*numbers, sum(numbers)))] for name, numbers in body]
    widths = [max(map(cell_len, column)) for column in zip(*table, strict=True)]
    lines = []
    for cells in table:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(cells, widths, strict=True)]
        lines.append("  ".join([cells[0] + gaps[0], *map(str.__add__, gaps[1:], cells[1:])]))
    return "\n".join(lines)
