"""The ways of running one model, each as a call to time."""

import copy
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from visionmlp.benchmark.plain import plain_caterpillar
from visionmlp.benchmark.timing import Call
from visionmlp.config.benchmark import ONNX_FORMS, BenchOptions, Form
from visionmlp.speed import accelerate
from visionmlp.speed.fusion import fuse


class Work(NamedTuple):
    call: Call
    forward: Call | None = None  # of a training step: as far as the loss


class Forms:
    """The forms of a model for images of one shape. All start from the same weights."""

    def __init__(self, model: nn.Module, shape: tuple[int, int, int], options: BenchOptions) -> None:
        self._model, self._shape, self._options = model, shape, options
        self._built: dict[Form, Any] = {}

    def work(self, form: Form, images: Tensor) -> Work:
        if form not in self._built:
            self._built[form] = self._session(form) if form in ONNX_FORMS else self._module(form).to(images.device)
        network = self._built[form]
        if form in ONNX_FORMS:
            array = images.numpy()
            return Work(lambda: network.logits(array))
        return self._training(network, images) if self._options.train else self._inference(network, images)

    def _module(self, form: Form) -> Any:
        if form == "fused":
            return fuse(self._model)
        network = plain_caterpillar(self._model) if form == "plain" else accelerate(copy.deepcopy(self._model))
        network.train(self._options.train)
        return torch.compile(network, dynamic=False) if form == "compiled" else network

    def _session(self, form: Form) -> Any:
        from visionmlp.exporting.graph import to_onnx
        from visionmlp.exporting.quantization import quantize
        from visionmlp.inference.onnx_backend import OnnxBackend
        from visionmlp.inference.openvino_backend import OpenVinoBackend

        if form == "openvino":
            return OpenVinoBackend(self._fused_graph.SerializeToString(), self._shape, torch.get_num_threads())
        graph = to_onnx(plain_caterpillar(self._model), self._shape) if form == "plain-onnx" else self._fused_graph
        if form == "int8":
            graph = quantize(graph, [torch.randn(2, *self._shape).numpy()])  # Speed does not depend on the ranges.
        return OnnxBackend(graph.SerializeToString(), torch.get_num_threads())

    @cached_property
    def _fused_graph(self) -> Any:
        from visionmlp.exporting.graph import to_onnx

        return to_onnx(fuse(self._model, traceable=True), self._shape)

    def _inference(self, network: nn.Module, images: Tensor) -> Work:
        def predict() -> Tensor:
            with torch.inference_mode(), self._autocast(images):
                return network(images)

        return Work(predict)

    def _training(self, network: nn.Module, images: Tensor) -> Work:
        labels = torch.randint(self._options.classes, (len(images),), device=images.device)
        # Larger steps would soon learn the batch, and tiny gradients are slow on a CPU.
        optimizer = torch.optim.AdamW(network.parameters(), lr=1e-6, fused=images.is_cuda or None)

        def loss() -> Tensor:
            with self._autocast(images):
                return functional.cross_entropy(network(images), labels)

        def step() -> None:
            loss().backward()
            optimizer.step()
            optimizer.zero_grad()

        return Work(step, loss)

    def _autocast(self, images: Tensor) -> torch.autocast:
        return torch.autocast(images.device.type, torch.bfloat16, enabled=self._options.precision == "bf16")
