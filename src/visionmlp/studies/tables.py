"""The table as Markdown, CSV and LaTeX. Names from a plan or a sheet stay text in each."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import get_args

from visionmlp.config.study import Metric
from visionmlp.core.files import write_csv, write_text
from visionmlp.studies.results import Failure, Outcome, Row, Table, is_percentage

_METRIC_TITLES = {"auroc": "AUROC", "ppv": "PPV", "npv": "NPV", "real_accuracy": "ReaL accuracy"}
_METRIC_TITLES |= {"top1_accuracy": "Top-1 accuracy", "top5_accuracy": "Top-5 accuracy"}
# An underscore inside a word is not emphasis.
_MARKDOWN = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])")
_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "±": r"$\pm$", "×": r"$\times$", "–": "--", "†": r"\dag{}"}
    # After a row's end, these would be read as its arguments.
    | {"[": "{[}", "]": "{]}", "*": "{*}"}
)


def write_tables(folder: Path, table: Table) -> None:
    write_text(folder / "table.md", as_markdown(table))
    write_text(folder / "table.tex", as_latex(table))
    write_csv(folder / "table.csv", _csv_rows(table))
    write_csv(folder / "runs.csv", _run_rows(table))


def amount(count: float | None) -> str:
    if count is None:
        return "–"
    for unit, letter in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if count >= 0.9995 * unit:
            return f"{count / unit:.3g}{letter}"
    return f"{count:.0f}"


def metric_title(metric: str) -> str:
    return _METRIC_TITLES.get(metric, metric.replace("_", " ").capitalize()) + " (%)" * is_percentage(metric)


def markdown_text(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", " ".join(text.split()))


def latex_text(text: str) -> str:
    return re.sub("-(?=-)", "-{}", " ".join(text.split())).translate(_LATEX)


def markdown_rows(header: Sequence[str], rows: Sequence[Sequence[str]], text_columns: int) -> list[str]:
    """Padded, so that it also reads well in a terminal. The columns after `text_columns` hold numbers."""
    cells = [[markdown_text(cell) for cell in row] for row in (header, *rows)]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * (width - 1) + "-:"[place >= text_columns] for place, width in enumerate(widths)])
    pads = [str.ljust if place < text_columns else str.rjust for place in range(len(widths))]
    padded = ([pad(cell, width) for pad, cell, width in zip(pads, row, widths, strict=True)] for row in cells)
    return [f"| {' | '.join(row)} |" for row in padded]


def as_markdown(table: Table) -> str:
    study = table.study
    rows = [[row.block.name, *_cells(table, row)] for row in table.rows]
    failures = (f"- {markdown_text(f'{name} failed: {_first_line(cause)}')}" for name, cause in table.failures.items())
    paragraphs = [
        f"# {markdown_text(study.plan.title)}",
        study.caveat and f"**{markdown_text(study.caveat)}**",
        "\n".join(markdown_rows(["Test set", *_header(table)], rows, text_columns=3)),
        *map(markdown_text, (_legend(table), study.plan.notes, _copies(table))),
        "\n".join(failures),
    ]
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def as_latex(table: Table) -> str:
    """A table for each test set, so that each fits a page. It needs no package, but XeLaTeX for non-Latin names."""
    study, header = table.study, _header(table)
    lines = []
    for block, rows in table.blocks.items():
        caption = latex_text(f"{study.plan.title}: {block.name}. {study.caveat} {_legend(table)} {_copies(table)}")
        head, *body = (
            " & ".join(map(latex_text, cells)) + r" \\" for cells in (header, *(_cells(table, r) for r in rows))
        )
        lines += [r"\begin{table}", r"\centering\small", rf"\caption{{{caption}}}"]
        lines += [rf"\begin{{tabular}}{{ll{'r' * (len(header) - 2)}}}", r"\hline", head, r"\hline", *body, r"\hline"]
        lines += [r"\end{tabular}", r"\end{table}", ""]
    return "\n".join(lines)


def _has_paper(table: Table) -> bool:
    return any(row.paper for row in table.rows)


def _header(table: Table) -> list[str]:
    ours = ["Arm", "Model", "Parameters", "Multiply-adds", "Runs", metric_title(table.study.metric)]
    return ours + ["Paper"] * _has_paper(table)


def _cells(table: Table, row: Row) -> list[str]:
    digits = 2 if is_percentage(table.study.metric) else 3
    figure = " ± ".join(f"{value:.{digits}f}" for value in (row.mean, row.spread) if value is not None)
    score = f"{figure} ({row.status})" if figure and row.status else figure or row.status
    ours = [row.arm, row.model, amount(row.parameters), amount(row.multiply_adds), str(len(row.values)), score]
    return ours + [row.paper or "–"] * _has_paper(table)


def _legend(table: Table) -> str:
    words = "Mean ± standard deviation over the runs."
    if any(row.block.kind == "mean" for row in table.rows):
        words += " A mean over test sets is taken for each seed, and its runs are the seeds."
    if _has_paper(table):
        words += " Paper is the figure that the paper prints, for its own model, data and training."
    return words


def _copies(table: Table) -> str:
    seen = (name for _, one in table.runs if isinstance(one, Outcome) for name, count in one.seen.items() if count)
    names = ", ".join(dict.fromkeys(seen))
    return names and f"Some test pictures or patients of {names} were also trained or validated on, which flatters."


def _first_line(cause: str) -> str:
    return cause.partition("\n")[0].removesuffix(":")


def _csv_rows(table: Table) -> Iterator[Sequence[object]]:
    study = table.study
    yield (
        *("test_set", "kind", "arm", "model", "parameters", "multiply_adds", "metric", "unit"),
        *("runs", "mean", "std", "paper", "status", "caveat"),
    )
    for row in table.rows:
        figures = (None if value is None else round(value, 6) for value in (row.mean, row.spread))
        yield (
            *(*row.block, row.arm, row.model, row.parameters, row.multiply_adds),
            *(study.metric, "%" * is_percentage(study.metric), len(row.values), *figures),
            *(row.paper, row.status or "done", study.caveat),
        )


def _run_rows(table: Table) -> Iterator[Sequence[object]]:
    """Every metric of every run on every test set, as `evaluate` gives it."""
    metrics = get_args(Metric)
    yield "run", "arm", "trained_on", "fold", "site", "seed", "tested_on", "seconds", *metrics, "status", "caveat"
    for run, outcome in table.runs:
        fold, site = run.splitting.fold, run.splitting.holdout_site
        status = f"failed: {_first_line(outcome.cause)}" if isinstance(outcome, Failure) else "not run"
        for test in run.tests:
            scores, seconds = {}, None
            if isinstance(outcome, Outcome):
                scores, seconds, status = outcome.scores[test.name], outcome.seconds, "done"
            about = run.name, run.arm, run.data, fold and fold[0], site, run.recipe.seed, test.name, seconds
            yield *about, *map(scores.get, metrics), status, table.study.caveat
