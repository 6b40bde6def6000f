"""Reading the tensors of a training checkpoint without running any code that it holds."""

import argparse
import pickle
import re
import warnings
import zipfile
from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path, PosixPath, PurePosixPath
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from visionmlp.artifacts.weights import read_tensors
from visionmlp.core.errors import UserError

WeightsKind = Literal["ema", "plain"]

_ENTRIES: dict[WeightsKind, tuple[str, ...]] = {
    "ema": ("state_dict_ema", "model_ema"),
    "plain": ("state_dict", "model_state_dict", "model"),
}
_WRAPPERS = re.compile(r"^(module\.|_orig_mod\.)+")
_SAFETENSORS_HEADER_START = 8


class Checkpoint(NamedTuple):
    states: dict[WeightsKind, dict[str, Tensor]]  # one kind, or both
    training_arguments: Mapping[str, Any]


def read_checkpoint(path: Path) -> Checkpoint:
    content = _load(path)
    if not isinstance(content, Mapping):
        raise UserError(f"{path} holds a {type(content).__name__}, not a checkpoint's dictionary of weights.")
    found: dict[WeightsKind, Mapping[Any, Any]] = {}
    for found_kind, entries in _ENTRIES.items():
        for entry in entries:
            if isinstance(content.get(entry), Mapping) and content[entry]:
                found.setdefault(found_kind, content[entry])
    found = found or {"plain": content}
    return Checkpoint({kind: _tensors_of(state) for kind, state in found.items()}, _training_arguments(content))


def _tensors_of(state: Mapping[Any, Any]) -> dict[str, Tensor]:
    return {_WRAPPERS.sub("", str(key)): value for key, value in state.items() if isinstance(value, Tensor)}


def _training_arguments(content: Mapping[Any, Any]) -> Mapping[str, Any]:
    arguments = content.get("args")
    if isinstance(arguments, argparse.Namespace):
        return vars(arguments)
    if isinstance(arguments, Mapping):
        return arguments
    # Strip-MLP's script, which is Swin's, stores a tree of settings instead.
    match content.get("config"):
        case {"DATA": {"INTERPOLATION": interpolation}, "TEST": {"CROP": crops}}:
            return {"interpolation": interpolation, "TEST.CROP": crops}
    return {}


def _load(path: Path) -> object:
    try:
        with path.open("rb") as file:
            # Told by content, since downloads get renamed.
            is_safetensors = file.read(_SAFETENSORS_HEADER_START + 1)[_SAFETENSORS_HEADER_START:] == b"{"
            file.seek(0)
            if is_safetensors:
                return read_tensors(path)
            return _unpickle_safely(file, path)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Give a .pth.tar, .pth or .safetensors file.") from error


def _unpickle_safely(file: Any, path: Path) -> object:
    try:
        if zipfile.is_zipfile(file):
            # PyTorch writes a checksum for each tensor, unless told to write 0, but does not check it when it loads.
            with zipfile.ZipFile(file) as archive:
                if any(member.CRC for member in archive.infolist()) and archive.testzip():
                    raise zipfile.BadZipFile("a tensor does not match its checksum")
        file.seek(0)
        with torch.serialization.safe_globals(_harmless_types()), warnings.catch_warnings(action="ignore"):
            return torch.load(file, map_location="cpu", weights_only=True)
    except Exception as error:  # Arbitrary bytes fail in the unpickler with nearly any kind of error.
        needed = re.search(r"GLOBAL (\S+)", str(error))
        if needed and isinstance(error, pickle.UnpicklingError):
            raise UserError(
                f"{path} was not opened: it needs {needed[1]}, and loading that could run code from the file. "
                "If you trust it, load it in Python and save only its state_dict."
            ) from error
        raise UserError(f"{path} is damaged, or is not a PyTorch or safetensors file. Download it again.") from error


def _harmless_types() -> list[Any]:
    """What training scripts leave beside the weights: their arguments, and a score as a NumPy number."""
    scalar = np.float64().__reduce__()[0]
    scalars = ((scalar, "numpy.core.multiarray.scalar"), (scalar, "numpy._core.multiarray.scalar"))
    dtypes = (type(np.dtype(kind)) for kind in ("float32", "float64", "int32", "int64"))
    paths = (PosixPath, PurePosixPath)
    settings = (argparse.Namespace, (OrderedDict, "yacs.config.CfgNode"))  # The second is read as a plain dictionary.
    return [*settings, np.dtype, *dtypes, *paths, *scalars]
