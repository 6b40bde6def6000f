"""Tensors as safetensors files: a model's weights, which show when they are damaged, and a run's checkpoint."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from visionmlp.artifacts.migrations import NEWEST, check_version, checkpoint_from_version_1
from visionmlp.core.errors import UserError
from visionmlp.core.files import reading, write_bytes
from visionmlp.core.naming import option
from visionmlp.models import ModelSpec, create_for_loading
from visionmlp.models.size_limits import allocating_at_most

_CHECKSUM = "visionmlp_crc32"
_TENSOR = "$tensor"
# Building takes more than is stored: a trial without memory, layers that are replaced, masks, and one test image.
_TIMES_STORED, _SPARE_VALUES, _SPARE_TENSORS = 4, 50_000_000, 2000


def serialize(model: nn.Module) -> bytes:
    # Copies, since safetensors takes neither tied weights nor the channels-last layout.
    state = {
        key: value.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
        for key, value in model.state_dict().items()
    }
    return save(state, metadata={_CHECKSUM: _checksum(state)})


def read_tensors(path: Path) -> dict[str, Tensor]:
    try:
        with reading(path), safe_open(path, framework="pt") as stored:
            recorded = (stored.metadata() or {}).get(_CHECKSUM)
            state = {key: stored.get_tensor(key) for key in stored.keys()}  # noqa: SIM118 (not a dict)
    except SafetensorError as error:
        raise UserError(f"{path} is damaged or incomplete ({error}). Copy it again.") from error
    if recorded is not None and recorded != _checksum(state):
        raise UserError(f"{path} is damaged: its contents do not match its checksum. Copy it again.")
    return state


def create_blank(spec: ModelSpec, state: Mapping[str, Tensor]) -> nn.Module:
    """The model that `spec` describes, for `fill` with `state`, made without moving the caller's random stream."""
    values = sum(tensor.numel() for tensor in state.values())
    refusal = f"This {spec.name} would be far larger than its weights, {values:,} values in {len(state):,} tensors."
    budget = allocating_at_most(
        _TIMES_STORED * values + _SPARE_VALUES, _TIMES_STORED * len(state) + _SPARE_TENSORS, refusal
    )
    with budget, torch.random.fork_rng(devices=[]):
        return create_for_loading(spec)


def fill(blank: nn.Module, state: Mapping[str, Tensor]) -> nn.Module:
    is_meta = next(blank.parameters()).is_meta
    if is_meta:  # `to_empty` would import SymPy, which takes longer than all the rest.
        wanted = blank.state_dict().items()
        state = {key: torch.empty(like.shape, dtype=like.dtype, device="cpu").copy_(state[key]) for key, like in wanted}
    blank.load_state_dict(state, assign=is_meta)
    return blank.eval()


def find_misfit(state: Mapping[str, Tensor], model: nn.Module) -> str | None:
    """In words, the first reason why `state` cannot be `model`'s weights."""
    expected = model.state_dict()
    for key, value in expected.items():
        if key not in state:
            return f"it lacks {key}"
        if state[key].shape != value.shape:
            return f"{key} has the shape {tuple(state[key].shape)}, not {tuple(value.shape)}"
        if state[key].is_floating_point() != value.is_floating_point():
            return f"{key} is of type {state[key].dtype}, not {value.dtype}"
        if state[key].isnan().any():
            return f"{key} holds values that are not numbers, as after training that diverged"
    extra = state.keys() - expected.keys()
    if extra:
        return f"the model has no place for {min(extra)}"
    return None


def _checksum(state: Mapping[str, Tensor]) -> str:
    checksum = 0
    for key in sorted(state):
        checksum = zlib.crc32(state[key].reshape(-1).view(torch.uint8).numpy().data, checksum)
    return f"{checksum:08x}"


def write_checkpoint(path: Path, state: dict[str, Any]) -> None:
    """The tensors are stored as such, and the rest as JSON in the header."""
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
    if check_version("checkpoint", path, state.get("format_version")) == 1:
        checkpoint_from_version_1(state)
    return state
