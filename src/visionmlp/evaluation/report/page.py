"""report.html: one file with no script, which loads nothing. Its plots are also written as SVG files."""

from collections.abc import Iterator, Sequence
from datetime import date
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from visionmlp.artifacts.scores import Scores
from visionmlp.core.files import write_text
from visionmlp.evaluation.report import plots, tables, wording
from visionmlp.evaluation.scoring import unseen_part
from visionmlp.evaluation.sets import PredictedSet
from visionmlp.images.rendering import data_url
from visionmlp.tasks import Task
from visionmlp.tasks.grounds import Ground, grounds_for
from visionmlp.tasks.outcomes import DECISIONS

FIGURES, TABLES = "report-figures", "report-tables"  # the folders beside the page, to which it links
_MISTAKES_SHOWN = 12
_SHOWN_SIDE = 320


class Mistake(NamedTuple):
    id: str
    label: str
    prediction: str
    probability: float | None  # of the prediction
    ground: Ground | None  # in place of that, if a threshold decided
    picture: str  # as a URL


def _mistakes(one: PredictedSet, task: Task) -> Iterator[Mistake]:
    outcomes = one.outcomes
    if DECISIONS in outcomes.lacks:
        return
    for row, probability in task.mistakes(outcomes, _MISTAKES_SHOWN).items():
        label, prediction = task.text(outcomes.labels[row]), task.text(outcomes.predicted[row])
        ground = None
        if one.classifier and one.classifier.calibration.threshold is not None:
            probabilities = dict(zip(task.classes, outcomes.probabilities[row].tolist(), strict=True))
            ground = grounds_for(probabilities, one.classifier.calibration)[0]
        picture = data_url(one.data.picture(row, _SHOWN_SIDE), _SHOWN_SIDE, "jpeg")
        yield Mistake(one.samples[row].id, label, prediction, probability, ground, picture)


def render_report(results: Scores, sets: Sequence[PredictedSet] | None) -> str:
    """Without the `sets` that were scored, the page holds no picture and no file name."""
    mistakes = None
    if sets:
        mistakes = [list(_mistakes(unseen_part(one), wording.task_of(results))) for one in sets]
    template = _environment(results).get_template("report.html")
    return template.render(mistakes=mistakes, today=date.today().isoformat())


def write_figures(folder: Path, results: Scores) -> None:
    folder.mkdir()
    drawn: Any = _environment(results).get_template("figures.svg").module
    with_forests: list[tables.Table | None] = [tables.result_tables(results, model.name)[0] for model in results.models]
    for one in results.sets:
        start = tables.file_of(results, one.model, one)
        for plot in plots.plots_of(one, wording.task_of(results)):
            write_text(folder / f"{start}-{plot.name}.svg", drawn.curve(plot))
        if one.confusion:
            write_text(folder / f"{start}-confusion.svg", drawn.confusion(one))
        with_forests.append(tables.subgroup_table(results, one))
    for table in filter(None, with_forests):
        if forest := plots.forest_of(table):
            write_text(folder / f"{table.file}.svg", drawn.forest(forest))


def _environment(results: Scores) -> Environment:
    environment = Environment(
        loader=PackageLoader("visionmlp.evaluation.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        results=results,
        task=wording.task_of(results),
        plots=plots,
        tables=tables,
        wording=wording,
        main=wording.main_metrics(results),
        further=tables.further_metrics(results),
        folders={"svg": FIGURES, "csv": TABLES},
        several=len(results.models) > 1,
    )
    return environment
