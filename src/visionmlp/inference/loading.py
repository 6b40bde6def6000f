"""From a MODEL argument to a classifier. This is the one place that chooses the back end."""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from visionmlp.artifacts.card_file import read_card
from visionmlp.artifacts.locating import CONFIG, ModelPath, calibrated_export_in, is_export
from visionmlp.artifacts.model_card import UNCHANGED, ModelCard
from visionmlp.artifacts.onnx_file import read_export, taken_apart, with_features
from visionmlp.artifacts.run_folder import RunFolder, digests_in
from visionmlp.config.commands import BackendName, LoadOptions
from visionmlp.core.distributed import pick_device
from visionmlp.core.errors import UserError
from visionmlp.core.files import is_run_folder, reading
from visionmlp.core.naming import command, option
from visionmlp.core.starting import import_timm_without_compiler, importing
from visionmlp.core.terminal import log
from visionmlp.data.splits.carrying import mark_loaded
from visionmlp.images.preprocessing import check_input_size
from visionmlp.inference.classifier import Backend, Classifier
from visionmlp.inference.onnx_backend import OnnxBackend, OpenVinoBackend, import_openvino, require_onnx

if TYPE_CHECKING:
    from torch import nn

Model = ModelPath | Classifier
_EXPORT_BACKENDS = {"onnxruntime": OnnxBackend, "openvino": OpenVinoBackend}


def load(
    path: ModelPath,
    device: Any = "auto",
    img_size: int | tuple[int, int] | None = None,
    *,
    model: "nn.Module | None" = None,
    backend: BackendName | None = None,
) -> Classifier:
    """Open a trained model.

    Args:
        path: a run folder, a model folder, an exported .onnx file, `hf-hub:OWNER/NAME`, or the result of `train`.
        device: auto, cpu, mps, cuda or cuda:N.
        img_size: run at this size, one side or (height, width), in place of the one that it was trained at.
        model: for a run that trained your own module: that module, built again. A copy of it gets the weights.
        backend: what runs an .onnx file: onnxruntime (the default) or openvino.
    """
    classifier = _open(path, device, img_size, model, backend)
    # It may be kept for long, while its run is moved or trained again. A damaged record is reported where it is needed.
    with suppress(UserError):
        classifier = replace(classifier, held=classifier.seen and classifier.seen.held())
    held = classifier.held
    digests = digests_in(classifier.card) if held is None or held.is_partial else {}
    mark_loaded(classifier.layers(), held.trainings if held else (), digests)
    return classifier


def _open(
    path: ModelPath,
    device: Any,
    img_size: Any,
    model: "nn.Module | None",
    backend: BackendName | None,
    needs_classes: bool = True,
) -> Classifier:
    check_is_model(path)
    options = LoadOptions.parse({"device": str(device), "img_size": img_size, "backend": backend})
    if options.img_size:  # Before weights of that size are made.
        check_input_size(options.img_size)
    path = calibrated_export_in(path) or path
    if not is_export(path):
        if options.backend:
            raise UserError(
                f"{option('backend')} is for .onnx files, and {path} is not one. "
                f"Leave it out, or give a file from `{command('export')}`."
            )
        with importing():  # It imports torch, which an export does without.
            import_timm_without_compiler()
            from visionmlp.inference.torch_backend import load_folder

        module = getattr(path, "module", None) if model is None else model
        classifier = load_folder(path, pick_device(options.device), options.img_size, module, needs_classes)
        if module is not None:  # The copy has the stored weights, whatever the module has learnt since.
            mark_loaded(classifier.layers(), (), {})
    elif model is not None:
        raise UserError(f"{path} is an export, which holds its whole network. Leave out `model`.")
    elif options.device not in ("auto", "cpu"):
        raise UserError(f"{path} is an export, which runs on the CPU. For {options.device}, give its model folder.")
    else:
        file = Path(path).expanduser()
        with reading(file):
            content = file.read_bytes()
        classifier = open_export(content, file, options.img_size, options.backend)
        classifier = replace(classifier, run=_run_around(file, classifier.card))
    if options.img_size and classifier.card.resizing:
        log.info(f"{classifier.path} was {classifier.card.resizing}.")
    return replace(classifier, run=classifier.run and classifier.run.resolve())


def read_classifier_card(folder: Path) -> ModelCard:
    """The card of a model folder that is to give predictions."""
    card = read_card(folder / CONFIG)
    if not card.classes:
        raise UserError(
            f"{folder} holds pretrained weights and has no classes, so it cannot predict. Train a model that starts "
            f"from it: {command('train', init=folder)}"
        )
    return card


def check_is_model(given: Any) -> ModelPath:
    if not isinstance(given, str | os.PathLike):
        raise UserError(
            f"A trained model is a folder, an .onnx file, hf-hub:OWNER/NAME, or the result of `train` or `load`, "
            f"not a {type(given).__name__}. A module alone does not know its classes and preprocessing."
        )
    return given


def as_classifier(
    model: Model,
    device: Any,
    img_size: tuple[int, int] | None,
    backend: BackendName | None = None,
    needs_classes: bool = True,
) -> Classifier:
    """One that is loaded already stays on its device."""
    if not isinstance(model, Classifier):
        return _open(model, device, img_size, None, backend, needs_classes)
    if img_size not in (None, model.preprocessing.size):
        raise UserError(f"{model.path} is loaded already, at another size. Give `img_size` to `visionmlp.load`.")
    if backend and not isinstance(model.backends[0], _EXPORT_BACKENDS[backend]):
        raise UserError(
            f"{model.path} is loaded already, with another back end. Give an export and `backend` to `visionmlp.load`."
        )
    return model


def open_export(
    content: bytes, path: Path, size: tuple[int, int] | None = None, backend: BackendName | None = None
) -> Classifier:
    """`path` is for messages and reports."""
    if backend == "openvino":
        import_openvino()
    else:
        require_onnx("onnxruntime")
    card, takes_any_size = read_export(content, path)
    if size and any(size != part.preprocessing.size for part in card.parts):
        if not takes_any_size:
            height, width = card.preprocessing.size
            raise UserError(
                f"{path} takes images of {height}×{width} px only. "
                f"Export the model again with {option('img_size', f'{size[0]}x{size[1]}')}."
            )
        card = card.at_size(size, UNCHANGED)
    backends: list[Backend] = []
    for part, graph in zip(card.parts, taken_apart(content, len(card.parts)), strict=True):
        channels, size = part.preprocessing.channels, part.preprocessing.size
        if part.ood_statistics:
            graph = with_features(graph)
        if backend == "openvino":
            backends.append(OpenVinoBackend(graph, (channels, *size), name=path))
        else:
            backends.append(OnnxBackend(graph, size=size, name=path))
    return Classifier(card=card, backends=backends, path=path)


def _run_around(path: Path, card: ModelCard) -> Path | None:
    """The folder that holds the file, if that is the run whose model it was exported from."""
    folder = path.resolve().parent
    if calibrated_export_in(folder) == path.resolve():
        return folder
    if card.training and is_run_folder(folder):
        with suppress(UserError):
            if read_card(RunFolder(folder).model / CONFIG).training == card.training:
                return folder
    return None
