"""The predictor that runs one network."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from visionmlp.artifacts.familiarity import Looks
from visionmlp.inference.backend import Backend
from visionmlp.inference.predictor import Outputs, Predictor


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

    def logits_and_features(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        images = self.preprocessing.normalize(pixels)
        logits, features = self.backend.logits_and_features(images)
        if self.card.test_flips:
            mirrored_logits, mirrored_features = self.backend.logits_and_features(images[..., ::-1].copy())
            return (logits + mirrored_logits) / 2, (features + mirrored_features) / 2
        return logits, features

    def outputs(self, pixels: np.ndarray) -> Outputs:
        networks = self.card.familiarities
        if not networks:
            return Outputs.unchecked(self.logits(pixels))
        logits, features = self.logits_and_features(pixels)
        ends = np.cumsum([network.width for network in networks])
        if features.shape[1] != ends[-1]:  # Whoever holds the module has changed its last layer.
            return Outputs.unchecked(logits)
        by_network = zip(networks, np.split(features, ends[:-1], axis=1), strict=True)
        distances = np.stack([network.distances(own) for network, own in by_network], axis=1)
        looks = Looks.of(self.preprocessing.for_eye(pixels))
        distances[np.all([network.look_strange(looks) for network in networks], axis=0)] = np.inf
        return Outputs(logits, distances)
