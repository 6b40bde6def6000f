"""The training loop: steps, validation, and saving in an order that survives a kill at any moment."""

import math
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import asdict
from functools import partial
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor

from visionmlp.artifacts.run_folder import Scores
from visionmlp.core.errors import UserError
from visionmlp.core.naming import command, option
from visionmlp.core.terminal import clock, log, progress
from visionmlp.inference.batches import map_batches
from visionmlp.training.batches.loader import Loader
from visionmlp.training.batches.plan import MicroBatch, batch_count, micro_batches
from visionmlp.training.batches.validation import validation_batch_size, validation_batches
from visionmlp.training.objective import objective_for
from visionmlp.training.outputs import Outputs
from visionmlp.training.record import Best, Record
from visionmlp.training.request import Callback
from visionmlp.training.schedule import fraction_done, learning_rate
from visionmlp.training.scoring import describe, reported_scores, selection_scores, sort_key
from visionmlp.training.setup import Setup
from visionmlp.training.state import TrainState
from visionmlp.training.stopping import stop, stop_requests

_MOST_STEPS_BETWEEN_CHECKS = 10


def steps_between_checks(device: torch.device, record: Record) -> int:
    """Reading the loss makes the host wait for a GPU, so do it about once a second. Less often would delay a stop."""
    if device.type == "cpu" or not record.seconds:
        return 1
    return min(max(int(record.step / record.seconds), 1), _MOST_STEPS_BETWEEN_CHECKS)


class Loop:
    def __init__(self, setup: Setup, state: TrainState, outputs: Outputs, record: Record) -> None:
        self.setup, self.state, self.outputs, self.record = setup, state, outputs, record
        self.data, self.recipe, self.processes = setup.data, setup.recipe, state.processes
        self.objective = objective_for(self.data.task, self.recipe)
        self.per_epoch = batch_count(len(self.data.train), self.recipe.batch_size)

    @property
    def epochs_done(self) -> float:
        return self.record.step / self.per_epoch

    @property
    def done(self) -> float:
        return fraction_done(self.recipe, self.epochs_done, self.record.seconds)

    def run(self, micro_batch_size: int, callback: Callback | None) -> None:
        record, processes = self.record, self.processes
        largest_batch = math.ceil(self.recipe.batch_size / processes.count)
        loader = Loader(self.data.train, self.recipe, self.objective)
        plan = micro_batches(
            self.data.train.labels, self.recipe, record.step, micro_batch_size, processes.rank, processes.count
        )
        began, saved_at = time.monotonic() - record.seconds, record.seconds
        with (
            stop_requests() as signals,
            closing(loader.stream(plan, processes.device, min(micro_batch_size, largest_batch))) as stream,
            progress("training", 1.0, self.done) as show,
        ):
            while self.done < 1:
                loss = self._take_steps(stream)
                # All processes go by the first one's clock, and stop if any was asked to.
                seconds = time.monotonic() - began if processes.is_first else 0.0
                loss, record.seconds, stopping = processes.sum([loss, seconds, len(signals)])
                if not math.isfinite(loss):
                    self._give_up()
                record.loss_sum += loss
                is_due = record.step % self.per_epoch == 0 or self.done == 1
                metrics = self._validate(micro_batch_size) if is_due else None
                if metrics or stopping or record.seconds - saved_at >= self.recipe.checkpoint_every:
                    self._save()
                    saved_at = record.seconds
                # It comes after the save, so that an error in the user's function costs no training.
                if metrics and callback and processes.is_first:
                    callback(metrics)
                show(self.done)
                # A signal during a fold's last validation would otherwise be lost, with the other folds yet to train.
                if self.done == 1 and self.outputs.folder != self.outputs.run:
                    (stopping,) = processes.sum([len(signals)])
                if stopping:
                    again = command("train", out=self.outputs.run.path, resume=True)
                    log.info(f"Saved at step {record.step}. Continue with: {again}")
                    stop(signals)

    def _take_steps(self, stream: Iterator[tuple[MicroBatch, Tensor, Tensor]]) -> float:
        """Train until the loss and the clock are next checked, and return the sum of the steps' losses."""
        steps = steps_between_checks(self.processes.device, self.record)
        total = torch.zeros((), device=self.processes.device)
        for _ in range(min(steps, self.per_epoch - self.record.step % self.per_epoch)):
            for micro_batch, images, targets in stream:
                total += self.state.accumulate(micro_batch, images, targets, self.objective)
                if micro_batch.is_last:
                    break
            self.state.update(self.record.step, learning_rate(self.recipe, self.epochs_done, self.done))
            self.record.step += 1
        return total.item()

    def _validate(self, micro_batch_size: int) -> dict[str, float]:
        """Add a row to the history, and return the epoch's metrics as they are reported."""
        record = self.record
        row: dict[str, Any] = {
            "epoch": round(self.epochs_done, 3) if record.step % self.per_epoch else int(self.epochs_done),
            "step": record.step,
            "seconds": round(record.seconds, 1),
            "lr": self.state.optimizer.param_groups[0]["lr"],
            "train_loss": record.loss_sum / (record.step - record.last_validated_step),
        }
        out_of = f"/{self.recipe.epochs}" if self.recipe.epochs else ""
        words = [f"epoch {row['epoch']}{out_of}", f"training loss {row['train_loss']:.4f}"]
        metrics = dict(row)
        for weights, logits in self._validation_logits(micro_batch_size).items():
            prefix, title = ("ema", "EMA") if weights == "ema" else ("val", "validation")
            stored, reported = self._score_candidate(weights, logits, row["epoch"])
            row |= {f"{prefix}_{name}": value for name, value in stored.items()}
            metrics |= {f"{prefix}_{name}": value for name, value in reported.items() if value is not None}
            words.append(f"{title} {describe(reported)}")
        record.history.append(row)
        record.loss_sum = 0.0
        log.info(" | ".join([*words, f"{clock(record.seconds * (1 - self.done) / self.done)} left"]))
        return metrics

    def _validation_logits(self, micro_batch_size: int) -> dict[str, np.ndarray]:
        """Of the weights and of their average, for which each image is decoded once."""
        candidates, val = self.state.candidates, self.data.val
        for model in candidates.values():
            self.processes.share_buffers(model)
        classifiers = [self.setup.classifier(model) for model in candidates.values()]
        size = validation_batch_size(classifiers[0].default_batch_size, micro_batch_size, self.processes.device)
        load = partial(validation_batches, val, self.recipe.workers)

        def logits_of_each(pixels: np.ndarray) -> np.ndarray:
            return np.stack([classifier.logits(pixels) for classifier in classifiers])

        logits = np.concatenate(map_batches(logits_of_each, val, self.processes, size, load=load), axis=1)
        return dict(zip(candidates, logits, strict=True))

    def _score_candidate(self, weights: str, logits: np.ndarray, epoch: float) -> tuple[Scores, Scores]:
        """Note the weights if they are the best so far. Gives their scores as stored, and as reported."""
        task, val, select_by, best = self.data.task, self.data.val, self.recipe.select_by, self.record.best
        if not np.isfinite(logits).all():
            self._give_up()
        scores = selection_scores(task, val.labels, logits, select_by)
        calibration = task.calibrate(val.labels, logits, self.recipe.aim)
        if best is None and scores[select_by] is None:
            log.warning(f"{select_by} is undefined on this validation split, so the loss picks the best model.")
        if self.recipe.keep_last and best and best.step < self.record.step:
            best = None
        if best is None or sort_key(task, scores, select_by) > sort_key(task, best.scores, select_by):
            self.record.best = Best(self.record.step, epoch, weights, scores, calibration)
        return scores, reported_scores(task, val.labels, logits, scores, calibration)

    def _save(self) -> None:
        if not all(tensor.isfinite().all() for tensor in self.state.model.parameters()):
            self._give_up()
        content = {"record": asdict(self.record), "learner": self.state.to_dict()}
        self.processes.on_first(lambda: self.outputs.save(content))
        self.publish()

    def publish(self) -> None:
        """Bring the model folder and the history up to the checkpoint. A resumed run does this first."""
        self.processes.on_first(lambda: self.outputs.publish(self.record, self.state.candidates, self.done == 1))

    def _give_up(self) -> NoReturn:
        folder = self.outputs.folder
        kept = "Nothing was saved yet"
        if folder.checkpoint.exists():
            kept = f"{folder.checkpoint} holds the last good state"
        if folder.model.exists():
            kept += f", and {option('init', self.outputs.best_model)} starts from the best model so far"
        advice = f"a lower {option('lr')} (it was {self.recipe.lr:g}), {option('clip_grad', 1)}"
        advice += f" or more {option('warmup_epochs')}"
        if self.state.dtype != torch.float32:
            advice += f", or with {option('precision', 'fp32')}"
        raise UserError(
            f"The loss stopped being finite by step {self.record.step}. Start a new run with {advice}. {kept}."
        )
