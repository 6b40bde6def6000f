"""Reading and writing a model folder."""

import os
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import nn

from visionmlp.artifacts.timm_config import OUR_KEY, describe, find_disagreement, read_description
from visionmlp.artifacts.weights import create_blank, fill, find_misfit, read_tensors, serialize
from visionmlp.core.errors import UserError
from visionmlp.core.files import PARTIAL_SUFFIX, read_json, replacing, write_bytes, write_json
from visionmlp.data import Preprocessing

CONFIG = "config.json"
WEIGHTS = "model.safetensors"


@dataclass
class ModelFolder:
    """All that is needed to classify images. `details` is JSON, and holds nothing about single images or patients."""

    model: nn.Module
    classes: tuple[str, ...]
    preprocessing: Preprocessing
    details: dict[str, Any] = field(default_factory=dict)
    path: Path | None = None  # where it was read from
    run: Path | None = None  # the run folder around it


def write_model_folder(path: str | Path, folder: ModelFolder) -> None:
    """Write to a new or empty folder, or in place of an earlier model. No file is ever left half written."""
    path = Path(path)
    config = describe(folder.model, tuple(folder.classes), folder.preprocessing, folder.details)
    tensors = serialize(folder.model)
    if not path.exists():
        _write_new_folder(path, config, tensors)
    elif is_vacant(path) or ((path / CONFIG).is_file() and OUR_KEY in read_json(path / CONFIG)):
        # Both files are whole before either takes the place of the old one.
        with replacing(path / CONFIG) as new_config:
            write_json(new_config, config)
            write_bytes(path / WEIGHTS, tensors)
    else:
        raise UserError(f"{path} exists and is not a model folder. Choose a new or empty folder.")


def is_vacant(path: Path) -> bool:
    try:
        return not path.exists() or (path.is_dir() and all(file.suffix == PARTIAL_SUFFIX for file in path.iterdir()))
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}.") from error


def _write_new_folder(path: Path, config: dict[str, Any], tensors: bytes) -> None:
    partial = path.with_name(f".{path.name}.{os.getpid()}{PARTIAL_SUFFIX}")
    try:
        partial.mkdir(parents=True, exist_ok=True)
        write_bytes(partial / WEIGHTS, tensors)
        write_json(partial / CONFIG, config)
        partial.rename(path)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}.") from error
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def read_model_folder(path: str | Path) -> ModelFolder:
    """Open a model folder, or the model of a run folder. The network is on the CPU, in evaluation mode."""
    folder, run = _locate(Path(path))
    spec, classes, preprocessing, details = read_description(folder / CONFIG)
    state = read_tensors(folder / WEIGHTS)
    try:
        model = create_blank(spec)
    except UserError as error:
        raise UserError(f"{folder / CONFIG} describes a model that cannot be built. {error}") from error
    if problem := find_disagreement(model, classes, preprocessing):
        raise UserError(f"{folder / CONFIG} is damaged: {problem}. Copy the folder again.")
    if problem := find_misfit(state, model):
        raise UserError(f"{folder / WEIGHTS} cannot serve the {spec.name} that {CONFIG} describes: {problem}.")
    return ModelFolder(fill(model, state), classes, preprocessing, details, folder, run)


def _locate(path: Path) -> tuple[Path, Path | None]:
    """The model folder that `path` means, and the run that it belongs to."""
    if not path.exists():
        raise UserError(f"{path} does not exist. Give a run folder or a model folder.")
    if not path.is_dir():
        if path.name in (CONFIG, WEIGHTS) and (path.parent / CONFIG).is_file():
            raise UserError(f"{path} is a file. Give the folder that holds it, {path.parent}.")
        raise UserError(f"{path} is a file, not a run or model folder. `visionmlp import` converts a checkpoint.")
    run = None
    if (path / "run.json").is_file():
        path, run = path / "model", path
        if not path.is_dir():
            raise UserError(f"The run {run} has saved no model yet. Continue it with `visionmlp train --resume`.")
    elif (whole := path.resolve()).name == "model" and (whole.parent / "run.json").is_file():
        run = whole.parent
    for name in (CONFIG, WEIGHTS):
        if not (path / name).is_file():
            raise UserError(f"{path} is not a whole model folder: it has no {name}. Give a run or model folder.")
    return path, run
