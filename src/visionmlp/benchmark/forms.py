"""The ways of running one model, each as a call to time."""

import copy
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from visionmlp.config.commands import ONNX_FORMS, BenchOptions, Form
from visionmlp.core.errors import UserError
from visionmlp.models.families.caterpillar import Caterpillar
from visionmlp.speed import accelerate, fuse

Call = Callable[[], object]

_ABLATIONS = ("directions", "shift", "padding", "merge", "combine", "local", "global_mixer")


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
            if form in ONNX_FORMS:
                self._built[form] = self._session(form)
            else:
                self._built[form] = self._module(form).to(images.device)
        network = self._built[form]
        if form in ONNX_FORMS:
            return Work(partial(network.logits, images.numpy()))
        autocast = partial(torch.autocast, images.device.type, torch.bfloat16, self._options.precision == "bf16")

        def predict() -> Tensor:
            with torch.inference_mode(), autocast():
                return network(images)

        if not self._options.train:
            return Work(predict)
        labels = torch.randint(self._options.classes, (len(images),), device=images.device)
        # Larger steps would soon learn the batch, and tiny gradients are slow on a CPU.
        optimizer = torch.optim.AdamW(network.parameters(), lr=1e-6, fused=images.is_cuda or None)

        def loss() -> Tensor:
            with autocast():
                return functional.cross_entropy(network(images), labels)

        def step() -> None:
            loss().backward()
            optimizer.step()
            optimizer.zero_grad()

        return Work(step, loss)

    def _module(self, form: Form) -> Any:
        if form == "fused":
            return fuse(self._model)
        network = plain_caterpillar(self._model) if form == "plain" else accelerate(copy.deepcopy(self._model))
        network.train(self._options.train)
        if form == "compiled":
            return torch.compile(network, dynamic=False)
        return network

    def _session(self, form: Form) -> Any:
        from visionmlp.exporting.graph import to_onnx
        from visionmlp.exporting.quantization import quantize
        from visionmlp.inference.onnx_backend import OnnxBackend, OpenVinoBackend

        if form == "openvino":
            return OpenVinoBackend(self._fused_graph.SerializeToString(), self._shape, torch.get_num_threads())
        graph = to_onnx(plain_caterpillar(self._model), self._shape) if form == "plain-onnx" else self._fused_graph
        if form == "int8":
            graph = quantize(graph, [torch.randn(2, *self._shape).numpy()])  # Speed does not depend on the ranges.
        return OnnxBackend(graph.SerializeToString(), torch.get_num_threads(), self._shape[1:])

    @cached_property
    def _fused_graph(self) -> Any:
        from visionmlp.exporting.export import is_medmlp
        from visionmlp.exporting.graph import to_onnx

        return to_onnx(fuse(self._model, traceable=True), self._shape, is_medmlp(self._model))


def has_plain_form(model: nn.Module) -> bool:
    architecture = getattr(model, "architecture", None)
    if type(architecture) is not Caterpillar:
        return False
    return all(getattr(architecture, name) == Caterpillar.model_fields[name].default for name in _ABLATIONS)


def plain_caterpillar(model: Any) -> nn.Module:
    """Caterpillar as its paper writes it, with a copy of the weights and in the same mode: the baseline of every ratio.

    Maps are (B, C, H, W). SPC makes four shifted copies, reduces each with a 1×1 convolution and concatenates them; the
    sparse MLP concatenates too. As in the published models, the channel MLP has linear layers on a permuted map.
    Only stock layers are used, so that no change to ours makes the baseline faster or slower.
    """
    if not has_plain_form(model):
        raise UserError("Only Caterpillar without ablations has a plain form.")
    model = copy.deepcopy(model)
    layers: list[nn.Module] = []
    size = model.architecture.img_size
    for index, stage in enumerate(model.stages):
        entry = stage.entry if index else model.stem.conv
        below, beside = (-side % entry.stride[0] for side in size)
        if below or beside:
            layers.append(nn.ZeroPad2d((0, beside, 0, below)))
        layers += [_convolution(entry.weight), *map(PlainBlock, stage.blocks)]
        size = model.architecture.map_size(index)
    return nn.Sequential(*layers, model.norm, model.head).train(model.training)


class PlainSPC(nn.Module):
    def __init__(self, spc: Any) -> None:
        super().__init__()
        quarters = zip(spc.reduce.weight.chunk(4), spc.reduce.bias.chunk(4), strict=True)
        self.up, self.down, self.right, self.left = (_convolution(weight, bias) for weight, bias in quarters)
        self.fuse = _convolution(spc.fuse.weight, spc.fuse.bias)

    def forward(self, x: Tensor) -> Tensor:
        up = self.up(functional.pad(x[:, :, 1:], (0, 0, 0, 1)))
        down = self.down(functional.pad(x[:, :, :-1], (0, 0, 1, 0)))
        right = self.right(functional.pad(x[:, :, :, :-1], (1, 0)))
        left = self.left(functional.pad(x[:, :, :, 1:], (0, 1)))
        return self.fuse(torch.cat([up, down, right, left], dim=1))


class PlainSparseMLP(nn.Module):
    def __init__(self, sparse: Any) -> None:
        super().__init__()
        self.along_width, self.along_height = sparse.along_width, sparse.along_height
        self.fuse = _convolution(sparse.fuse.weight)

    def forward(self, x: Tensor) -> Tensor:
        columns = self.along_height(x.transpose(2, 3)).transpose(2, 3)
        return self.fuse(torch.cat([x, self.along_width(x), columns], dim=1))


class PlainBlock(nn.Module):
    def __init__(self, block: Any) -> None:
        super().__init__()
        local = block.local_mix.norm.bn, nn.GELU(), PlainSPC(block.local_mix.mix)
        far = block.global_mix.norm.bn, nn.GELU(), PlainSparseMLP(block.global_mix.mix)
        self.mix = nn.Sequential(*local, *far)
        self.mlp = nn.Sequential(block.mlp.norm, block.mlp.fc1, nn.GELU(), block.mlp.fc2)
        self.drop_path = block.drop_path

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.drop_path(self.mix(x))
        return x + self.drop_path(self.mlp(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2))


def _convolution(weight: Tensor, bias: Tensor | None = None) -> nn.Conv2d:
    """A matrix becomes a 1×1 convolution. A kernel keeps its size, which is also its stride."""
    kernel = weight.detach() if weight.ndim == 4 else weight.detach()[:, :, None, None]
    side = kernel.shape[2]
    conv = nn.Conv2d(kernel.shape[1], len(kernel), side, side, bias=False, device="meta")
    conv.weight = nn.Parameter(kernel.clone(memory_format=torch.contiguous_format))
    if bias is not None:
        conv.bias = nn.Parameter(bias.detach().clone())
    return conv
