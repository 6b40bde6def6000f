"""How many images fit in one forward and backward pass."""

from copy import deepcopy

import torch
from torch import Tensor

from visionmlp.training.state import TrainState

# Fixed, and not a fraction of what is free, so that a run on a CPU is the same on every machine.
_HOST_BYTES = 3 * 2**30
_GPU_FRACTION = 0.6
_PROBE_IMAGES = (2, 3)


def fitting_micro_batch(state: TrainState, image_shape: tuple[int, int, int]) -> int:
    """From the activations that one more image makes the network save for its backward pass."""
    device = state.processes.device
    budget = _HOST_BYTES
    if device.type == "cuda":
        budget = int(_GPU_FRACTION * torch.cuda.get_device_properties(device).total_memory)
    fewer, more = (_saved_bytes(state, torch.zeros(count, *image_shape, device=device)) for count in _PROBE_IMAGES)
    return max(2, int(budget / max(more - fewer, 1)))


def _saved_bytes(state: TrainState, images: Tensor) -> int:
    # A copy, since a pass changes BatchNorm's statistics.
    model = deepcopy(state.model)
    saved: dict[int, torch.UntypedStorage] = {}
    outputs = [0]

    def save(tensor: Tensor) -> None:
        saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()

    def note_output(_module: object, _inputs: object, output: object) -> None:
        if isinstance(output, Tensor):
            outputs.append(output.nbytes)

    hooks = [module.register_forward_hook(note_output) for module in model.modules()]
    with torch.no_grad(), state.autocast():
        model(images)
    # A hook makes a block run its plain modules, which save more for the backward pass. A compiled block may save
    # as much, so for a compiled run the hooks stay on while we measure.
    if not state.recipe.compile:
        for hook in hooks:
            hook.remove()
    with torch.autograd.graph.saved_tensors_hooks(save, lambda _: images), state.autocast():
        model(images)
    # A frozen or checkpointed network keeps little, but still needs room for the block at work.
    return sum(storage.nbytes() for storage in saved.values()) + 4 * max(outputs)
