"""An audit as the text that `visionmlp check` prints."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from visionmlp.core.errors import counted, indented
from visionmlp.core.tables import text_table
from visionmlp.core.task_names import CLASSIFICATION, REGRESSION
from visionmlp.core.terminal import printable
from visionmlp.data.audit.coverage import Coverage
from visionmlp.data.audit.run import Audit
from visionmlp.data.audit.shortcuts import Shortcuts
from visionmlp.data.findings import Finding
from visionmlp.data.labels import labels_of, natural_order
from visionmlp.data.manifest import SPLITS
from visionmlp.data.sources.joining import is_joined
from visionmlp.tasks.multilabel.label_sets import split_labels
from visionmlp.tasks.multilabel.task import NO_LABEL

_STANDARDIZING = {"dataset": "", "image": ", each image standardised", "histogram": ", each histogram equalised"}


def summarize(
    audit: Audit, shortcuts: Shortcuts, findings: Sequence[Finding], coverage: Coverage, contact_sheet: Path | None
) -> str:
    samples, splits = audit.scan.samples, audit.splits
    blocks = [_overview(audit), _label_counts(audit, splits, SPLITS)]
    if any(sample.site for sample in samples):
        sites = [sample.site or "(none)" for sample in samples]
        names = natural_order(set(sites))
        blocks += [_counts("site", sites, names, splits, SPLITS), _label_counts(audit, sites, names)]
    if shortcuts.scores:
        scores = [[cue, f"{score:.2f}"] for cue, score in shortcuts.scores.items()]
        blocks.append(text_table(["the label predicted by", "AUROC (chance 0.50)"], scores, 1, markdown=False))
    if contact_sheet:
        blocks.append(f"Contact sheet: {contact_sheet}")
    for finding in sorted(findings, key=lambda finding: finding.fatal):
        blocks.append(f"{'error' if finding.fatal else 'warning'}: {finding.describe()}")
    if not findings:
        blocks.append("No problems found.")
    blocks.append("Checked:" + indented(coverage.checked, len(coverage.checked)))
    blocks.append("Not checked:" + indented(coverage.not_checked, len(coverage.not_checked)))
    return printable("\n\n".join(blocks))


def _overview(audit: Audit) -> str:
    samples, preprocessing = audit.scan.samples, audit.preprocessing
    patients = {sample.patient for sample in samples} - {None}
    people = counted(len(patients), "patient") if patients else "no patient ids"
    images, classes = counted(len(samples), "image"), audit.task.description
    source = audit.source
    lines = [f"{source.name if is_joined(source.origin) else source.origin}: {images}, {classes}, {people}"]
    if audit.source.manifest.reading:
        lines.append(audit.source.manifest.reading)
    if shapes := sorted(set(audit.scan.shapes), key=lambda shape: (shape[0] * shape[1], shape)):
        ends = dict.fromkeys(f"{height}×{width}" for height, width, _ in (shapes[0], shapes[-1]))
        lines.append(f"sizes (height × width): {' to '.join(ends)}")
    colour = {1: "grey", 3: "RGB"}.get(preprocessing.channels, f"in {preprocessing.channels} bands")
    if preprocessing.bands:
        colour = f"in the bands {', '.join(map(str, preprocessing.bands))} of {preprocessing.source_bands}"
    steps = preprocessing.resize + _STANDARDIZING[preprocessing.standardize]
    lines.append(f"the model sees: {preprocessing.size[0]}×{preprocessing.size[1]} {colour} ({steps})")
    return "\n".join(lines)


def _label_counts(audit: Audit, across: Sequence[str], columns: Sequence[str]) -> str:
    labels = labels_of(audit.scan.samples)
    if audit.task.name == REGRESSION:
        in_order = sorted(zip(map(float, labels), audit.strata, strict=True))
        return _counts(
            audit.classes[0], audit.strata, list(dict.fromkeys(name for _, name in in_order)), across, columns
        )
    if audit.task.name == CLASSIFICATION:
        return _counts("class", labels, audit.classes, across, columns)
    names, places = [], []
    for text, place in zip(labels, across, strict=True):
        own = split_labels(text)[0] or [NO_LABEL]
        names += own
        places += [place] * len(own)
    return _counts("label", names, [*audit.classes, NO_LABEL], places, columns, totals=Counter(across))


def _counts(
    title: str,
    down: Sequence[str],
    rows: Sequence[str],
    across: Sequence[str],
    columns: Sequence[str],
    totals: Counter[str] | None = None,
) -> str:
    """A table of how many images have each pair of values. `totals` are for images that count in several rows."""
    counts = Counter(zip(down, across, strict=True))
    table = []
    for row in rows:
        table.append([counts[row, column] for column in columns])
    sums = [sum(numbers[position] for numbers in table) for position in range(len(columns))]
    table.append([totals[column] for column in columns] if totals else sums)
    lines = []
    for name, numbers in zip([*rows, "all"], table, strict=True):
        lines.append([name, *(f"{number:,}" for number in numbers), f"{sum(numbers):,}"])
    return text_table([title, *columns, "all"], lines, text_columns=1, markdown=False)
