"""How many images fit in one forward and backward pass."""

from copy import deepcopy

import torch
from torch import Tensor

from visionmlp.training.state import Learner

# Fixed, and not a share of what is free, so that a run on a CPU is the same on every machine.
_HOST_BYTES = 3 * 2**30
_GPU_SHARE = 0.6
_PROBE_IMAGES = (2, 3)


def fitting_micro_batch(learner: Learner, image_shape: tuple[int, int, int]) -> int:
    """From the activations that one more image makes the network keep for its backward pass."""
    device = learner.processes.device
    budget = (
        _GPU_SHARE * torch.cuda.get_device_properties(device).total_memory if device.type == "cuda" else _HOST_BYTES
    )
    fewer, more = (_kept_bytes(learner, torch.zeros(count, *image_shape, device=device)) for count in _PROBE_IMAGES)
    return max(2, int(budget / max(more - fewer, 1)))


def _kept_bytes(learner: Learner, images: Tensor) -> int:
    # A copy, since a pass changes BatchNorm's statistics.
    model = deepcopy(learner.model)
    kept: dict[int, torch.UntypedStorage] = {}
    outputs = [0]

    def keep(tensor: Tensor) -> None:
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()

    def note_output(_module: object, _inputs: object, output: object) -> None:
        if isinstance(output, Tensor):
            outputs.append(output.nbytes)

    hooks = [module.register_forward_hook(note_output) for module in model.modules()]
    with torch.no_grad(), learner.autocast():
        model(images)
    # A block with hooks keeps what it would otherwise compute again. A compiled one may keep as much.
    if not learner.recipe.compile:
        for hook in hooks:
            hook.remove()
    with torch.autograd.graph.saved_tensors_hooks(keep, lambda _: images), learner.autocast():
        model(images)
    # A frozen or checkpointed network keeps little, but still needs room for the block at work.
    return sum(storage.nbytes() for storage in kept.values()) + 4 * max(outputs)
