"""A model's tensors as a safetensors file that shows when it has been damaged."""

import zlib
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from visionmlp.core.errors import UserError
from visionmlp.models import ModelSpec, create_model, list_models
from visionmlp.models.factory import check_arguments
from visionmlp.models.size_limits import allocating_at_most

_CHECKSUM = "visionmlp_crc32"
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
        with safe_open(path, framework="pt") as stored:
            recorded = (stored.metadata() or {}).get(_CHECKSUM)
            state = {key: stored.get_tensor(key) for key in stored.keys()}  # noqa: SIM118 (not a dict)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror or error}.") from error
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
    # Ours need no memory until the weights are known to fit. timm's have buffers that only their constructors set.
    with budget, torch.random.fork_rng(devices=[]), torch.device("meta" if spec.name in list_models() else "cpu"):
        check_arguments(spec.name, spec.arguments)
        return create_model(spec.name, **spec.arguments)


def fill(blank: nn.Module, state: Mapping[str, Tensor]) -> nn.Module:
    if next(blank.parameters()).is_meta:
        blank.to_empty(device="cpu")
    blank.load_state_dict(state)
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
    return f"the model has no place for {min(extra)}" if extra else None


def _checksum(state: Mapping[str, Tensor]) -> str:
    checksum = 0
    for key in sorted(state):
        checksum = zlib.crc32(state[key].reshape(-1).view(torch.uint8).numpy().data, checksum)
    return f"{checksum:08x}"
