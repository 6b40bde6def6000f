"""Anything that gives outputs for images. Prediction, evaluation and validation in training all go through this."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from visionmlp.artifacts.model_card import ModelCard
from visionmlp.artifacts.run_folder import RunFolder
from visionmlp.core.errors import UserError
from visionmlp.core.processes import Processes
from visionmlp.core.terminal import log, progress
from visionmlp.data import ImageSet, Sample, Seen, find_images
from visionmlp.data.image_set import in_batches
from visionmlp.images import Preprocessing
from visionmlp.tasks import Calibration, Task

DECIMALS = 10  # of a probability in a table
_PIXELS_A_BATCH = 2**20
_LARGEST_BATCH = 128


class Prediction(NamedTuple):
    id: str  # the file, the row of an .npz file, or the position among the images given
    prediction: str
    probabilities: dict[str, float]

    def cells(self) -> list[object]:
        """The values for the task's columns."""
        return [self.id, self.prediction, *np.round(list(self.probabilities.values()), DECIMALS).tolist()]


class Predictions(list[Prediction]):
    """One prediction for each image, in order. `unreadable` has the id and the cause of each that was left out."""

    columns: list[str]
    unreadable: list[tuple[str, str]]

    def rows(self) -> list[dict[str, object]]:
        """The columns of `visionmlp predict`, for `pandas.DataFrame`."""
        return [dict(zip(self.columns, prediction.cells(), strict=True)) for prediction in self]


@dataclass(frozen=True, eq=False, kw_only=True)
class Predictor(ABC):
    card: ModelCard = field(repr=False)
    path: Path | None = None  # as it was given to `load`
    run: Path | None = field(default=None, repr=False)

    @abstractmethod
    def logits(self, pixels: np.ndarray) -> np.ndarray:
        """Resized uint8 (B, H, W, C) to float32 (B, K)."""

    def input_for(self, image: Any) -> Any:
        return self.preprocessing.pixels(image)

    def logits_of_inputs(self, inputs: Sequence[Any]) -> np.ndarray:
        """From what `input_for` gave for each image."""
        return self.logits(np.stack(inputs))

    @property
    def classes(self) -> tuple[str, ...]:
        return self.card.classes

    @property
    def preprocessing(self) -> Preprocessing:
        return self.card.preprocessing

    @property
    def calibration(self) -> Calibration:
        return self.card.calibration

    @cached_property
    def task(self) -> Task:
        return self.card.task

    @cached_property
    def seen(self) -> Seen | None:
        """Only a run folder records it, since a model that is shared must say nothing of patients."""
        return RunFolder(self.run).read_seen() if self.run else None

    @property
    def default_batch_size(self) -> int:
        height, width = self.preprocessing.size
        return max(1, min(_LARGEST_BATCH, _PIXELS_A_BATCH // (height * width)))

    def predict(self, images: Any, batch_size: int | None = None, *, skip_unreadable: bool = False) -> Predictions:
        """One prediction for each image, in order.

        Args:
            images: a file, folder or .npz path; a PIL image; an array (H, W) or (H, W, C); a tensor (C, H, W); a stack
                of arrays or tensors; or a list or pandas Series of these. Do not resize or normalise them.
            batch_size: images at a time (default: by their size).
            skip_unreadable: leave out an unreadable image with a warning, in place of raising `UserError`.
        """
        predictions = Predictions()
        predictions.columns, predictions.unreadable = self.task.columns(), []
        skipped = predictions.unreadable.append if skip_unreadable else None
        predictions += self.predict_each(find_images(images), batch_size, skipped)
        return predictions

    def predict_each(
        self,
        samples: Iterable[Sample],
        batch_size: int | None = None,
        skipped: Callable[[tuple[str, str]], None] | None = None,
    ) -> Iterator[Prediction]:
        """Works a batch at a time. With `skipped`, that is told of an unreadable image, and the rest go on."""

        def decoded() -> Iterator[tuple[str, Any]]:
            for sample in samples:
                try:
                    yield sample.id, self.input_for(sample.image)
                except UserError as error:
                    if skipped is None:
                        raise
                    log.warning(str(error))
                    skipped((sample.id, str(error)))

        remaining = decoded()
        while batch := list(islice(remaining, batch_size or self.default_batch_size)):
            names, inputs = zip(*batch, strict=True)
            for name, predicted, row in zip(names, *self.decide(self.logits_of_inputs(inputs)), strict=True):
                yield Prediction(name, self.task.label(predicted), dict(zip(self.classes, row.tolist(), strict=True)))

    def decide(self, logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The predictions by the stored rule, and the calibrated probabilities."""
        if not np.isfinite(logits).all():
            raise UserError(f"The model {self.path} gives outputs that are not numbers. Train or copy it again.")
        return self.task.decide(logits, self.calibration)

    def logits_of(
        self, images: ImageSet, processes: Processes, batch_size: int | None = None, title: str | None = None
    ) -> np.ndarray:
        """(N, K), the same in every process."""
        return logits_of_each([self], images, processes, batch_size or self.default_batch_size, title)[0]


def logits_of_each(
    predictors: Sequence[Predictor],
    images: ImageSet,
    processes: Processes,
    batch_size: int,
    title: str | None = None,
    load: Callable[[list[Sequence[int]]], Generator[np.ndarray]] | None = None,
) -> list[np.ndarray]:
    """Each predictor's (N, K), from one pass over the images. `load` stands in for `images.batches`.

    The processes take whole batches in turn, so their number changes no result.
    """
    batches = in_batches(range(len(images)), batch_size)
    own_batches = batches[processes.rank :: processes.count]

    def compute() -> list[list[np.ndarray]]:
        logits = []
        with (
            closing(load(own_batches)) if load else nullcontext(images.batches(own_batches)) as loaded,
            progress(title, len(own_batches)) if title else nullcontext() as report,
        ):
            for pixels in loaded:
                logits.append([predictor.logits(pixels) for predictor in predictors])
                if report:
                    report(len(logits))
        return logits

    by_process = processes.gather(processes.on_each(compute))
    in_order = [by_process[index % processes.count][index // processes.count] for index in range(len(batches))]
    return [np.concatenate(of_one) for of_one in zip(*in_order, strict=True)]
