"""What a run writes as it goes. Only the first process calls this."""

import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor, nn

from visionmlp.artifacts.card_file import read_card, replace_card
from visionmlp.artifacts.locating import CONFIG
from visionmlp.artifacts.model_card import ModelCard
from visionmlp.artifacts.model_folder import write_model_folder
from visionmlp.artifacts.run_folder import RunFolder
from visionmlp.artifacts.weights import find_misfit, read_checkpoint, write_checkpoint
from visionmlp.config.recipe import Recipe
from visionmlp.core.errors import UserError
from visionmlp.core.files import replacing, write_records
from visionmlp.core.naming import option
from visionmlp.core.terminal import log
from visionmlp.tasks import Calibration
from visionmlp.training.objective import Objective, Scores

_SECONDS_BETWEEN_PLOTS = 60.0

History = Sequence[Mapping[str, Any]]


@dataclass(frozen=True)
class Best:
    """The best weights so far."""

    step: int
    epoch: float
    weights: str  # "plain", "ema" or "probe"
    scores: Scores
    calibration: Calibration

    def on(self, card: ModelCard) -> ModelCard:
        """The card of the model that has these weights."""
        training = card.training | {"epoch": self.epoch, "weights": self.weights, "validation": self.scores}
        return card.model_copy(update={"training": training, "calibration": self.calibration})


@dataclass
class Record:
    """What a run knows of its own course. It is saved with every checkpoint."""

    step: int = 0
    seconds: float = 0.0
    loss_sum: float = 0.0  # over the steps since the last validation
    history: list[dict[str, Any]] = field(default_factory=list)
    best: Best | None = None


@dataclass
class Checkpoint:
    record: Record
    learner: dict[str, Any]  # what `TrainState.to_dict` gave


def last_checkpoint(folder: RunFolder) -> Checkpoint | None:
    if folder.checkpoint.exists():
        content = read_checkpoint(folder.checkpoint)
        record = Record(**content["record"])
        best = content["record"]["best"]
        if best:
            record.best = Best(**best | {"calibration": Calibration(**best["calibration"])})
        return Checkpoint(record, content["learner"])
    if folder.model.exists():  # Starting over would replace it with the first epoch's.
        model = folder.path if folder.info.exists() else folder.model
        advice = f"Restore it from a backup, or start a new run with {option('init', model)}."
        raise UserError(f"{folder.checkpoint} is gone. {advice}")
    return None


def refuse_other_weights(folder: RunFolder, weights: dict[str, Tensor], network: nn.Module, recipe: Recipe) -> None:
    """The user may have given another module than the one that the run began with."""
    problem = find_misfit(weights, network)
    if problem:
        raise UserError(f"The weights in {folder.path} cannot serve this {recipe.model}: {problem}.")


class RunWriter:
    """Writes one network's checkpoint, best model and history: into the run's folder, or into that of a `fold`."""

    def __init__(self, run: RunFolder, card: ModelCard, recipe: Recipe, fold: int | None = None) -> None:
        self.run, self.card, self.recipe, self.fold = run, card, recipe, fold
        self.folder = run.fold(fold) if fold else run
        self.command = "train" if card.classes else "pretrain"  # which resumes the run
        self._plotted_at = time.monotonic()
        self._tensorboard: TensorBoardLog | None = None
        self._held_open: set[Path] = set()

    def save(self, checkpoint: Checkpoint, candidates: Mapping[str, Objective], finished: bool) -> None:
        """The checkpoint comes first. The rest follows from it, and is written again when a run resumes."""
        write_checkpoint(self.folder.checkpoint, {"record": asdict(checkpoint.record), "learner": checkpoint.learner})
        self.publish(checkpoint.record, candidates, finished)

    def publish(self, record: Record, candidates: Mapping[str, Objective], finished: bool) -> None:
        best, path = record.best, self.folder.path
        if best is None:
            return
        # A model may be used or shared at any time, so its card says how far the run has come.
        is_new = best.step == record.step
        card = best.on(self.card) if is_new else read_card(self.folder.model / CONFIG)
        progress = {"epochs": record.history[-1]["epoch"], "finished": finished}
        card = card.model_copy(update={"training": card.training | {"progress": progress}})
        if is_new:
            write_model_folder(self.folder.model, candidates[best.weights].network, card)
        else:
            replace_card(self.folder.model, card)
        self._update(path / "history.csv", partial(_write_history, history=record.history), finished)
        if self.recipe.tensorboard:
            self._tensorboard = self._tensorboard or TensorBoardLog(path / "tensorboard")
            self._tensorboard.catch_up(record.history)
        if finished or time.monotonic() - self._plotted_at >= _SECONDS_BETWEEN_PLOTS:
            self._update(path / "history.png", partial(plot_history, history=record.history, kept=best.epoch), finished)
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


def _write_history(path: Path, history: History) -> None:
    """Only an epoch whose model has a threshold has top-1 scores of their own, so those columns come last."""
    names: dict[str, None] = {}
    for row in history:
        names |= dict.fromkeys(row)
    columns = sorted(names, key=lambda name: ("_raw_" in name, "_top1_" in name))
    write_records(path, [dict.fromkeys(columns) | dict(row) for row in history])


def plot_history(path: Path, history: History, kept: float) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    figure = Figure(figsize=(9, 3.4), layout="constrained")
    epochs = [row["epoch"] for row in history]
    lines = {"train": ("training (augmented)", "C1"), "val": ("validation", "C0"), "ema": ("validation, EMA", "C2")}
    # A row starts with the score that selects, or with the task's main one if the loss does.
    scores = [name.removeprefix("val_") for name in history[-1] if name.startswith("val_") and name != "val_loss"]
    names = ["loss", *scores[:1]]
    for place, name in enumerate(names, 1):
        axes = figure.add_subplot(1, len(names), place)
        for prefix, (label, colour) in lines.items():
            column = f"{prefix}_{name}"
            if column in history[-1]:
                values = np.array([row.get(column) for row in history], float)
                axes.plot(epochs, values, ".-", label=label, color=colour)
        axes.axvline(kept, color="grey", linestyle=":", label="model kept")
        axes.set(xlabel="epoch", ylabel=name.replace("_", " "))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.grid(alpha=0.25)
        axes.legend(frameon=False)
    with replacing(path) as unfinished:
        figure.savefig(unfinished, format="png", dpi=110)


def check_tensorboard() -> None:
    if find_spec("tensorboard") is None:
        raise UserError(f"{option('tensorboard')} needs a package that is not installed: pip install tensorboard")


class TensorBoardLog:
    """Appends to one file, since a TensorBoard that is watching stalls on a file that is replaced."""

    def __init__(self, folder: Path) -> None:
        from torch.utils.tensorboard import SummaryWriter

        # A resumed run voids the earlier files and writes its whole history, so no step shows twice or is missed.
        self._writer = SummaryWriter(str(folder), purge_step=0)
        self._rows_written = 0
        weakref.finalize(self, self._writer.close)

    def catch_up(self, history: History) -> None:
        for row in history[self._rows_written :]:
            for name, value in row.items():
                if name != "step" and value is not None:
                    self._writer.add_scalar(name, value, row["step"])
        self._rows_written = len(history)
        self._writer.flush()
