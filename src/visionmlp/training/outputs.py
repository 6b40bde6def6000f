"""What a run writes as it goes. Only the first process calls this."""

import shlex
import time
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import timm
import torch
from torch import nn

from visionmlp.artifacts.checkpoint import write_checkpoint
from visionmlp.artifacts.model_folder import ModelFolder, write_model_folder
from visionmlp.artifacts.recipe_file import write_recipe
from visionmlp.artifacts.run_folder import RunFolder
from visionmlp.config.recipe import MachineSettings
from visionmlp.models import spec_of
from visionmlp.training.history import TensorBoardLog, plot_history, write_history
from visionmlp.training.record import Best, Record
from visionmlp.training.request import Request
from visionmlp.training.setup import Setup
from visionmlp.version import __version__

_SECONDS_BETWEEN_PLOTS = 60.0


class Outputs:
    def __init__(self, folder: RunFolder, setup: Setup) -> None:
        self.folder, self.setup = folder, setup
        self._plotted_at = time.monotonic()
        self._tensorboard: TensorBoardLog | None = None

    @property
    def resume_command(self) -> str:
        return f"visionmlp train --out {shlex.quote(str(self.folder.path))} --resume"

    def begin(self, request: Request) -> None:
        data = self.setup.data
        data.write_split(self.folder.path)
        reading = request.data_options.model_dump(mode="json")
        if reading["images"]:  # The run may be resumed from another working folder.
            reading["images"] = str(Path(reading["images"]).expanduser().absolute())
        # A resume may move the data or change the machine's settings, and the next one must know.
        present = {"data": data.source, "data_options": reading, "recipe": self.setup.recipe.model_dump(mode="json")}
        fixed = {
            "split_options": request.split_options.model_dump(mode="json"),
            "requested_recipe": request.recipe.model_dump(mode="json"),
            "model": asdict(spec_of(self.setup.model)),
            "preprocessing": data.preprocessing.to_dict(),
        }
        self.folder.write_manifest((self.folder.read_manifest() if self.folder.manifest.exists() else fixed) | present)
        write_recipe(self.folder.path / "recipe.yaml", self.setup.recipe)

    def save(self, state: dict[str, Any]) -> None:
        write_checkpoint(self.folder.checkpoint, state)

    def publish(self, record: Record, candidates: Mapping[str, nn.Module], finished: bool) -> None:
        best, recipe, path = record.best, self.setup.recipe, self.folder.path
        if best is None:
            return
        if best.step == record.step:
            data = self.setup.data
            model = ModelFolder(candidates[best.weights], data.classes, data.preprocessing, self._details(best))
            write_model_folder(self.folder.model, model)
        write_history(path / "history.csv", record.history)
        if recipe.tensorboard:
            self._tensorboard = self._tensorboard or TensorBoardLog(path / "tensorboard")
            self._tensorboard.catch_up(record.history)
        is_due = time.monotonic() - self._plotted_at >= _SECONDS_BETWEEN_PLOTS
        if finished or is_due:
            plot_history(path / "history.png", record.history, recipe.select_by, best.epoch)
            self._plotted_at = time.monotonic()

    def _details(self, best: Best) -> dict[str, Any]:
        data, recipe = self.setup.data, self.setup.recipe
        # A model folder is safe to share, so it holds no path.
        shared = recipe.model_dump(mode="json", exclude={"init", *MachineSettings.model_fields})
        training = {
            "recipe": shared,
            "started_from": "another model"
            if recipe.init
            else "pretrained weights"
            if recipe.pretrained
            else "scratch",
            "images": {"train": len(data.train), "val": len(data.val), "test": len(data.test or ())},
            "epoch": best.epoch,
            "weights": best.weights,
            "validation": best.scores,
            "versions": {"visionmlp": __version__, "torch": str(torch.__version__), "timm": timm.__version__},
        }
        return {"training": training, "calibration": best.calibration}
