"""The training loop: steps, validation, and saving in an order that survives a kill at any moment."""

import math
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import asdict
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor

from visionmlp.core.errors import UserError
from visionmlp.core.terminal import clock, log, progress
from visionmlp.inference import compute_logits
from visionmlp.tasks import fit_calibration
from visionmlp.training.batches.loader import Feed
from visionmlp.training.batches.plan import Piece, batch_count, pieces
from visionmlp.training.outputs import Outputs
from visionmlp.training.record import Best, Record, Scores
from visionmlp.training.schedule import learning_rate, share_done
from visionmlp.training.scoring import describe, merit, score
from visionmlp.training.setup import Setup
from visionmlp.training.state import Learner
from visionmlp.training.stopping import stop, stop_requests

_MOST_STEPS_BETWEEN_LOOKS = 10


def steps_between_looks(device: torch.device, record: Record) -> int:
    """Reading the loss makes the host wait for a GPU, so do it about once a second. Less often would delay a stop."""
    if device.type == "cpu" or not record.seconds:
        return 1
    return min(max(int(record.step / record.seconds), 1), _MOST_STEPS_BETWEEN_LOOKS)


class Loop:
    def __init__(self, setup: Setup, learner: Learner, outputs: Outputs, record: Record) -> None:
        self.data, self.recipe, self.processes = setup.data, setup.recipe, learner.processes
        self.learner, self.outputs, self.record = learner, outputs, record
        self.per_epoch = batch_count(len(self.data.train), self.recipe.batch_size)

    @property
    def epochs_done(self) -> float:
        return self.record.step / self.per_epoch

    @property
    def done(self) -> float:
        return share_done(self.recipe, self.epochs_done, self.record.seconds)

    def run(self, micro_batch_size: int) -> None:
        record, processes = self.record, self.processes
        feed = Feed(self.data.train, self.data.preprocessing, self.recipe, len(self.data.classes))
        plan = pieces(
            self.data.train.labels, self.recipe, record.step, micro_batch_size, processes.rank, processes.count
        )
        began, saved_at = time.monotonic() - record.seconds, record.seconds
        with (
            stop_requests() as signals,
            closing(feed.stream(plan, processes.device)) as stream,
            progress("training", 1.0, self.done) as show,
        ):
            while self.done < 1:
                loss = self._take_steps(stream)
                # All processes go by the first one's clock, and stop if any was asked to.
                seconds = time.monotonic() - began if processes.is_first else 0.0
                loss, record.seconds, stopping = processes.add_up([loss, seconds, len(signals)])
                if not math.isfinite(loss):
                    self._give_up()
                record.loss_sum += loss
                validating = record.step % self.per_epoch == 0 or self.done == 1
                if validating:
                    self._validate()
                if validating or stopping or record.seconds - saved_at >= self.recipe.checkpoint_every:
                    self._save()
                    saved_at = record.seconds
                show(self.done)
                if stopping:
                    log.info(f"Saved at step {record.step}. Continue with: {self.outputs.resume_command}")
                    stop(signals)

    def _take_steps(self, stream: Iterator[tuple[Piece, Tensor, Tensor]]) -> float:
        """Train until the loop next has to look up, and return the sum of the steps' losses."""
        steps = steps_between_looks(self.processes.device, self.record)
        total = torch.zeros((), device=self.processes.device)
        for _ in range(min(steps, self.per_epoch - self.record.step % self.per_epoch)):
            for piece, images, targets in stream:
                total += self.learner.accumulate(piece, images, targets)
                if piece.is_last:
                    break
            self.learner.update(self.record.step, learning_rate(self.recipe, self.epochs_done, self.done))
            self.record.step += 1
        return total.item()

    def _validate(self) -> None:
        record = self.record
        row: dict[str, Any] = {
            "epoch": round(self.epochs_done, 3) if record.step % self.per_epoch else int(self.epochs_done),
            "step": record.step,
            "seconds": round(record.seconds, 1),
            "lr": self.learner.optimizer.param_groups[0]["lr"],
            "train_loss": record.loss_sum / (record.step - record.last_validated_step),
        }
        out_of = f"/{self.recipe.epochs}" if self.recipe.epochs else ""
        words = [f"epoch {row['epoch']}{out_of}", f"training loss {row['train_loss']:.4f}"]
        for weights in self.learner.candidates:
            scores = self._score_candidate(weights, row["epoch"])
            row |= {f"{'ema' if weights == 'ema' else 'val'}_{name}": value for name, value in scores.items()}
            words.append(f"{'EMA' if weights == 'ema' else 'validation'} {describe(scores)}")
        record.history.append(row)
        record.loss_sum = 0.0
        log.info(" | ".join([*words, f"{clock(record.seconds * (1 - self.done) / self.done)} left"]))

    def _score_candidate(self, weights: str, epoch: float) -> Scores:
        data, recipe, best = self.data, self.recipe, self.record.best
        model = self.learner.candidates[weights]
        self.processes.share_buffers(model)
        logits = compute_logits(model, data.val, data.preprocessing, self.processes, flips=recipe.test_flips)
        if not np.isfinite(logits).all():
            self._give_up()
        scores = score(data.val.labels, logits, recipe.select_by)
        if best is None and scores[recipe.select_by] is None:
            log.warning(f"{recipe.select_by} is undefined on this validation part, so the loss picks the best model.")
        if recipe.keep_last and best and best.step < self.record.step:
            best = None
        if best is None or merit(scores, recipe.select_by) > merit(best.scores, recipe.select_by):
            calibration = fit_calibration(data.val.labels, logits, data.classes, recipe.positive_class)
            self.record.best = Best(self.record.step, epoch, weights, scores, calibration.to_dict())
        return scores

    def _save(self) -> None:
        if not all(tensor.isfinite().all() for tensor in self.learner.model.parameters()):
            self._give_up()
        state = {"record": asdict(self.record), "learner": self.learner.state()}
        self.processes.on_first(lambda: self.outputs.save(state))
        self.publish()

    def publish(self) -> None:
        """Bring the model folder and the history up to the checkpoint. A resumed run does this first."""
        self.processes.on_first(lambda: self.outputs.publish(self.record, self.learner.candidates, self.done == 1))

    def _give_up(self) -> NoReturn:
        folder = self.outputs.folder
        kept = (
            f"{folder.checkpoint} holds the last good state" if folder.checkpoint.exists() else "Nothing was saved yet"
        )
        if folder.model.exists():
            kept += f", and --init {folder.path} starts from the best model so far"
        advice = f"a lower --lr (it was {self.recipe.lr:g}), --clip-grad 1 or more --warmup-epochs"
        if self.learner.dtype != torch.float32:
            advice += ", or with --precision fp32"
        raise UserError(
            f"The loss stopped being finite by step {self.record.step}. Start a new run with {advice}. {kept}."
        )
