"""The history of a run as a plot and as TensorBoard logs."""

import weakref
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from visionmlp.core.errors import UserError
from visionmlp.core.files import replacing
from visionmlp.core.naming import option

History = Sequence[Mapping[str, Any]]


def plot_history(path: Path, history: History, best_epoch: float) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    figure = Figure(figsize=(9, 3.4), layout="constrained")
    epochs = [row["epoch"] for row in history]
    lines = {"train": ("training (augmented)", "C1"), "val": ("validation", "C0"), "ema": ("validation, EMA", "C2")}
    # A row starts with the score that selects, or with the task's main one if the loss does.
    names = ["loss", next(name[4:] for name in history[0] if name.startswith("val_") and name != "val_loss")]
    for axes, name in zip(figure.subplots(1, 2), names, strict=True):
        for prefix, (label, colour) in lines.items():
            if (column := f"{prefix}_{name}") in history[0]:
                axes.plot(epochs, [row[column] for row in history], ".-", label=label, color=colour)
        axes.axvline(best_epoch, color="grey", linestyle=":", label="model kept")
        axes.set(xlabel="epoch", ylabel=name.replace("_", " ").replace("accuracy", "top-1 accuracy"))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.grid(alpha=0.25)
        axes.legend(frameon=False)
    with replacing(path) as partial:
        figure.savefig(partial, format="png", dpi=110)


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
