"""report.html: one file with no script, which loads nothing."""

from collections.abc import Sequence
from datetime import date
from typing import NamedTuple

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from visionmlp.artifacts.scores import Scores
from visionmlp.core.terminal import printable
from visionmlp.evaluation.report import curves, methods, plots, summary, tables, wording


class Mistake(NamedTuple):
    id: str
    label: str
    prediction: str
    probability: float | None  # of the prediction
    pixels: np.ndarray  # uint8 (H, W, C)


def render_report(results: Scores, mistakes: Sequence[Sequence[Mistake]] | None) -> str:
    """`mistakes` has an entry for each of the sets. With None, the page holds no picture and no file name."""
    template = environment_for(results).get_template("report.html")
    return template.render(mistakes=mistakes, today=date.today().isoformat())


def environment_for(results: Scores) -> Environment:
    environment = Environment(
        loader=PackageLoader("visionmlp.evaluation.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        results=results,
        curves=curves,
        methods=methods,
        plots=plots,
        summary=summary,
        tables=tables,
        wording=wording,
        main=wording.main_metrics(results),
        further=tables.further_metrics(results),
        several=len(results.models) > 1,
    )
    environment.filters["printable"] = printable  # XML has no way to write a control character.
    return environment
