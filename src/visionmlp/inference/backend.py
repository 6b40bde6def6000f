"""What runs a network. The classifier knows nothing of it but this protocol."""

from typing import Any, Protocol

import numpy as np


class Backend(Protocol):
    @property
    def model(self) -> Any:
        """The torch module."""

    def logits(self, images: np.ndarray) -> np.ndarray:
        """Normalised float32 (B, C, H, W) to float32 (B, K)."""


class TorchBackend:
    """Runs a module where its weights are, in evaluation mode, and leaves its modes as they were."""

    def __init__(self, model: Any) -> None:
        self.model = model

    def logits(self, images: np.ndarray) -> np.ndarray:
        import torch

        weight = next(self.model.parameters())
        in_training = [module for module in self.model.modules() if module.training]
        self.model.eval()
        try:
            with torch.no_grad():
                return self.model(torch.from_numpy(images).to(weight)).float().cpu().numpy()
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
        if self._running is None:
            from visionmlp.speed.fusion import fuse

            self._running = TorchBackend(fuse(self._ordinary.model))
        return self._running.logits(images)
