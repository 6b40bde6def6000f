"""Running an ONNX graph with ONNX Runtime, on the CPU."""

import os
from abc import ABC, abstractmethod
from importlib import import_module
from typing import Any

import numpy as np

from visionmlp.artifacts.onnx_file import AXES
from visionmlp.core.errors import UserError, first_line

_FATAL_ONLY = 4


def require_onnx(*packages: str) -> None:
    if "onnxruntime" in packages:
        # Its Privacy.md says that only this variable, set before it starts, stops every event and the stored device id.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    for package in packages:
        try:
            import_module(package)
        except ImportError as error:
            raise UserError(
                f"ONNX files need {package}, which cannot be imported ({error}). Run: pip install 'visionmlp[onnx]'"
            ) from error


class ExportBackend(ABC):
    """What the back ends for an export share."""

    _name: object  # for messages

    @abstractmethod
    def run(self, images: np.ndarray) -> list[np.ndarray]:
        """Each of the graph's outputs."""

    def logits(self, images: np.ndarray) -> np.ndarray:
        return self.run(images)[0]

    def logits_and_features(self, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        logits, *features = self.run(images)
        return logits, features[0] if features else logits[:, :0]

    @property
    def model(self) -> Any:
        raise UserError(f"{self._name} is an export, which holds no torch module. Load its run or model folder.")


class OnnxBackend(ExportBackend):
    """`size` fixes a free height and width, so that weights that are generated from them are computed once."""

    def __init__(
        self,
        content: bytes,
        threads: int | None = None,
        size: tuple[int, int] | None = None,
        name: object = "The graph",
    ) -> None:
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        self._name = name
        options = onnxruntime.SessionOptions()
        options.log_severity_level = _FATAL_ONLY
        options.intra_op_num_threads = threads or threads_asked_for()
        for axis, length in zip(AXES[2:], size or (), strict=False):
            options.add_free_dimension_override_by_name(axis, length)
        try:
            self._session = onnxruntime.InferenceSession(
                content, options, providers=["CPUExecutionProvider"], enable_fallback=False
            )
        except Exception as error:  # ONNX Runtime's errors share no other base class.
            raise UserError(
                f"{name} is damaged, or needs a newer onnxruntime than {onnxruntime.__version__}: {first_line(error)}."
            ) from error

    def run(self, images: np.ndarray) -> list[np.ndarray]:
        try:
            return self._session.run(None, {self._session.get_inputs()[0].name: images})
        except Exception as error:
            raise UserError(f"{self._name} fails on a batch of shape {images.shape}: {first_line(error)}.") from error


def threads_asked_for() -> int:
    """Neither runtime reads the variable with which users, schedulers and torchrun limit PyTorch. 0 is every core."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return int(asked) if asked.isdecimal() else 0
