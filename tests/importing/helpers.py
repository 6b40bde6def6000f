"""Tiny checkpoints in the published layouts, with the logits that the authors' own code gave for them.

A file in `recorded/` holds its source, the names and shapes of a tiny network built by that code, and the logits, in
evaluation mode and float64, for the weights and images that this module draws.
"""

import json
import math
import zlib
from pathlib import Path

import numpy as np
import torch

_FOLDER = Path(__file__).parent / "recorded"
RECORDED = {path.stem: json.loads(path.read_text(encoding="utf-8")) for path in sorted(_FOLDER.glob("*.json"))}


def drawn(name, shape):
    """NumPy promises that this generator's stream never changes."""
    return torch.from_numpy(np.random.RandomState(zlib.crc32(name.encode())).standard_normal(shape)).float()


def seeded_tensor(key, shape):
    """Every tensor is random, the norms' statistics too, so that exchanging any two changes the logits."""
    if key.endswith("num_batches_tracked"):
        return torch.tensor(7)
    if key.endswith(".offset"):
        offsets = torch.zeros(shape)
        for channel in range(shape[1] // 2):
            offsets[0, 2 * channel + (".sfc_h." in key)] = (0, 1, -1)[channel % 3]
        return offsets
    values = drawn(key, shape)
    if key.endswith("running_var"):
        return 0.5 + values.abs()
    if key.endswith("weight"):
        return 1 + 0.2 * values if len(shape) == 1 else values / math.sqrt(math.prod(shape[1:]))
    return 0.2 * values


def recorded_state(case):
    return {key: seeded_tensor(key, shape) for key, shape in RECORDED[case]["shapes"].items()}


def images(side):
    return drawn("images", (2, 3, side, side))
