"""What a run writes as it goes. Only the first process calls this."""

import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import timm
import torch
from torch import nn

from visionmlp.artifacts.checkpoint import write_checkpoint
from visionmlp.artifacts.model_card import CUSTOM, ModelCard, shareable_settings
from visionmlp.artifacts.model_folder import write_model_folder
from visionmlp.artifacts.recipe_file import write_recipe
from visionmlp.artifacts.run_folder import RunFolder, RunInfo, StoredFolds, StoredModel
from visionmlp.artifacts.split_file import write_split
from visionmlp.config.recipe import Recipe
from visionmlp.core.errors import UserError
from visionmlp.core.files import absolute, write_records
from visionmlp.core.task_names import CLASSIFICATION
from visionmlp.core.terminal import log
from visionmlp.training.history import TensorBoardLog, plot_history
from visionmlp.training.record import Best, Record
from visionmlp.training.request import Request
from visionmlp.training.setup import Setup
from visionmlp.version import __version__

_SECONDS_BETWEEN_PLOTS = 60.0


class Outputs:
    def __init__(self, run: RunFolder, setup: Setup, fold: int | None = None) -> None:
        self.run, self.setup = run, setup
        self.folder = run.fold(fold) if fold else run
        self._plotted_at = time.monotonic()
        self._tensorboard: TensorBoardLog | None = None
        self._held_open: set[Path] = set()

    @property
    def best_model(self) -> Path:
        """What to give as MODEL. A fold's folder is no run."""
        return self.run.path if self.folder == self.run else self.folder.model

    def begin(self, request: Request) -> None:
        setup, reading = self.setup, request.source.given_options
        write_split(self.folder.path, setup.data.record)
        if reading.images:  # The run may be resumed from another working folder.
            reading = reading.model_copy(update={"images": str(absolute(reading.images))})
        # The task may have been told from the labels, which a resumed run does not do.
        if setup.data.task.name != CLASSIFICATION:
            reading = reading.model_copy(update={"task": setup.data.task.name})
        info = RunInfo(
            data=request.source.origin,
            data_options=reading,
            split_options=request.splitting,
            # A resumed request holds the resolved recipe, which must not replace what was first asked for.
            requested_recipe=self.folder.read_info().requested_recipe if self.folder.info.exists() else request.recipe,
            recipe=setup.recipe,
            model=StoredModel(name=setup.spec.name, arguments=setup.spec.arguments),
            preprocessing=setup.data.preprocessing,
            folds=StoredFolds(count=request.folds) if request.folds else None,
        )
        self.folder.write_info(info)
        write_recipe(self.folder.path / "recipe.yaml", setup.recipe)

    def save(self, state: dict[str, Any]) -> None:
        write_checkpoint(self.folder.checkpoint, state)

    def publish(self, record: Record, candidates: Mapping[str, nn.Module], finished: bool) -> None:
        best, recipe, path = record.best, self.setup.recipe, self.folder.path
        if best is None:
            return
        if best.step == record.step:
            write_model_folder(self.folder.model, candidates[best.weights], self.card(best))
        self._update(path / "history.csv", lambda file: write_records(file, record.history), finished)
        if recipe.tensorboard:
            self._tensorboard = self._tensorboard or TensorBoardLog(path / "tensorboard")
            self._tensorboard.catch_up(record.history)
        is_due = time.monotonic() - self._plotted_at >= _SECONDS_BETWEEN_PLOTS
        if finished or is_due:
            self._update(
                path / "history.png",
                lambda file: plot_history(file, record.history, best.epoch),
                finished,
            )
            self._plotted_at = time.monotonic()

    def _update(self, file: Path, write: Callable[[Path], None], finished: bool) -> None:
        """Windows does not replace a file that is open in another program. Watching a run must not end it."""
        try:
            write(file)
        except UserError as error:
            if not isinstance(error.__cause__, PermissionError):
                raise
            problem = f"Cannot update {file}, which is probably open in another program."
            if finished:
                final = file.with_stem(f"{file.stem}-final")
                write(final)
                log.warning(f"{problem} The whole history is in {final}.")
            elif file not in self._held_open:
                self._held_open.add(file)
                log.warning(f"{problem} The run goes on, and will update it once it is closed.")

    def card(self, best: Best) -> ModelCard:
        data, recipe = self.setup.data, self.setup.recipe
        training = {
            "recipe": shareable_settings(recipe),
            "started_from": _started_from(recipe),
            "images": {"train": len(data.train), "val": len(data.val), "test": len(data.test or ())},
            "epoch": best.epoch,
            "weights": best.weights,
            "validation": best.scores,
            "versions": {"visionmlp": __version__, "torch": str(torch.__version__), "timm": timm.__version__},
        }
        return self.setup.card.model_copy(update={"training": training, "calibration": best.calibration})


def _started_from(recipe: Recipe) -> str:
    if recipe.init:
        return "another model"
    if (recipe.model or "").startswith(CUSTOM):
        return "the user's own module"
    return "pretrained weights" if recipe.pretrained else "scratch"
