"""`visionmlp.calibrate`"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from visionmlp.api.arguments import UNSET, PathLike, given, public
from visionmlp.calibrating.run import CalibrationResult, run_calibration
from visionmlp.config.data import DataOptions
from visionmlp.config.evaluation import CalibrateOptions, Split
from visionmlp.core.task_names import TaskName
from visionmlp.data import find_source
from visionmlp.inference.loading import Model


@public(CalibrateOptions, DataOptions)
def calibrate(
    model: Model,
    data: Any,
    out: PathLike,
    *,
    sensitivity: float | None = None,
    specificity: float | None = None,
    positive_class: str | Sequence[str] | None = None,
    split: Split | None = None,
    device: str = "auto",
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
) -> CalibrationResult:
    """Fit a model's probabilities and threshold to labelled local cases, as a new model with the same weights.

    Args:
        model: what `load` takes or returns.
        data: what `train` takes as data. A few dozen cases will do.
        out: a new folder. For an export it may also be a new .onnx file.
    """
    options = CalibrateOptions.parse(given(locals(), CalibrateOptions))
    source = find_source(data, DataOptions.parse(given(locals(), DataOptions)))
    return run_calibration(model, replace(source, for_new_run=False), Path(out).expanduser(), options)
