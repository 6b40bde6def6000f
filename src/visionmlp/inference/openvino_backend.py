"""Running an ONNX graph with OpenVINO, on the CPU."""

import threading
from typing import Any

import numpy as np

from visionmlp.core.errors import UserError
from visionmlp.inference.onnx_backend import ExportBackend, threads_asked_for
from visionmlp.inference.openvino_import import import_openvino

# OpenVINO is faster than ONNX Runtime only on a graph that is compiled for one batch size, and compiling takes seconds.
# So a batch runs in groups of this size, which measured as fast as larger ones, and what is left over runs one by one.
_GROUP = 4


class OpenVinoBackend(ExportBackend):
    """For images of one `shape`, (channels, height, width). Calls from several threads take turns."""

    def __init__(
        self, content: bytes, shape: tuple[int, int, int], threads: int | None = None, name: object = "The graph"
    ) -> None:
        openvino = import_openvino()
        self._name, self._shape = name, shape
        self._settings = {
            # The default is bfloat16 or float16 on a processor that has them.
            "INFERENCE_PRECISION_HINT": "f32",
            "INFERENCE_NUM_THREADS": threads or threads_asked_for(),
            "PERFORMANCE_HINT": "LATENCY",
            # Pinned threads of several processes would all take the same first cores.
            "ENABLE_CPU_PINNING": False,
        }
        self._running = threading.Lock()  # A request holds the buffers of one call.
        try:
            self._core = openvino.Core()
            self._graph = self._core.read_model(content)
            self._requests = {1: self._compile(1)}
        except RuntimeError as error:
            raise UserError(
                f"OpenVINO {openvino.__version__} cannot run {name}: {_cause(error)}. Try the back end onnxruntime."
            ) from error

    def run(self, images: np.ndarray) -> list[np.ndarray]:
        in_groups = len(images) - len(images) % _GROUP
        pieces = [images[start : start + _GROUP] for start in range(0, in_groups, _GROUP)]
        pieces += [images[index : index + 1] for index in range(in_groups, len(images))]
        try:
            with self._running:
                return [np.concatenate(output) for output in zip(*map(self._run, pieces), strict=True)]
        except RuntimeError as error:
            raise UserError(f"{self._name} fails on a batch of shape {images.shape}: {_cause(error)}.") from error

    def _run(self, images: np.ndarray) -> tuple[np.ndarray, ...]:
        count = len(images)
        if count not in self._requests:
            self._requests[count] = self._compile(count)
        return self._requests[count].infer([images]).to_tuple()

    def _compile(self, batch_size: int) -> Any:
        self._graph.reshape({0: [batch_size, *self._shape]})
        return self._core.compile_model(self._graph, "CPU", self._settings).create_infer_request()


def _cause(error: RuntimeError) -> str:
    """OpenVINO's messages open with a line for each of its source files that the error passed through."""
    lines = [line.strip() for line in str(error).splitlines()]
    return " ".join(line for line in lines if line and not line.startswith(("Exception from", "Check '"))).rstrip(".")
