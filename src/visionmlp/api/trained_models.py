"""The functions that take a trained model.

Each imports what it alone needs when it is called, so that `predict` loads no torch, report or server for an export.
"""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Unpack

from visionmlp.api import DataKeywords, PathLike, Size, given, public
from visionmlp.config.commands import (
    BackendName,
    CalibrateOptions,
    EvaluateOptions,
    ExplainOptions,
    ExportOptions,
    ModelOptions,
    PredictOptions,
    ServeOptions,
    Split,
    TileOptions,
)
from visionmlp.config.data import INPUT_SETTINGS, PATIENT_SETTINGS, DataOptions, InputOptions
from visionmlp.core.errors import UserError
from visionmlp.core.naming import is_on_command_line, option
from visionmlp.core.terminal import log
from visionmlp.data import find_images, find_source
from visionmlp.evaluation.names import name_models, name_sources
from visionmlp.inference import Classifier, Predictions
from visionmlp.inference.loading import Model, as_classifier
from visionmlp.inference.onnx_backend import require_onnx

if TYPE_CHECKING:
    from visionmlp.evaluation.calibrate import CalibrationResult
    from visionmlp.evaluation.evaluate import Evaluation
    from visionmlp.evaluation.explain import Explained
    from visionmlp.exporting.export import ExportResult
    from visionmlp.inference.embedding import Embeddings
    from visionmlp.inference.ensembling import EnsembleResult


def at_frame(classifier: Classifier, frame: int | None) -> Classifier:
    """The model, taking that page or frame of a file with several in place of its own."""
    if frame is None:
        return classifier

    def taking(network: Any) -> Any:
        return network.model_copy(update={"preprocessing": replace(network.preprocessing, frame=frame)})

    members = tuple(map(taking, classifier.card.members))
    return replace(classifier, card=taking(classifier.card).model_copy(update={"members": members}))


def _with_frame(model: Model, options: ModelOptions | CalibrateOptions) -> Model:
    """Without a frame, it is left to the command to load the model."""
    if options.frame is None:
        return model
    size, backend = getattr(options, "img_size", None), getattr(options, "backend", None)
    return at_frame(as_classifier(model, options.device, size, backend), options.frame)


@public(PredictOptions, InputOptions, TileOptions)
def predict(
    model: Model,
    data: Any = None,
    *,
    images: Any = None,
    image_column: str | Sequence[str] | None = None,
    worksheet: str | None = None,
    encoding: str | None = None,
    exclude: str | Sequence[str] = (),
    skip_unreadable: bool = False,
    device: str = "auto",
    img_size: Size | None = None,
    frame: int | None = None,
    backend: BackendName | None = None,
    batch_size: int | None = None,
    per: Literal["image", "patient"] = "image",
    patient_column: str | None = None,
    patient_pattern: str | None = None,
    site_column: str | None = None,
    patients_per_site: bool = False,
    tile: int | None = None,
    map: PathLike | None = None,
) -> Predictions:
    """One prediction for each image, patient or tile, in order. The result's `rows()` suit pandas.

    Args:
        model: what `load` takes or returns.
        data: paths, PIL images, arrays or tensors: one, a stack, a list or a pandas Series. Or what `train` takes as
            data, with or without labels: the columns of a sheet or DataFrame come back in `rows()`.
        images: the folder or archive of a sheet's images. Without `data`, the images to classify.
        skip_unreadable: leave out an unreadable image with a warning, in place of raising `UserError`.
    """
    if data is None:
        data, images = images, None
    arguments = locals()
    options = PredictOptions.parse(given(arguments, PredictOptions))
    reading = InputOptions.parse({name: arguments[name] for name in (*INPUT_SETTINGS, *PATIENT_SETTINGS)})
    tiles = TileOptions.parse(given(arguments, TileOptions))
    tiles.check(reading.per)
    classifier = at_frame(as_classifier(model, options.device, options.img_size, options.backend), options.frame)
    if reading.per == "patient":
        from visionmlp.inference.patients import predict_patients

        return predict_patients(classifier, data, reading, options.batch_size, skip_unreadable)
    samples = find_images(data, classifier.preprocessing.source_bands, reading)
    if tiles.tile:
        from visionmlp.inference.tiles import predict_tiles

        each = partial(predict_tiles, classifier, list(samples), tiles.tile, tiles.map, options.batch_size)
        return classifier.gathered(each, skip_unreadable)
    return classifier.gathered(partial(classifier.predict_each, samples, options.batch_size), skip_unreadable)


@public(PredictOptions, InputOptions)
def embed(
    model: Model,
    data: Any,
    out: PathLike | None = None,
    *,
    images: PathLike | None = None,
    image_column: str | Sequence[str] | None = None,
    worksheet: str | None = None,
    encoding: str | None = None,
    exclude: str | Sequence[str] = (),
    skip_unreadable: bool = False,
    device: str = "auto",
    img_size: Size | None = None,
    frame: int | None = None,
    backend: BackendName | None = None,
    batch_size: int | None = None,
) -> "Embeddings":
    """Each image's features, which are what the model's last layer is given. The result has `ids` and `embeddings`.

    Args:
        model: what `load` takes or returns, or a pretrained model with no classes.
        data: as for `predict`.
        out: a new .npz file for the two arrays. Without it, nothing is written.
        skip_unreadable: leave out an unreadable image with a warning, in place of raising `UserError`.
    """
    arguments = locals()
    from visionmlp.inference.embedding import run_embedding

    options = PredictOptions.parse(given(arguments, PredictOptions))
    reading = InputOptions.parse({name: arguments[name] for name in INPUT_SETTINGS})
    classifier = as_classifier(model, options.device, options.img_size, options.backend, needs_classes=False)
    classifier = at_frame(classifier, options.frame)
    samples = find_images(data, classifier.preprocessing.source_bands, reading)
    file = None if out is None else Path(out).expanduser()
    return run_embedding(classifier, samples, file, options.batch_size, skip_unreadable)


@public(EvaluateOptions, DataOptions)
def evaluate(
    models: Model | Iterable[Model] | Mapping[str, Model] | None = None,
    data: Any = None,
    out: PathLike | None = None,
    *,
    split: Split | None = None,
    kind: Literal["internal", "external"] | Mapping[Any, str] | None = None,
    relabelled: bool = False,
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
    frame: int | None = None,
    backend: BackendName | None = None,
    batch_size: int | None = None,
    **reading: Unpack[DataKeywords],
) -> "Evaluation":
    """Score each model on each source, with intervals. The result's `rows()` and `predictions()` suit pandas.

    Args:
        models: what `load` takes or returns; a list of these, which are compared; or a dict that names them.
            With `predictions` there need be none.
        data: what `train` takes as data; a list of these; or a dict that names them.
        out: a folder for report.html and the files beside it. Without it, nothing is written.
    """
    from visionmlp.evaluation.evaluate import run_evaluation
    from visionmlp.evaluation.report.wording import cautions, seen_sentence

    options = EvaluateOptions.parse(given(locals(), EvaluateOptions))
    folder = None if out is None else Path(out).expanduser()
    if data is None:
        raise UserError(f"Give the labelled images as {option('data')}.")
    if isinstance(models, list | tuple) and not models:
        models = None
    named = {} if models is None else name_models(models)
    named = {name: _with_frame(model, options) for name, model in named.items()}
    if not named and not options.predictions:
        raise UserError(f"Give at least one model, or a file of {option('predictions')}.")
    result = run_evaluation(named, name_sources(data, DataOptions.parse(reading)), folder, options)
    if not is_on_command_line():  # The command prints them with the figures.
        for one in result.scores.sets:
            for caution in filter(None, [seen_sentence(one), *cautions(one, result.scores)]):
                log.warning(f"{one.model} on {one.set}: {caution}")
    return result


@public(CalibrateOptions, DataOptions)
def calibrate(
    model: Model,
    data: Any,
    out: PathLike,
    *,
    sensitivity: float | None = None,
    specificity: float | None = None,
    positive_class: str | Sequence[str] | None = None,
    per: Literal["image", "patient"] | None = None,
    split: Split | None = None,
    relabelled: bool = False,
    device: str = "auto",
    frame: int | None = None,
    **reading: Unpack[DataKeywords],
) -> "CalibrationResult":
    """Fit a model's probabilities and threshold to labelled local cases, as a new model with the same weights.

    Args:
        model: what `load` takes or returns.
        data: what `train` takes as data. A few dozen cases will do.
        out: a new folder. For an export it may also be a new .onnx file.
    """
    from visionmlp.evaluation.calibrate import run_calibration

    options = CalibrateOptions.parse(given(locals(), CalibrateOptions))
    source = find_source(data, DataOptions.parse(reading))
    return run_calibration(_with_frame(model, options), source, Path(out).expanduser(), options)


@public(ExplainOptions)
def explain(
    models: Model | Iterable[Model] | Mapping[str, Model],
    images: Any,
    out: PathLike,
    *,
    target_class: str | None = None,
    device: str = "auto",
    img_size: Size | None = None,
    frame: int | None = None,
) -> "list[Explained]":
    """Draw class heat maps and feature maps: a picture for each image, with a row for each model.

    Args:
        models: what `load` takes or returns, but no export; a list of these; or a dict that names them.
        images: as for `predict`.
        out: the folder for the pictures and for explanations.csv, whose rows are returned.
    """
    from visionmlp.evaluation.explain import run_explanation

    options = ExplainOptions.parse(given(locals(), ExplainOptions))
    named = {name: _with_frame(model, options) for name, model in name_models(models).items()}
    return run_explanation(named, images, Path(out).expanduser(), options)


@public()
def ensemble(models: Iterable[PathLike], out: PathLike) -> "EnsembleResult":
    """Join models with the same classes into one, which takes the mean of their calibrated logits.

    Args:
        models: run folders, model folders, `hf-hub:OWNER/NAME` or results of `train`. Any may be an ensemble itself.
        out: a new folder.
    """
    from visionmlp.inference.ensembling import run_ensemble

    paths = list(models) if isinstance(models, Iterable) and not isinstance(models, str) else [models]
    for model in paths:
        if not isinstance(model, str | os.PathLike):
            raise UserError(f"An ensemble is made from the models' folders, and not from a {type(model).__name__}.")
    return run_ensemble(paths, Path(out).expanduser())


@public(ExportOptions, DataOptions)
def export(
    model: Model,
    out: PathLike,
    *,
    img_size: Size | None = None,
    int8: bool = False,
    data: Any = None,
    calibration_images: int = 256,
    title: str | None = None,
    instructions: str | None = None,
    **reading: Unpack[DataKeywords],
) -> "ExportResult":
    """Write a model as one ONNX file, which runs without PyTorch. It is checked against the model first.

    Args:
        model: what `load` takes or returns, but no export.
        out: the .onnx file to write.
        data: for `int8`, labelled images to calibrate and score on, as `train` takes them (default: the run's source).
    """
    options = ExportOptions.parse(given(locals(), ExportOptions))
    require_onnx("onnx", "onnxruntime", "onnxscript")

    from visionmlp.exporting.export import run_export

    return run_export(model, Path(out).expanduser(), data, options, DataOptions.parse(reading))


@public(ServeOptions)
def serve(
    model: Model,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    token: str | None = None,
    title: str | None = None,
    instructions: str | None = None,
    device: str = "auto",
    img_size: Size | None = None,
    frame: int | None = None,
    backend: BackendName | None = None,
) -> None:
    """Serve a page that classifies dropped files, and `POST /predict` for programs, until interrupted.

    Args:
        model: what `load` takes or returns.
    """
    from visionmlp.serving.server import run_server

    options = ServeOptions.parse(given(locals(), ServeOptions))
    run_server(_with_frame(model, options), options)
