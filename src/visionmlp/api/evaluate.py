"""`visionmlp.evaluate`"""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from visionmlp.api.arguments import UNSET, PathLike, Size, given, public
from visionmlp.config.data import DataOptions
from visionmlp.config.evaluation import BackendName, EvaluateOptions, Split
from visionmlp.core.errors import UserError
from visionmlp.core.naming import is_on_command_line, option
from visionmlp.core.task_names import TaskName
from visionmlp.core.terminal import log
from visionmlp.evaluation.names import name_models, name_sources
from visionmlp.evaluation.report.wording import cautions
from visionmlp.evaluation.result import Evaluation
from visionmlp.evaluation.run import run_evaluation
from visionmlp.inference.loading import Model


@public(EvaluateOptions, DataOptions)
def evaluate(
    models: Model | Iterable[Model] | Mapping[str, Model] | None = None,
    data: Any = None,
    out: PathLike | None = None,
    *,
    split: Split | None = None,
    kind: Literal["internal", "external"] | None = None,
    positive_class: str | Sequence[str] | None = None,
    by: str | Sequence[str] = (),
    carry: str | Sequence[str] = (),
    predictions: PathLike | Sequence[PathLike] = (),
    graded: bool | None = None,
    real_labels: PathLike | None = None,
    pictures: bool = True,
    resamples: int = 1000,
    seed: int = 0,
    device: str = "auto",
    img_size: Size | None = None,
    backend: BackendName | None = None,
    batch_size: int | None = None,
    task: TaskName | None = None,
    images: PathLike | None = None,
    image_column: str | Sequence[str] | None = None,
    label_column: str | Sequence[str] | None = None,
    patient_column: str | None = None,
    site_column: str | None = None,
    split_column: str | None = None,
    worksheet: str | None = None,
    label_map: Mapping[Any, Any] = UNSET,
    class_order: Sequence[Any] = (),
    patient_pattern: str | None = None,
    exclude: str | Sequence[str] = (),
    skip_unlabelled: bool = False,
    encoding: str | None = None,
    patients_per_site: bool = False,
    skip_unreadable: bool = False,
    cache_gb: float | None = None,
) -> Evaluation:
    """Score each model on each source, with intervals. The result's `rows()` and `predictions()` suit pandas.

    Args:
        models: what `load` takes or returns; a list of these, which are compared; or a dict that names them.
            With `predictions` there need be none.
        data: what `train` takes as data; a list of these; or a dict that names them.
        out: a folder for report.html and the files beside it. Without it, nothing is written.
    """
    options = EvaluateOptions.parse(given(locals(), EvaluateOptions))
    reading = DataOptions.parse(given(locals(), DataOptions))
    folder = None if out is None else Path(out).expanduser()
    if data is None:
        raise UserError(f"Give the labelled images as {option('data')}.")
    if isinstance(models, list | tuple) and not models:
        models = None
    if models is None and not options.predictions:
        raise UserError(f"Give at least one model, or a file of {option('predictions')}.")
    result = run_evaluation({} if models is None else name_models(models), name_sources(data, reading), folder, options)
    if not is_on_command_line():  # The command prints them with the figures.
        for one in result.scores.sets:
            for caution in cautions(one):
                log.warning(f"{one.model} on {one.set}: {caution}")
    return result
