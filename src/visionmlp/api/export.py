"""`visionmlp.export`"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from visionmlp.api.arguments import UNSET, PathLike, Size, given, public
from visionmlp.config.data import DataOptions
from visionmlp.config.export import ExportOptions
from visionmlp.core.task_names import TaskName
from visionmlp.inference.loading import Model
from visionmlp.inference.onnx_backend import require_onnx

if TYPE_CHECKING:
    from visionmlp.exporting.run import ExportResult


@public(ExportOptions, DataOptions)
def export(
    model: Model,
    out: PathLike,
    *,
    img_size: Size | None = None,
    int8: bool = False,
    data: Any = None,
    calibration_images: int = 256,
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
) -> "ExportResult":
    """Write a model as one ONNX file, which runs without PyTorch. It is checked against the model first.

    Args:
        model: what `load` takes or returns, but no export.
        out: the .onnx file to write.
        data: for `int8`, labelled images to calibrate and score on, as `train` takes them (default: the run's source).
    """
    options = ExportOptions.parse(given(locals(), ExportOptions))
    reading = DataOptions.parse(given(locals(), DataOptions))
    require_onnx("onnx", "onnxruntime", "onnxscript")

    from visionmlp.exporting.run import run_export

    return run_export(model, Path(out).expanduser(), data, options, reading)
