"""Copies to a device that do not make the host wait for it."""

import numpy as np
import torch
from torch import Tensor


def to_device(values: np.ndarray | Tensor, device: torch.device) -> Tensor:
    tensor = values if isinstance(values, Tensor) else torch.from_numpy(values)
    # From memory that is not pinned, CUDA may first finish all the work in its queue.
    if device.type == "cuda":
        tensor = tensor.pin_memory()
    # MPS could read the array after we have freed it.
    return tensor.to(device, non_blocking=device.type != "mps")
