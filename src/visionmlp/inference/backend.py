"""What runs a network. The classifier knows nothing of it but this protocol."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Protocol

import numpy as np


class Backend(Protocol):
    @property
    def model(self) -> Any:
        """The torch module."""

    def logits(self, images: np.ndarray) -> np.ndarray:
        """Normalised float32 (B, C, H, W) to float32 (B, K)."""

    def logits_and_features(self, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Also what the last layer is given, (B, D). D is 0 where that cannot be had."""


class TorchBackend:
    """Runs a module where its weights are, in evaluation mode, and leaves its modes as they were."""

    def __init__(self, model: Any) -> None:
        self.model = model

    def logits(self, images: np.ndarray) -> np.ndarray:
        with self._running(images) as batch:
            return self.model(batch).float().cpu().numpy()

    def logits_and_features(self, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        from visionmlp.models.last_layer import WithFeatures

        with self._running(images) as batch:
            logits, features = WithFeatures(self.model)(batch)
            return logits.float().cpu().numpy(), features.float().cpu().numpy()

    @contextmanager
    def _running(self, images: np.ndarray) -> Iterator[Any]:
        import torch

        weight = next(self.model.parameters())
        in_training = [module for module in self.model.modules() if module.training]
        self.model.eval()
        try:
            with torch.no_grad():
                yield torch.from_numpy(images).to(weight)
        finally:
            for module in in_training:
                module.training = True


class FusedBackend:
    """Runs a fused copy of a module, until the module is handed out.

    Whoever holds it may train, move or hook it in ways that nothing could detect. From then on it runs itself.
    """

    def __init__(self, model: Any) -> None:
        self._ordinary = TorchBackend(model)
        self._running: TorchBackend | None = None

    @property
    def model(self) -> Any:
        self._running = self._ordinary
        return self._ordinary.model

    def logits(self, images: np.ndarray) -> np.ndarray:
        return self._started().logits(images)

    def logits_and_features(self, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._started().logits_and_features(images)

    def _started(self) -> TorchBackend:
        if self._running is None:
            from visionmlp.speed.fusion import fuse

            self._running = TorchBackend(fuse(self._ordinary.model))
        return self._running
