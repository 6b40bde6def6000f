"""The table as Markdown, CSV and LaTeX, and as a plot of score against cost with a panel for each test set.

Names from a plan or a sheet stay text in each.
"""

import math
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullFormatter

from visionmlp.core.files import replacing, write_records, write_text
from visionmlp.core.fonts import plotting_texts
from visionmlp.core.terminal import markdown_text, text_table
from visionmlp.studies.results import ArmRow, Block, Failure, Outcome, Table, describe_choice
from visionmlp.tasks import METRICS, MODEL_METRICS, Classification

_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "±": r"$\pm$", "×": r"$\times$", "†": r"\dag{}"}
    | {"`": r"\textasciigrave{}", "'": r"\textquotesingle{}", "≥": r"$\geq$", "≤": r"$\leq$", "−": "$-$"}
    # After a row's end, these would be read as its arguments.
    | {"[": "{[}", "]": "{]}", "*": "{*}"}
)
_MARKERS = "os^Dv"
_COLOURS = 10
_PANEL_INCHES = (4.8, 3.8)
_LEGEND_COLUMN_INCHES, _LINE_INCHES = 2.4, 0.22
_LETTERS_AN_INCH = 12
_WIDEST_LINEAR_RANGE = 5
_SAME_COST = 1.01  # a ratio
_SIDE_BY_SIDE = 0.03  # of the axis


def write_tables(folder: Path, table: Table) -> None:
    write_text(folder / "table.md", as_markdown(table))
    write_text(folder / "table.tex", as_latex(table))
    write_records(folder / "table.csv", list(arm_records(table)))
    write_records(folder / "runs.csv", list(run_records(table)))


def amount(count: float | None) -> str:
    if count is None:
        return "–"
    for unit, letter in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if count >= 0.9995 * unit:
            return f"{count / unit:.3g}{letter}"
    return f"{count:.0f}"


def metric_title(metric: str) -> str:
    if METRICS[metric].is_percentage:
        return f"{METRICS[metric].title} (%)"
    return METRICS[metric].title


def latex_text(text: str) -> str:
    # TeX would join two hyphens into a dash, so they are parted, after the text's own braces have been escaped.
    escaped = "".join(filter(str.isprintable, " ".join(text.split()))).translate(_LATEX)
    return re.sub("-(?=-)", "-{}", escaped).replace("–", "--")


def as_markdown(table: Table) -> str:
    study = table.study
    header = ["Test set", *_header(table)]
    if study.plan.choose or study.options.split == "val":
        header[0] = "Validation set"
    rows = [[row.block.name, *_cells(table, row)] for row in table.rows]
    paragraphs = [f"# {markdown_text(study.plan.title)}"]
    if study.caveat:
        paragraphs.append(f"**{markdown_text(study.caveat)}**")
    paragraphs.append(text_table(header, rows, text_columns=3))
    paragraphs += map(markdown_text, (_legend(table), study.plan.notes, _copies(table)))
    failures = [markdown_text(f"{name} failed: {_first_line(cause)}") for name, cause in table.failures.items()]
    if failures:
        paragraphs.append("- " + "\n- ".join(failures))
    if study.plan.choose:
        paragraphs.append(describe_choice(table))
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def as_latex(table: Table) -> str:
    """A table for each test set, so that each fits a page. It needs no package, but XeLaTeX for non-Latin names."""
    study, header = table.study, _header(table)
    lines = []
    for block, rows in table.blocks.items():
        caption = latex_text(f"{study.plan.title}: {block.name}. {study.caveat} {_legend(table)} {_copies(table)}")
        lines += [r"\begin{table}", r"\centering\footnotesize", rf"\caption{{{caption}}}", r"\smallskip"]
        # Seven columns are wider than an article's text. In a box they take both margins, and stay on the paper.
        lines += [r"\setlength{\tabcolsep}{3pt}", r"\makebox[\linewidth]{%"]
        lines += [rf"\begin{{tabular}}{{ll{'r' * (len(header) - 2)}}}", r"\hline", _latex_row(header), r"\hline"]
        lines += [_latex_row(_cells(table, row)) for row in rows]
        lines += [r"\hline", r"\end{tabular}}", r"\end{table}", ""]
    return "\n".join(lines)


def _latex_row(cells: Sequence[str]) -> str:
    return " & ".join(map(latex_text, cells)) + r" \\"


def _header(table: Table) -> list[str]:
    header = ["Arm", "Model", "Parameters", "Multiply-adds", "Runs", metric_title(table.study.metric)]
    if table.has_paper:
        header.append("Paper")
    return header


def _cells(table: Table, row: ArmRow) -> list[str]:
    form, score = METRICS[table.study.metric].table_format, row.status
    if row.mean is not None:
        score = f"{row.mean:{form}}"
        if row.spread is not None:
            score += f" ± {row.spread:{form}}"
        if row.status:
            score += f" ({row.status})"
    cells = [row.arm, row.model, amount(row.parameters), amount(row.multiply_adds), str(len(row.values)), score]
    if table.has_paper:
        cells.append(row.paper or "–")
    return cells


def _legend(table: Table) -> str:
    words = "Mean ± standard deviation over the runs."
    if any(row.block.kind == "mean" for row in table.rows):
        words += " A mean over test sets is taken for each seed, and its runs are the seeds."
    if Block("mean", "mean") in table.blocks:
        words += " The test set named mean mixes internal and external ones."
    if table.has_paper:
        words += " Paper is the figure that the paper prints, for its own model, data and training."
    return words


def _copies(table: Table) -> str:
    sentences = []
    for name in dict.fromkeys(chain(*(outcome.seen for _, outcome in table.finished))):
        taken = "Its scores leave out those that a run has on record, and are undefined if that is all of them."
        if table.study.plan.has_paper_figure(name):
            taken = "Its scores include those images, as the paper's do, which flatters."
        sentences.append(f"Some test pictures or patients of {name} were also trained or validated on. {taken}")
    return " ".join(sentences)


def _first_line(cause: str) -> str:
    return cause.partition("\n")[0].removesuffix(":")


def arm_records(table: Table) -> Iterator[dict[str, object]]:
    """The rows of table.csv."""
    study = table.study
    for row in table.rows:
        yield {
            "test_set": row.block.name,
            "kind": row.block.kind,
            "arm": row.arm,
            "model": row.model,
            "parameters": row.parameters,
            "multiply_adds": row.multiply_adds,
            "metric": study.metric,
            "unit": "%" if METRICS[study.metric].is_percentage else "",
            "runs": len(row.values),
            "mean": row.mean and round(row.mean, 6),
            "std": row.spread and round(row.spread, 6),
            "paper": row.paper,
            "status": row.status or "done",
            "caveat": study.caveat,
        }


def run_records(table: Table) -> Iterator[dict[str, object]]:
    """The rows of runs.csv: every metric of every run on every test set, as `evaluate` gives it."""
    found = set(Classification.metrics)  # Every runs.csv has these columns, whatever its task.
    for _, finished in table.finished:
        found.update(*finished.scores.values())
    names = [name for name in MODEL_METRICS if name in found]
    for run, outcome in table.runs:
        for test in run.tests:
            scores, seconds, status = {}, None, "not run"
            if isinstance(outcome, Outcome):
                scores, seconds, status = outcome.scores[test.name], outcome.seconds, "done"
            elif isinstance(outcome, Failure):
                status = f"failed: {_first_line(outcome.cause)}"
            yield {
                "run": run.name,
                "arm": run.arm,
                "trained_on": run.data,
                "fold": run.splitting.fold and run.splitting.fold[0],
                "site": run.splitting.holdout_site,
                "seed": run.recipe.seed,
                "tested_on": test.name,
                "seconds": seconds,
                **{name: scores.get(name) for name in names},
                "status": status,
                "caveat": table.study.caveat,
            }


def write_plot(path: Path, table: Table) -> None:
    texts = [table.study.plan.title, table.study.caveat]
    for row in table.rows:
        texts += [row.arm, row.block.name]
    with plotting_texts(texts), replacing(path) as partial:
        draw(table).savefig(partial, format="png", dpi=130)


def draw(table: Table) -> Figure:
    study, blocks = table.study, table.blocks
    styles: dict[str, dict[str, Any]] = {}
    for place, arm in enumerate(dict.fromkeys(row.arm for row in table.rows)):
        # Hollow and of several shapes, since arms may lie close together. No two of fifty are alike.
        marker, colour = _MARKERS[(place + place // _COLOURS) % len(_MARKERS)], colormaps["tab10"](place % _COLOURS)
        styles[arm] = {"color": colour, "marker": marker, "fillstyle": "none", "linestyle": ""}
    across = 2 if len(blocks) == 4 else min(len(blocks), 3)
    down, width = math.ceil(len(blocks) / across), max(across * _PANEL_INCHES[0], 7.5)
    letters = int(width * _LETTERS_AN_INCH)
    heading = textwrap.wrap(study.plan.title, letters) + textwrap.wrap(study.caveat, letters)
    columns = int(width / _LEGEND_COLUMN_INCHES)
    height = down * _PANEL_INCHES[1] + _LINE_INCHES * (len(heading) + math.ceil(len(styles) / columns) + 1)
    figure = Figure(figsize=(width, height), layout="constrained")
    figure.suptitle("\n".join(heading), fontsize=10)
    for place, (block, rows) in enumerate(blocks.items(), 1):
        axes = figure.add_subplot(down, across, place)
        axes.set_title(textwrap.shorten(block.name, 60), fontsize=10)
        axes.set(xlabel="Multiply-adds an image", ylabel=f"{metric_title(study.metric)}, mean ± s.d.")
        _panel(axes, rows, styles)
    failed = {row.arm for row in table.rows if "failed" in row.status}
    names, handles = [], []
    for arm, style in styles.items():
        if arm in failed:
            arm += " (has failed runs)"
        names.append(textwrap.fill(arm, 30))
        handles.append(Line2D([], [], **style))
    figure.legend(handles, names, loc="outside lower center", ncols=columns, frameon=False, fontsize=9)
    return figure


def _panel(axes: Axes, rows: Sequence[ArmRow], styles: Mapping[str, dict[str, Any]]) -> None:
    rows = [row for row in rows if row.mean is not None and row.multiply_adds]
    costs = [row.multiply_adds or 0 for row in rows]
    if not costs:
        axes.text(0.5, 0.5, "no scores", ha="center", transform=axes.transAxes)
        axes.set(xticks=[], yticks=[])
        return
    places = _by_name(axes, rows, costs[0]) if max(costs) < _SAME_COST * min(costs) else _by_cost(axes, costs)
    for row, place in zip(rows, places, strict=True):
        axes.errorbar(place, row.mean or 0.0, row.spread, capsize=3, elinewidth=1, **styles[row.arm])
    axes.margins(0.08)
    axes.grid(alpha=0.25)


def _cut_short(name: str) -> str:
    if len(name) <= 24:
        return name
    return name[:23] + "…"


def _by_name(axes: Axes, rows: Sequence[ArmRow], cost: int) -> list[float]:
    """Where all arms cost the same, an axis of cost would put them on one line."""
    names = [_cut_short(row.arm) for row in rows]
    axes.set_xticks(range(len(rows)), names, rotation=20, ha="right", rotation_mode="anchor", fontsize=8)
    axes.set(xlabel=f"Each takes {amount(cost)} multiply-adds an image", xlim=(-0.5, len(rows) - 0.5))
    return list(range(len(rows)))


def _by_cost(axes: Axes, costs: Sequence[int]) -> list[float]:
    if max(costs) > _WIDEST_LINEAR_RANGE * min(costs):
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
        axes.xaxis.set_minor_formatter(NullFormatter())
    axes.xaxis.set_major_formatter(lambda value, _: amount(value))
    scale = axes.xaxis.get_transform()
    places = scale.transform(np.array(costs, float))
    gap = _SIDE_BY_SIDE * (max(places) - min(places))
    groups: list[list[int]] = []
    for index in sorted(range(len(costs)), key=costs.__getitem__):
        if not groups or costs[index] >= _SAME_COST * costs[groups[-1][0]]:
            groups.append([])
        groups[-1].append(index)
    for group in groups:
        for position, index in enumerate(group):
            places[index] += gap * (position - (len(group) - 1) / 2)
    if len(groups) < len(costs):
        axes.set_xlabel("Multiply-adds an image (equal ones side by side)")
    return scale.inverted().transform(places).tolist()
