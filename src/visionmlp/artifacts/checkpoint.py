"""Training state as one safetensors file: the tensors as such, and the rest as JSON in its header."""

import json
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from visionmlp.artifacts.versions import NEWEST, check_version
from visionmlp.core.errors import UserError
from visionmlp.core.files import write_bytes
from visionmlp.core.naming import option

_TENSOR = "$tensor"


def write_checkpoint(path: Path, state: dict[str, Any]) -> None:
    tensors: dict[str, Tensor] = {}

    def set_aside(value: Any, name: str) -> Any:
        if isinstance(value, Tensor):
            tensors[name] = value.detach().to("cpu", copy=True).contiguous()
            return {_TENSOR: name}
        if isinstance(value, dict):
            return {key: set_aside(item, f"{name}/{key}".lstrip("/")) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [set_aside(item, f"{name}/{index}") for index, item in enumerate(value)]
        return value

    outline = json.dumps({"format_version": NEWEST["checkpoint"], **set_aside(state, "")})
    write_bytes(path, save(tensors, {"visionmlp": outline}))


def read_checkpoint(path: Path) -> dict[str, Any]:
    try:
        with safe_open(path, "pt") as stored:
            state = json.loads(
                (stored.metadata() or {})["visionmlp"],
                object_hook=lambda item: stored.get_tensor(item[_TENSOR]).clone() if _TENSOR in item else item,
            )
    except (OSError, SafetensorError, KeyError, ValueError) as error:
        advice = f"Restore it from a backup, or start a new run with {option('init', path.parent)}."
        raise UserError(f"{path} is damaged ({error}). {advice}") from error
    check_version("checkpoint", path, state.get("format_version"))
    return state
