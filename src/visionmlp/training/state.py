"""The network with all that changes when it learns: optimiser, moving average and loss scale."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, cast

import torch
from timm.optim import list_optimizers
from timm.utils import ModelEmaV3
from torch import Tensor, nn

from visionmlp.config.recipe import Recipe
from visionmlp.core.errors import UserError, did_you_mean
from visionmlp.core.naming import option
from visionmlp.core.processes import Processes
from visionmlp.speed import accelerate
from visionmlp.training.augment.draws import generator
from visionmlp.training.batches.plan import MicroBatch
from visionmlp.training.objective import Objective
from visionmlp.training.optimizers import create_optimizer

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
# These need second derivatives or another package, or keep state that a checkpoint cannot hold.
_UNFIT_OPTIMIZERS = ["adahessian", "apex*", "bnb*", "fused*", "kron*", "*adafactorbv*"]
_EMA_SPAN = 0.2


def check_optimizer(name: str) -> None:
    known = cast(list[str], list_optimizers(exclude_filters=_UNFIT_OPTIMIZERS))
    if name not in known:
        raise UserError(
            f"The optimizer {name!r} is not supported.{did_you_mean(name, known)} Usual ones: adamw, muon, lamb, sgd."
        )


class TrainState:
    def __init__(self, model: nn.Module, recipe: Recipe, processes: Processes) -> None:
        self.recipe, self.processes = recipe, processes
        self.model = accelerate(model).to(processes.device)
        _set_what_learns(model, recipe)
        self.ema = ModelEmaV3(model, recipe.ema_decay) if recipe.ema_decay else None
        self.ema_span = _EMA_SPAN
        self.optimizer = create_optimizer(model, recipe.optimizer, recipe.lr, recipe.weight_decay, processes.device)
        self.dtype = _compute_dtype(recipe.precision, processes.device)
        self.scaler = torch.amp.GradScaler(processes.device.type, enabled=self.dtype == torch.float16)
        self.replica = processes.replicate(model)
        self._forward = _compiled(self.replica) if recipe.compile else self.replica

    @property
    def candidates(self) -> dict[str, nn.Module]:
        """The sets of weights that validation chooses among."""
        return {"plain": self.model} | ({"ema": self.ema.module} if self.ema else {})

    def autocast(self) -> AbstractContextManager[Any]:
        if self.dtype == torch.float32:
            return nullcontext()
        return torch.autocast(self.processes.device.type, self.dtype)

    def accumulate(self, micro_batch: MicroBatch, images: Tensor, targets: Tensor, objective: Objective) -> Tensor:
        """Add a micro-batch's gradients, and return its part of the batch's mean loss."""
        # Stochastic depth and dropout draw from PyTorch's generator.
        random = generator(
            self.recipe.seed, "network", micro_batch.draws.step, micro_batch.draws.positions[micro_batch.own].start
        )
        seed_torch(int(random.integers(2**63)), self.processes.device)
        with nullcontext() if micro_batch.is_last else self.processes.keeping_gradients_local(self.replica):
            with self.autocast():
                logits = self._forward(images)
            loss = objective.summed_loss(logits.float(), targets) / micro_batch.batch_length
            # The processes' gradients are averaged, and we want their sum.
            self.scaler.scale(loss * self.processes.count).backward()
        return loss.detach()

    def update(self, step: int, learning_rate: float) -> None:
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate
        if self.recipe.clip_grad:
            self.scaler.unscale_(self.optimizer)
            nn.utils.clip_grad_norm_(self.model.parameters(), self.recipe.clip_grad)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        if self.ema:
            self.ema.decay = ema_decay_at(step, self.recipe.ema_decay, self.ema_span)
            self.ema.update(self.model)

    def to_dict(self) -> dict[str, Any]:
        optimizer = self.optimizer.state_dict()
        return {
            "weights": {name: model.state_dict() for name, model in self.candidates.items()},
            "optimizer": {str(index): state for index, state in optimizer["state"].items()},
            "optimizer_groups": optimizer["param_groups"],
            "scaler": self.scaler.state_dict(),
            "ema_span": self.ema_span,
        }

    def restore(self, state: dict[str, Any]) -> None:
        for name, model in self.candidates.items():
            model.load_state_dict(state["weights"][name])
        moments = {int(index): values for index, values in state["optimizer"].items()}
        # The run may have been saved on another kind of device.
        fused = {name: value for name, value in self.optimizer.defaults.items() if name == "fused"}
        groups = [group | fused for group in state["optimizer_groups"]]
        self.optimizer.load_state_dict({"state": moments, "param_groups": groups})
        if state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])
        self.ema_span = state.get("ema_span", 0.0)  # A run of the first release keeps timm's warm-up to its end.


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


def _compiled(replica: nn.Module) -> Callable[[Tensor], Tensor]:
    # PyTorch stops compiling a function after a few variants, and would count those of this process's earlier runs.
    torch.compiler.reset()
    # Micro-batches have only a few shapes, and kernels for one shape are faster.
    return torch.compile(replica, dynamic=False)


def _set_what_learns(model: Any, recipe: Recipe) -> None:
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
    for layer in model.modules():
        if getattr(layer, "track_running_stats", False) and layer.affine and not layer.weight.requires_grad:
            layer.eval()  # A frozen norm keeps its statistics too.
    if recipe.grad_checkpointing:
        try:
            model.set_grad_checkpointing(True)
        except (AttributeError, AssertionError) as error:
            raise UserError(
                f"{recipe.model} has no gradient checkpointing. Lower {option('micro_batch_size')}."
            ) from error


def _compute_dtype(precision: str, device: torch.device) -> torch.dtype:
    if precision != "auto":
        return _DTYPES[precision]
    if device.type != "cuda":
        return torch.float32
    return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
