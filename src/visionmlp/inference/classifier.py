"""The predictor that runs one network."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from visionmlp.inference.backend import Backend
from visionmlp.inference.predictor import Predictor


@dataclass(frozen=True, eq=False, kw_only=True)
class Classifier(Predictor):
    """What `visionmlp.load` returns. `model`, `classes`, `preprocessing`, `card` and `predict` are public."""

    backend: Backend = field(repr=False)

    @property
    def model(self) -> Any:
        """The torch module, from normalised (B, C, H, W) to logits. An export has none."""
        return self.backend.model

    @property
    def parts(self) -> "tuple[Classifier, ...]":
        """A classifier for each input, whose logits add up to this one's. Only an ensemble may have several."""
        return (self,)

    def logits(self, pixels: np.ndarray) -> np.ndarray:
        images = self.preprocessing.normalize(pixels)
        logits = self.backend.logits(images)
        if self.card.test_flips:
            return (logits + self.backend.logits(images[..., ::-1].copy())) / 2
        return logits
