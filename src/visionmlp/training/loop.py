"""The training loop: steps, validation, and saving in an order that survives a kill at any moment."""

import math
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import Any, NoReturn

import numpy as np
import torch

from visionmlp.core.distributed import Distributed
from visionmlp.core.errors import UserError, counted
from visionmlp.core.naming import command, option
from visionmlp.core.terminal import clock, is_rank_zero, log, progress
from visionmlp.data import ImageSet
from visionmlp.inference import Classifier
from visionmlp.inference.classifier import map_batches
from visionmlp.inference.torch_backend import TorchBackend
from visionmlp.training.augment import generator
from visionmlp.training.finetuning import passes_until, set_phase, with_precision
from visionmlp.training.loader import Loader, Stream, normalised, validation_batch_size, validation_batches
from visionmlp.training.objective import Objective, Scores, describe
from visionmlp.training.outputs import Best, Checkpoint, Record, RunWriter, refuse_other_weights
from visionmlp.training.schedule import batch_count, fraction_done, learning_rate
from visionmlp.training.state import TrainState, fitting_micro_batch

Callback = Callable[[dict[str, float]], object]

_MOST_STEPS_BETWEEN_CHECKS = 10
# BatchNorm's running statistics take about this long to forget their first values, and to keep up with the weights.
_STEPS_FOR_NORMS_TO_SETTLE = 100
# A longer run keeps one of its many later epochs, and need not pay for measuring them in its first ones.
_STEPS_OF_A_SHORT_RUN = 300
_IMAGES_FOR_NORMS = 256


class Loop:
    def __init__(
        self, objective: Objective, loader: Loader, val: ImageSet, writer: RunWriter, distributed: Distributed
    ) -> None:
        self.loader, self.val, self.writer, self.distributed = loader, val, writer, distributed
        self.recipe = recipe = with_precision(loader.recipe, objective.network, distributed.device)
        self.state = TrainState(objective, recipe, distributed)
        self.record = Record()
        self.last_rate = 0.0
        self.scored = self.state.candidates  # as they were last validated
        self.per_epoch = batch_count(len(loader.train), recipe.batch_size)
        self.micro_batch_size = recipe.micro_batch_size or self._fitting_micro_batch()

    @property
    def epochs_done(self) -> float:
        return self.record.step / self.per_epoch

    @property
    def done(self) -> float:
        return fraction_done(self.recipe, self.epochs_done, self.record.seconds)

    @property
    def _work_done(self) -> float:
        """For the time that is left: a frozen step is a quick one."""
        if self.recipe.time:
            return self.done
        return passes_until(self.recipe, self.done) / passes_until(self.recipe, 1)

    @property
    def _is_due_for_validation(self) -> bool:
        most, ends_epoch = self.recipe.validations, self.record.step % self.per_epoch == 0
        has_waited = not most or round(self.done * most, 6) >= len(self.record.history) + 1
        return (ends_epoch and has_waited) or self.done == 1

    def run(self, checkpoint: Checkpoint | None, callback: Callback | None) -> Record:
        """Train to the end, from the `checkpoint` if there is one."""
        self._announce()
        if checkpoint:
            self._restore(checkpoint)
        record, distributed = self.record, self.distributed
        began, saved_at = time.monotonic() - record.seconds, record.seconds
        with (
            stop_requests() as signals,
            closing(self.loader.batches(record.step, self.micro_batch_size, distributed)) as stream,
            progress("training", 1.0, self._work_done) as show,
        ):
            while self.done < 1:
                loss = self._take_steps(stream)
                # All processes go by the first one's clock, and stop if any was asked to.
                seconds = time.monotonic() - began if distributed.is_rank_zero else 0.0
                loss, record.seconds, stopping = distributed.sum([loss, seconds, len(signals)])
                if not math.isfinite(loss):
                    self._give_up()
                record.loss_sum += loss
                validates = self._is_due_for_validation
                if validates:
                    self._validate()
                if validates or stopping or record.seconds - saved_at >= self.recipe.checkpoint_every:
                    self._save()
                    saved_at = record.seconds
                # It comes after the save, so that an error in the user's function costs no training.
                if validates and callback and distributed.is_rank_zero:
                    callback(self._last_metrics())
                show(self._work_done)
                # A signal during a fold's last validation would otherwise be lost, with the other folds yet to train.
                if self.done == 1 and self.writer.fold:
                    (stopping,) = distributed.sum([len(signals)])
                if stopping:
                    self._stop(signals)
        return record

    def _fitting_micro_batch(self) -> int:
        preprocessing = self.loader.train.preprocessing
        shape = (preprocessing.channels, *self.recipe.largest_size(preprocessing.size))
        own = fitting_micro_batch(self.state.model, self.recipe, self.distributed.device, shape)
        return min(self.distributed.gather(own))

    def _announce(self) -> None:
        recipe, distributed, images = self.recipe, self.distributed, len(self.loader.train)
        height, width = self.writer.card.preprocessing.size
        place = str(distributed.device)
        if distributed.count > 1:
            place = f"{distributed.count} {distributed.device.type} processes"
        length = clock(recipe.time) if recipe.time else counted(recipe.epochs or 0, "epoch")
        batches = counted(self.per_epoch, "batch")
        if self.micro_batch_size * distributed.count < images / self.per_epoch:
            batches += f", {self.micro_batch_size} at a time"
        log.info(
            f"Training {recipe.model} ({self.writer.card.parameters:,} parameters) at {height}×{width} px on {place} "
            f"for {length}: {images:,} images in {batches}."
        )

    def _restore(self, checkpoint: Checkpoint) -> None:
        refuse_other_weights(self.writer.folder, checkpoint.learner["weights"]["plain"], self.state.model, self.recipe)
        self.record = checkpoint.record
        self.state.restore(checkpoint.learner)
        checkpoint.learner.clear()  # It is as large as the state itself.
        # The run may have been killed between its checkpoint and the files that follow from it.
        self.distributed.on_rank_zero(self.writer.publish, self.record, self._candidates(), self.done == 1)
        log.info(f"Resuming at step {self.record.step}.")

    def _take_steps(self, stream: Stream) -> float:
        """Train until the loss and the clock are next checked, and return the sum of the steps' losses."""
        steps = steps_between_checks(self.distributed.device, self.record)
        total = torch.zeros((), device=self.distributed.device)
        for _ in range(min(steps, self.per_epoch - self.record.step % self.per_epoch)):
            set_phase(self.state.optimizer.param_groups, self.recipe, self.done, self.distributed)
            self.last_rate = learning_rate(self.recipe, self.epochs_done, self.done)
            total += self.state.step(stream, self.record.step, self.last_rate)
            self.record.step += 1
        return total.item()

    def _validate(self) -> None:
        """Add a row to the history, and note the weights if they are the best so far."""
        record = self.record
        last_validated_step = record.history[-1]["step"] if record.history else 0
        row: dict[str, Any] = {
            "epoch": round(self.epochs_done, 3) if record.step % self.per_epoch else int(self.epochs_done),
            "step": record.step,
            "seconds": round(record.seconds, 1),
            "lr": self.last_rate,
            "train_loss": record.loss_sum / (record.step - last_validated_step),
        }
        out_of = f"/{self.recipe.epochs}" if self.recipe.epochs else ""
        words = [f"epoch {row['epoch']}{out_of}", f"training loss {row['train_loss']:.4f}"]
        self.scored = self._candidates()
        if not self.val:  # Nothing chooses among the weights, so the last are kept: their average, if there is one.
            kept = "ema" if "ema" in self.scored else "plain"
            record.best = Best(record.step, row["epoch"], kept, {}, self.writer.card.calibration)
        for weights, outputs in self._validation_outputs().items():
            if not np.isfinite(outputs).all():
                self._give_up()
            scores, calibration = self.state.objective.validate(outputs, self.val.labels)
            if self._is_best(scores):
                record.best = Best(record.step, row["epoch"], weights, scores, calibration)
            prefix, title = ("ema", "EMA") if weights == "ema" else ("val", "validation")
            for name, value in scores.items():
                row[f"{prefix}_{name}"] = value
            words.append(f"{title} {describe(scores)}")
        record.history.append(row)
        record.loss_sum = 0.0
        log.debug(" | ".join(words))

    def _candidates(self) -> dict[str, Objective]:
        """The weights as they are scored and kept. In a short run, BatchNorm's statistics are measured for them."""
        has_norms = any(getattr(layer, "track_running_stats", False) for layer in self.state.model.modules())
        is_short = self.record.step < _STEPS_OF_A_SHORT_RUN * self.done
        if not (has_norms and is_short and self.record.step < _STEPS_FOR_NORMS_TO_SETTLE):
            return self.state.candidates
        train, size = self.loader.train, min(self.micro_batch_size, self.recipe.batch_size)
        rows = generator(self.recipe.seed, "norms").permutation(len(train))[:_IMAGES_FOR_NORMS]
        batches = []
        for batch in np.array_split(rows, batch_count(len(rows), size)):
            batches.append(normalised(train.batch(batch.tolist()), train.preprocessing, self.distributed.device))
        return self.state.with_measured_norms(batches)

    def _validation_outputs(self) -> dict[str, np.ndarray]:
        """Of the weights and of their average, for which each image is decoded once."""
        if not self.val:
            return {}
        candidates = self.scored
        for candidate in candidates.values():
            self.distributed.share_buffers(candidate)

        def outputs_of_each(pixels: np.ndarray) -> np.ndarray:
            return np.stack([candidate.outputs(pixels) for candidate in candidates.values()])

        usual = Classifier(card=self.writer.card, backends=[TorchBackend(self.state.model)]).default_batch_size
        size = validation_batch_size(usual, self.micro_batch_size, self.distributed.device)
        load = partial(validation_batches, self.val, self.recipe.workers)
        batches = map_batches(outputs_of_each, self.val, self.distributed, size, load=load)
        return dict(zip(candidates, np.concatenate(batches, axis=1), strict=True))

    def _is_best(self, scores: Scores) -> bool:
        objective, best = self.state.objective, self.record.best
        if best is None:
            if scores[objective.select_by] is None:
                problem = f"{objective.select_by} is undefined on this validation split"
                log.warning(f"{problem}, so the loss picks the best model.")
            return True
        if self.recipe.keep_last and best.step < self.record.step:
            return True
        return objective.rank(scores) > objective.rank(best.scores)

    def _last_metrics(self) -> dict[str, float]:
        metrics = {name: value for name, value in self.record.history[-1].items() if value is not None}
        if self.writer.fold:
            return {"fold": self.writer.fold} | metrics
        return metrics

    def _save(self) -> None:
        if not all(tensor.isfinite().all() for tensor in self.state.objective.parameters()):
            self._give_up()
        checkpoint = Checkpoint(self.record, self.state.to_dict())
        self.distributed.on_rank_zero(self.writer.save, checkpoint, self.scored, self.done == 1)

    def _stop(self, signals: list[int]) -> NoReturn:
        """End as the signal would have, so that a script or scheduler does not take the run for finished."""
        again = command(self.writer.command, out=self.writer.run.path, resume=True)
        log.info(f"Saved at step {self.record.step}. Continue with: {again}")
        if signal.SIGINT in signals:
            raise KeyboardInterrupt
        raise SystemExit(128 + signal.SIGTERM)

    def _give_up(self) -> NoReturn:
        folder = self.writer.folder
        kept = "Nothing was saved yet"
        if folder.checkpoint.exists():
            kept = f"{folder.checkpoint} holds the last good state"
        if folder.model.exists():
            model = folder.model if self.writer.fold else folder.path  # A fold's folder is no run.
            kept += f", and {option('init', model)} starts from the best model so far"
        advice = f"a lower {option('lr')} (it was {self.recipe.lr:g}), {option('clip_grad', 1)}"
        advice += f" or more {option('warmup_epochs')}"
        if self.state.dtype != torch.float32:
            advice += f", or with {option('precision', 'fp32')}"
        raise UserError(
            f"The loss stopped being finite by step {self.record.step}. Start a new run with {advice}. {kept}."
        )


def steps_between_checks(device: torch.device, record: Record) -> int:
    """Reading the loss makes the host wait for a GPU, so do it about once a second. Less often would delay a stop."""
    if device.type == "cpu" or not record.seconds:
        return 1
    return min(max(int(record.step / record.seconds), 1), _MOST_STEPS_BETWEEN_CHECKS)


@contextmanager
def stop_requests() -> Iterator[list[int]]:
    """Yield a list that collects Ctrl-C and SIGTERM, which the loop meets between two steps.

    A second Ctrl-C interrupts at once.
    """
    received: list[int] = []

    def note(number: int, _frame: object) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)
        if number == signal.SIGINT and is_rank_zero():
            # A step can take minutes. `print` is not safe here, since it may be what was interrupted.
            with suppress(OSError):
                os.write(2, b"\nSaving after this step. A second Ctrl-C stops at once, without saving.\n")

    earlier = {}
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM):
            earlier[number] = signal.signal(number, note)
    try:
        yield received
    finally:
        for number, handler in earlier.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
