"""Random numbers that depend on what they are for, and not on what was drawn before."""

import zlib
from dataclasses import dataclass

import numpy as np


def generator(seed: int, purpose: str, *counters: int) -> np.random.Generator:
    return np.random.default_rng([seed, zlib.crc32(purpose.encode()), *counters])


@dataclass(frozen=True)
class Draws:
    """The random numbers of the images at some positions of one step's batch."""

    seed: int
    step: int
    positions: range

    def for_batch(self, purpose: str) -> np.random.Generator:
        """The same for all positions."""
        return generator(self.seed, purpose, self.step)

    def for_image(self, purpose: str, row: int) -> np.random.Generator:
        return generator(self.seed, purpose, self.step, self.positions[row])

    def uniform(self, purpose: str, *shape: int, low: float = 0.0, high: float = 1.0) -> np.ndarray:
        """An array of `shape` for each image."""
        values = self.for_batch(purpose).uniform(low, high, (self.positions.stop, *shape))
        return values[self.positions.start :].astype(np.float32)
