"""The exported file: an ONNX graph, and as JSON in its metadata all else that a classifier needs."""

import json
import os
import zlib
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import ConfigDict, Field, NonNegativeInt

from visionmlp.config.evaluation import LoadOptions
from visionmlp.config.options import Options
from visionmlp.core.errors import UserError
from visionmlp.core.files import check_format_version, read_json
from visionmlp.core.terminal import log
from visionmlp.data import Preprocessing
from visionmlp.inference.classifier import Classifier, resizing_words, stored_calibration
from visionmlp.inference.onnx_backend import AXES, INPUT, OUTPUT, OnnxBackend, require_onnx

if TYPE_CHECKING:
    from onnx import ModelProto

FORMAT_VERSION = 1
SUFFIX = ".onnx"
OUR_KEY = "visionmlp"


class _Stored(Options):
    """The fields that we read. A later release may add others."""

    model_config = ConfigDict(extra="ignore", coerce_numbers_to_str=False)

    classes: tuple[str, ...] = Field(min_length=1)
    preprocessing: dict[str, Any]
    calibration: dict[str, Any]
    test_flips: bool
    architecture: str
    parameters: NonNegativeInt
    resizing: str | None
    training: Any
    precision: str
    weights_crc32: int


def is_export(path: str | os.PathLike[str]) -> bool:
    return Path(path).suffix.lower() == SUFFIX and not Path(path).expanduser().is_dir()


def serialize(graph: "ModelProto", classifier: Classifier, precision: str) -> bytes:
    """The content of the file. This replaces the metadata of `graph`."""
    from onnx.helper import set_model_props

    stored = _Stored(
        classes=classifier.classes,
        preprocessing=classifier.preprocessing.to_dict(),
        calibration=classifier.calibration.to_dict(),
        test_flips=classifier.flips,
        precision=precision,
        weights_crc32=_checksum(graph),
        **classifier.about,
    )
    set_model_props(graph, {OUR_KEY: json.dumps({"format_version": FORMAT_VERSION, **stored.model_dump()})})
    return graph.SerializeToString()


def load_export(path: Path, options: LoadOptions) -> Classifier:
    if options.device not in ("auto", "cpu"):
        raise UserError(f"{path} is an export, which runs on the CPU. For {options.device}, give its model folder.")
    try:
        content = path.read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    classifier = open_export(content, path, options.img_size)
    if options.img_size and classifier.about["resizing"]:
        log.info(f"{path} was {classifier.about['resizing']}.")
    return replace(classifier, run=_run_around(path, classifier.about["training"]))


def _run_around(path: Path, training: Any) -> Path | None:
    """The folder that holds the file, if that is the run whose model it was exported from."""
    folder = path.resolve().parent
    with suppress(UserError, KeyError, TypeError):
        recorded = read_json(folder / "model" / "config.json")[OUR_KEY]["details"]["training"]
        if training and recorded == training and (folder / "run.json").is_file():
            return folder
    return None


def open_export(content: bytes, path: Path, size: tuple[int, int] | None = None) -> Classifier:
    """`path` is for messages and reports."""
    require_onnx("onnx", "onnxruntime")
    graph = _parse(content, path)
    stored = _description(graph, path)
    if _checksum(graph) != stored.weights_crc32:
        raise UserError(f"{path} is damaged: its weights have changed since it was exported. Copy or export it again.")
    try:
        preprocessing = Preprocessing.from_dict(stored.preprocessing)
    except UserError as error:
        raise UserError(f"{path} is damaged. {error}") from error
    is_free = _has_free_size(graph, stored.classes, preprocessing, path)
    about = stored.model_dump(include={"architecture", "parameters", "resizing", "training", "precision"})
    if size and size != preprocessing.size:
        if not is_free:
            raise UserError(
                f"{path} takes images of {preprocessing.size[0]}×{preprocessing.size[1]} px only. "
                f"Export the model again with --img-size {size[0]}x{size[1]}."
            )
        about["resizing"] = f"{resizing_words(preprocessing.size, size)}, with its weights unchanged"
        preprocessing = replace(preprocessing, size=size)
    calibration = stored_calibration(stored.calibration, stored.classes, path)
    backend = OnnxBackend(content, size=preprocessing.size, name=path)
    return Classifier(backend, stored.classes, preprocessing, calibration, stored.test_flips, path, about=about)


def _checksum(graph: "ModelProto") -> int:
    checksum = 0
    for weight in graph.graph.initializer:
        checksum = zlib.crc32(weight.raw_data, checksum)
    return checksum


def _parse(content: bytes, path: Path) -> "ModelProto":
    import onnx

    try:
        graph = onnx.load_model_from_string(content)
    except Exception:  # protobuf has an error class for each of its implementations.
        graph = onnx.ModelProto()
    if not graph.graph.node:
        raise UserError(f"{path} is damaged, or is not an ONNX file. Copy or export it again.")
    if any(weight.data_location == weight.EXTERNAL for weight in graph.graph.initializer):
        raise UserError(f"{path} keeps its weights in other files, so `visionmlp export` did not write it as it is.")
    return graph


def _description(graph: "ModelProto", path: Path) -> _Stored:
    text = next((entry.value for entry in graph.metadata_props if entry.key == OUR_KEY), None)
    if text is None:
        raise UserError(
            f"{path} was not written by visionmlp, or has lost its metadata: it does not say its classes and "
            "preprocessing. Give a file from `visionmlp export`."
        )
    try:
        values = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is damaged: its metadata is not valid JSON ({error}).") from error
    check_format_version(path, values.get("format_version") if isinstance(values, dict) else None, FORMAT_VERSION)
    return _Stored.parse(values, f"{path} is damaged")


def _has_free_size(graph: "ModelProto", classes: tuple[str, ...], preprocessing: Preprocessing, path: Path) -> bool:
    """Whether the height and width are free. A graph that does not suit its description is refused."""
    shapes = {
        value.name: [axis.dim_param or axis.dim_value for axis in value.type.tensor_type.shape.dim][1:]
        for value in (*graph.graph.input, *graph.graph.output)
    }
    fixed, free = ([preprocessing.channels, *size] for size in (preprocessing.size, AXES[2:]))
    if shapes.get(INPUT) not in (fixed, free):
        raise UserError(f"{path} is damaged: its network does not take the images that its preprocessing gives.")
    if shapes.get(OUTPUT) != [len(classes)] or len(set(classes)) != len(classes):
        raise UserError(f"{path} is damaged: it does not have one class name for each output.")
    return shapes[INPUT] == free
