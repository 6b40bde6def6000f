"""Training state as one safetensors file: the tensors as such, and the rest as JSON in its header."""

import json
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from visionmlp.core.errors import UserError
from visionmlp.core.files import check_format_version, write_bytes

FORMAT_VERSION = 1
_TENSOR = "$tensor"


def write_checkpoint(path: Path, state: dict[str, Any]) -> None:
    tensors: dict[str, Tensor] = {}

    def set_aside(value: Any, name: str) -> Any:
        if isinstance(value, Tensor):
            tensors[name] = value.detach().to("cpu", copy=True).contiguous()
            return {_TENSOR: name}
        if isinstance(value, dict | list | tuple):
            keys = value if isinstance(value, dict) else range(len(value))
            items = {key: set_aside(value[key], f"{name}/{key}".lstrip("/")) for key in keys}
            return items if isinstance(value, dict) else list(items.values())
        return value

    outline = json.dumps({"format_version": FORMAT_VERSION, **set_aside(state, "")})
    write_bytes(path, save(tensors, {"visionmlp": outline}))


def read_checkpoint(path: Path) -> dict[str, Any]:
    try:
        with safe_open(path, "pt") as stored:
            state = json.loads(
                (stored.metadata() or {})["visionmlp"],
                object_hook=lambda item: stored.get_tensor(item[_TENSOR]).clone() if _TENSOR in item else item,
            )
    except (OSError, SafetensorError, KeyError, ValueError) as error:
        raise UserError(
            f"{path} is damaged ({error}). Restore it from a backup, or start a new run with --init {path.parent}."
        ) from error
    check_format_version(path, state.get("format_version"), FORMAT_VERSION)
    return state
