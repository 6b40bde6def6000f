"""An objective with all that changes when it learns: optimiser, moving average and loss scale."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, cast

import torch
from timm.utils import ModelEmaV3
from torch import Tensor, nn

from visionmlp.config.recipe import Recipe
from visionmlp.core.distributed import Distributed
from visionmlp.core.errors import UserError
from visionmlp.core.naming import option
from visionmlp.core.terminal import log, say_once
from visionmlp.models.own_modules import copy_module
from visionmlp.speed import accelerate
from visionmlp.speed.matching import runs_user_code
from visionmlp.training.augment import generator
from visionmlp.training.finetuning import faster_attention, keep_frozen_statistics
from visionmlp.training.graphs import NotCaptured, StepGraphs, compile_passes
from visionmlp.training.objective import Objective
from visionmlp.training.optimizers import create_optimizer, is_capturable, rates_on_device
from visionmlp.training.schedule import MicroBatch

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
_EMA_SPAN = 0.2
# Fixed, and not a fraction of what is free, so that a run on a CPU is the same on every machine.
_HOST_BYTES = 3 * 2**30
_GPU_FRACTION = 0.6


class TrainState:
    def __init__(self, objective: Objective, recipe: Recipe, distributed: Distributed) -> None:
        self.objective, self.recipe, self.distributed = objective, recipe, distributed
        device = distributed.device
        self.model = accelerate(objective.network)
        objective.to(device)
        # The sets of weights that validation chooses among.
        self.candidates = {"plain": objective}
        self.ema, self.ema_span = None, _EMA_SPAN
        if recipe.ema_decay:
            self.ema = ModelEmaV3(objective, recipe.ema_decay)
            self.candidates["ema"] = self.ema.module
        groups = objective.parameter_groups(recipe.weight_decay)
        self.optimizer = create_optimizer(groups, recipe.optimizer, recipe.lr, 0.0, device)
        self.dtype = _compute_dtype(recipe.precision, device)
        self.scaler = torch.amp.GradScaler(device.type, enabled=self.dtype == torch.float16)
        self.replica = distributed.replicate(objective)
        self._loss: Callable[..., Tensor] = self.replica
        self._compiled: Callable[[], AbstractContextManager[None]] = nullcontext
        self.graphs: StepGraphs | None = None
        if recipe.compile:
            self._loss, self._compiled = compile_passes(self.replica)
            self.graphs = StepGraphs(device)
            if obstacle := self._obstacle_to_graphs():
                self._do_without_graphs(obstacle)

    def step(self, stream: Iterable[tuple[MicroBatch, Tensor, Tensor]], step: int, learning_rate: float) -> Tensor:
        """Learn from the stream's next batch, and return its mean loss."""
        total = torch.zeros((), device=self.distributed.device)
        for micro_batch, images, targets in stream:
            if self.graphs and self.graphs.waits:
                self._do_without_graphs("the network waits for the GPU")
            if self.graphs and not micro_batch.is_last:
                self._do_without_graphs("a batch is taken in micro-batches")
            if self.graphs:
                self._seed(micro_batch)
                learning = tuple(weight.requires_grad for weight in self.objective.parameters())
                try:
                    loss = self.graphs.run(self._whole_step, images, targets, self._set_rates(learning_rate), learning)
                except NotCaptured as error:
                    self.optimizer.zero_grad()
                    self._do_without_graphs(f"its capture failed ({error})")
                else:
                    self._average(step)
                    return loss
            total += self.accumulate(micro_batch, images, targets)
            if micro_batch.is_last:
                break
        self.update(step, learning_rate)
        return total

    def accumulate(self, micro_batch: MicroBatch, images: Tensor, targets: Tensor) -> Tensor:
        """Add a micro-batch's gradients, and return its part of the batch's mean loss."""
        self._seed(micro_batch)
        with nullcontext() if micro_batch.is_last else self.distributed.keeping_gradients_local(self.replica):
            return self._passes(images, targets, micro_batch.batch_length)

    def update(self, step: int, learning_rate: float) -> None:
        self._set_rates(learning_rate)
        self._descend()
        self._average(step)

    def _whole_step(self, images: Tensor, targets: Tensor, rates: Tensor) -> Tensor:
        """What a graph records. No Python number in it may change from step to step."""
        loss = self._passes(images, targets, len(images))
        with rates_on_device(self.optimizer, rates):
            self._descend()
        return loss

    def _obstacle_to_graphs(self) -> str | None:
        if self.distributed.count > 1:
            return "there are several processes"
        if self.scaler.is_enabled():
            return "fp16 needs loss scaling"
        if self.recipe.grad_checkpointing:
            return "recomputing reads the random state"
        if not is_capturable(self.optimizer):
            return f"{self.recipe.optimizer} keeps numbers on the host"
        if any(map(runs_user_code, self.model.modules())):
            return "it would not run your own code again"
        return None

    def _do_without_graphs(self, obstacle: str) -> None:
        self.graphs = None
        if self.distributed.device.type == "cuda":
            say_once(log.info, f"The step runs without a CUDA graph, since {obstacle}.")

    def _seed(self, micro_batch: MicroBatch) -> None:
        """Stochastic depth and dropout draw from PyTorch's generator. A graph reads its seed at every replay."""
        draws = micro_batch.draws
        random = generator(self.recipe.seed, "network", draws.step, draws.positions[micro_batch.own].start)
        seed_torch(int(random.integers(2**63)), self.distributed.device)

    def _passes(self, images: Tensor, targets: Tensor, batch_length: int) -> Tensor:
        with self._compiled(), faster_attention(self.model, self.recipe, self.distributed.device):
            with autocast(self.recipe, self.distributed.device):
                loss = self._loss(images, targets) / batch_length
            # Checkpointed blocks run again in the backward pass, where BatchNorm would count the batch a second time.
            buffers = list(self.objective.buffers()) if self.recipe.grad_checkpointing else []
            before = [buffer.clone() for buffer in buffers]
            # The processes' gradients are averaged, and we want their sum.
            self.scaler.scale(loss * self.distributed.count).backward()
        for buffer, values in zip(buffers, before, strict=True):
            buffer.copy_(values)
        return loss.detach()

    def _set_rates(self, learning_rate: float) -> list[float]:
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate * group.get("lr_scale", 1)
        return [group["lr"] for group in self.optimizer.param_groups]

    def _descend(self) -> None:
        if self.recipe.clip_grad:
            self.scaler.unscale_(self.optimizer)
            nn.utils.clip_grad_norm_(self.objective.parameters(), self.recipe.clip_grad)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()

    def _average(self, step: int) -> None:
        if self.ema:
            self.ema.decay = ema_decay_at(step, self.recipe.ema_decay, self.ema_span)
            self.ema.update(self.objective)

    @torch.no_grad()
    def with_measured_norms(self, batches: Sequence[Tensor]) -> dict[str, Objective]:
        """Copies of the candidates, in which BatchNorm has the statistics of these batches."""
        copies = {name: cast(Objective, copy_module(one)) for name, one in self.candidates.items()}
        for copy in copies.values():
            norms: list[Any] = []
            for layer, trained in zip(copy.modules(), self.objective.modules(), strict=True):
                layer.training = trained.training  # The moving average is in evaluation mode.
                if layer.training and getattr(layer, "track_running_stats", False):
                    norms.append(layer)
            momenta = [norm.momentum for norm in norms]
            seed_torch(self.recipe.seed, self.distributed.device)
            for number, images in enumerate(batches, 1):
                for norm in norms:
                    norm.momentum = 1 / number  # Each batch then counts alike, and the old values not at all.
                copy.network(images)
            for norm, momentum in zip(norms, momenta, strict=True):
                norm.momentum = momentum
        return copies

    def to_dict(self) -> dict[str, Any]:
        optimizer = self.optimizer.state_dict()
        return {
            "weights": {name: one.network.state_dict() for name, one in self.candidates.items()},
            "heads": {name: one.heads.state_dict() for name, one in self.candidates.items()},
            "optimizer": {str(index): state for index, state in optimizer["state"].items()},
            "optimizer_groups": optimizer["param_groups"],
            "scaler": self.scaler.state_dict(),
            "ema_span": self.ema_span,
        }

    def restore(self, state: dict[str, Any]) -> None:
        for name, candidate in self.candidates.items():
            candidate.network.load_state_dict(state["weights"][name])
            candidate.heads.load_state_dict(state["heads"][name])
        moments = {int(index): values for index, values in state["optimizer"].items()}
        groups = state["optimizer_groups"]
        if "fused" in self.optimizer.defaults:  # The run may have been saved on another kind of device.
            for group in groups:
                group["fused"] = self.optimizer.defaults["fused"]
        self.optimizer.load_state_dict({"state": moments, "param_groups": groups})
        if state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])
        self.ema_span = state["ema_span"]


def ema_decay_at(step: int, decay: float, span: float = _EMA_SPAN) -> float:
    """The decay rises from 0 to `decay`, so that the average of a short run is not mostly its first weights.

    timm's warm-up alone averages over step^(2/3) steps, and would reach a decay of 0.99996 after four million. So the
    average also spans at least the fraction `span` of the steps so far, which reaches it after 125,000.
    """
    timms = 1 - (1 + step) ** (-2 / 3)
    by_span = 1 - 1 / max(span * step, 1)
    return min(max(timms, by_span), decay)


def seed_torch(seed: int, device: torch.device) -> None:
    # torch.manual_seed would queue work for every kind of device, at every step.
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(seed)
    elif device.type == "mps":
        torch.mps.manual_seed(seed)


def set_what_learns(model: Any, recipe: Recipe) -> None:
    head_only = recipe.fine_tune == "head"
    # Under a head that learns alone, BatchNorm's statistics stay as they are too.
    model.train(not head_only)
    if head_only:
        if not hasattr(model, "get_classifier"):
            raise UserError(f"{recipe.model} has no get_classifier() to find its head by. Freeze the rest yourself.")
        model.requires_grad_(False)
        head = model.get_classifier()
        for layer in head if isinstance(head, tuple) else [head]:
            layer.requires_grad_(True)
    if not any(weight.requires_grad for weight in model.parameters()):
        raise UserError(f"Every weight of {recipe.model} is frozen, so there is nothing to train.")
    keep_frozen_statistics(model)
    if recipe.grad_checkpointing:
        try:
            model.set_grad_checkpointing(True)
        except (AttributeError, AssertionError) as error:
            raise UserError(
                f"{recipe.model} has no gradient checkpointing. Lower {option('micro_batch_size')}."
            ) from error


def autocast(recipe: Recipe, device: torch.device) -> AbstractContextManager[Any]:
    dtype = _compute_dtype(recipe.precision, device)
    if dtype == torch.float32:
        return nullcontext()
    return torch.autocast(device.type, dtype, cache_enabled=False)  # A CUDA graph cannot have that cache.


def _compute_dtype(precision: str, device: torch.device) -> torch.dtype:
    if precision != "auto":
        return _DTYPES[precision]
    if device.type != "cuda":
        return torch.float32
    if torch.cuda.is_bf16_supported(including_emulation=False):
        return torch.bfloat16
    return torch.float16


def fitting_micro_batch(network: nn.Module, recipe: Recipe, device: torch.device, shape: tuple[int, int, int]) -> int:
    """How many images fit in one pass, from the activations that one more makes the network save for its backward."""
    budget = _HOST_BYTES
    if device.type == "cuda":
        budget = int(_GPU_FRACTION * torch.cuda.get_device_properties(device).total_memory)
    for_two = _saved_bytes(network, recipe, torch.zeros(2, *shape, device=device))
    for_three = _saved_bytes(network, recipe, torch.zeros(3, *shape, device=device))
    return max(2, int(budget / max(for_three - for_two, 1)))


def _saved_bytes(network: nn.Module, recipe: Recipe, images: Tensor) -> int:
    # A copy, since a pass changes BatchNorm's statistics.
    model = copy_module(network)
    saved: dict[int, torch.UntypedStorage] = {}
    outputs = [0]

    def save(tensor: Tensor) -> None:
        saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()

    def note_output(_module: object, _inputs: object, output: object) -> None:
        if isinstance(output, Tensor):
            outputs.append(output.nbytes)

    hooks = [module.register_forward_hook(note_output) for module in model.modules()]
    with torch.no_grad(), autocast(recipe, images.device):
        model(images)
    # A hook makes a block run its plain modules, which save more for the backward pass. A compiled block may save
    # as much, so for a compiled run the hooks stay on while we measure.
    if not recipe.compile:
        for hook in hooks:
            hook.remove()
    with (
        torch.autograd.graph.saved_tensors_hooks(save, lambda _: images),
        autocast(recipe, images.device),
        faster_attention(model, recipe, images.device),
    ):
        model(images)
    # A frozen or checkpointed network keeps little, but still needs room for the block at work.
    return sum(storage.nbytes() for storage in saved.values()) + 4 * max(outputs)
