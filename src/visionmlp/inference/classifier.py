"""A trained model, from images to predictions. `predict`, `evaluate` and validation in training all go through it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import chain, repeat, zip_longest
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from visionmlp.artifacts.model_card import ModelCard
from visionmlp.artifacts.out_of_distribution import ColourStatistics, Shapes
from visionmlp.artifacts.run_folder import RunFolder
from visionmlp.core.distributed import Distributed
from visionmlp.core.errors import UserError
from visionmlp.core.terminal import log, progress
from visionmlp.core.threads import in_threads
from visionmlp.data import ImageSet, Sample, Seen, find_images
from visionmlp.data.image_set import in_batches
from visionmlp.data.splits.carrying import carried_by
from visionmlp.data.splits.record import NO_SPLIT
from visionmlp.images import Preprocessing
from visionmlp.tasks import Calibration, Task
from visionmlp.tasks.cells import Record, cell_text

DECIMALS = 10  # of a probability in a table
UNFAMILIAR = "unfamiliar"  # the last column of a table
NOT_CHECKED = "Unfamiliar images: not checked, since the model holds no statistics of its training images at this size."
_PIXELS_A_BATCH = 2**20
_LARGEST_BATCH = 128
_FILES_A_TASK = 8

Result = TypeVar("Result")
Skipped = Callable[[tuple[str, str]], None] | None  # is told the id and the cause of each image that is left out


class Backend(ABC):
    """What runs a network: PyTorch, ONNX Runtime or OpenVINO."""

    name: object  # of an export, for messages

    @abstractmethod
    def run(self, images: np.ndarray, with_features: bool = False) -> Sequence[np.ndarray]:
        """Normalised float32 (B, C, H, W) to logits (B, K) and, if they can be had, what the last layer is given."""

    def logits(self, images: np.ndarray) -> np.ndarray:
        return self.run(images)[0]

    def layers(self) -> list[Any]:
        """Those of its torch module, if it has one. Unlike `model`, this does not hand the module out."""
        return []

    @property
    def model(self) -> Any:
        raise UserError(f"{self.name} is an export, which holds no torch module. Load its run or model folder.")


class Input(NamedTuple):
    pixels: Sequence[np.ndarray]  # resized, for each of a classifier's parts
    shape: tuple[int, int, int]  # as the image came


class ModelOutputs(NamedTuple):
    logits: np.ndarray  # (N, K)
    # (N, networks): how far an image lies from a network's training images, where 1 is the furthest that is familiar.
    distances: np.ndarray

    @classmethod
    def unchecked(cls, logits: np.ndarray) -> Self:
        return cls(logits, np.empty((len(logits), 0)))

    @classmethod
    def of_batches(cls, batches: Iterable[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*batches, strict=True)))

    @property
    def unfamiliar(self) -> np.ndarray | None:
        if not self.distances.shape[1]:
            return None
        return self.distances.mean(axis=1) > 1


@dataclass(frozen=True)
class Prediction:
    id: str  # the file, the row of an .npz file, or the position among the images given
    prediction: str | float | None  # a class; labels joined by |; a number; or None for a tile without data
    probabilities: dict[str, float]
    unfamiliar: bool | None = None  # whether the image is unlike those of training; None if that was not checked
    further: dict[str, object] = field(default_factory=dict)  # by column: the cells of its row in a sheet

    def cells(self, columns: Sequence[str]) -> list[object]:
        """The values for the `columns` of its table."""
        start = [self.id, self.prediction, *np.round(list(self.probabilities.values()), DECIMALS).tolist()]
        if self.prediction is None:
            start = [self.id, *[None] * (len(start) - 1)]
        further = map(self.further.get, columns[len(start) : -1])
        return [*start, *further, None if self.unfamiliar is None else int(self.unfamiliar)]


class Predictions(list[Prediction]):
    """One prediction for each image, in order. `unreadable` has the id and the cause of each that was left out."""

    columns: list[str]
    unreadable: list[tuple[str, str]]

    def rows(self) -> list[dict[str, object]]:
        """The columns of `visionmlp predict`, for `pandas.DataFrame`."""
        return [dict(zip(self.columns, prediction.cells(self.columns), strict=True)) for prediction in self]


@dataclass(frozen=True, eq=False, kw_only=True)
class Classifier:
    """What `visionmlp.load` returns. `model`, `classes`, `preprocessing`, `card`, `parts` and `predict` are public."""

    card: ModelCard = field(repr=False)
    backends: Sequence[Backend] = field(repr=False)  # one for each of the card's parts
    path: Path | None = None  # as it was given to `load`
    run: Path | None = field(default=None, repr=False)
    held: Seen | None = field(default=None, repr=False)  # its own copy of what its run has seen

    @property
    def parts(self) -> tuple[Self, ...]:
        """A classifier for each input, whose logits add up to this one's. Only an ensemble may have several."""
        if len(self.backends) == 1:
            return (self,)
        pairs = zip(self.card.parts, self.backends, strict=True)
        return tuple(replace(self, card=card, backends=[backend]) for card, backend in pairs)

    @property
    def backend(self) -> Backend:
        if len(self.backends) > 1:
            raise UserError(
                f"The members of {self.path} take different inputs, so they are not one torch module. "
                "Each of its `parts` has a `model` and a `preprocessing`."
            )
        return self.backends[0]

    @property
    def model(self) -> Any:
        """The torch module, from normalised (B, C, H, W) to logits. An export has none."""
        return self.backend.model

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

    @property
    def seen(self) -> Seen | None:
        """What its run has seen, and what its module has been trained on since it was loaded."""
        seen = self._seen_by_run
        known = seen.trainings if seen else ()
        since = tuple(record for record in carried_by(self.layers()).records if record not in known)
        if not since:
            return seen
        seen = seen or Seen(NO_SPLIT, is_partial=True)
        return replace(seen, earlier=seen.earlier + since)

    @cached_property
    def _seen_by_run(self) -> Seen | None:
        """Only a run folder records it, since a model that is shared must say nothing of patients."""
        if self.held or not self.run:
            return self.held
        return RunFolder(self.run).read_seen()

    def layers(self) -> list[Any]:
        return [layer for backend in self.backends for layer in backend.layers()]

    @property
    def columns(self) -> list[str]:
        return self.columns_with([])

    def columns_with(self, rows: Iterable[Iterable[str]]) -> list[str]:
        """The columns of a table whose rows have these further ones."""
        return [*self.task.columns(), *dict.fromkeys(chain.from_iterable(rows)), UNFAMILIAR]

    def further_cells(self, sample: Sample, reserved: Iterable[str] = ()) -> dict[str, object]:
        """Its row of a sheet, by column. A name that is taken gets `sheet_` before it."""
        if sample.row is None:
            return {}
        cells: dict[str, object] = {}
        taken = {*self.columns, *reserved}
        for number, (name, cell) in enumerate(zip_longest(sample.row.header, sample.row.cells), 1):
            if name or cell not in (None, ""):
                title = name or f"column {number}"
                while title in taken or title in cells:
                    title = f"sheet_{title}"
                cells[title] = cell_text(cell) if isinstance(cell, tuple | Record) else cell
        return cells

    @property
    def default_batch_size(self) -> int:
        height, width = self.preprocessing.size
        return max(1, min(_LARGEST_BATCH, _PIXELS_A_BATCH // (height * width)))

    def predict(self, images: Any, batch_size: int | None = None, *, skip_unreadable: bool = False) -> Predictions:
        """One prediction for each image, in order.

        Args:
            images: a file, folder or .npz path; a PIL image; an array (H, W) or (H, W, C); a tensor (C, H, W); a stack
                of arrays or tensors; a sheet or other source; or a list or Series of these. Do not resize or normalise.
            batch_size: images at a time (default: by their size).
            skip_unreadable: leave out an unreadable image with a warning, in place of raising `UserError`.
        """
        samples = find_images(images, self.preprocessing.source_bands)
        return self.gathered(partial(self.predict_each, samples, batch_size), skip_unreadable)

    def gathered(self, predict: Callable[[Skipped], Iterable[Prediction]], skip_unreadable: bool) -> Predictions:
        predictions = Predictions()
        predictions.unreadable = []
        skipped = predictions.unreadable.append if skip_unreadable else None
        predictions += predict(skipped)
        predictions.columns = self.columns_with(prediction.further for prediction in predictions)
        return predictions

    def predict_each(
        self,
        samples: Iterable[Sample],
        batch_size: int | None = None,
        skipped: Skipped = None,
    ) -> Iterator[Prediction]:
        """Works a batch at a time. With `skipped`, that is told of an unreadable image, and the rest go on."""
        for batch, inputs in self.input_batches(samples, batch_size, skipped):
            yield from self.predict_inputs(
                [sample.id for sample in batch], inputs, list(map(self.further_cells, batch))
            )

    def input_batches(
        self, samples: Iterable[Sample], batch_size: int | None, skipped: Skipped
    ) -> Iterator[tuple[list[Sample], list[Input]]]:
        """The samples are without their images, which may be large."""
        batch_size = batch_size or self.default_batch_size
        batch, inputs = [], []
        for sample, read in zip(samples, self._read_ahead(samples), strict=False):
            try:
                inputs.append(read or self.input_of(sample.image))
            except UserError as error:
                if skipped is None:
                    raise
                log.warning(str(error))
                skipped((sample.id, str(error)))
                continue
            batch.append(replace(sample, image=None))
            if len(batch) == batch_size:
                yield batch, inputs
                batch, inputs = [], []
        if batch:
            yield batch, inputs

    def _read_ahead(self, samples: Iterable[Sample]) -> Iterator[Input | None]:
        """Files, decoded in threads. None leaves a sample to be read in its turn, which raises its error."""
        # A caller's generator may write one file again for each image, so it is never read ahead.
        if not isinstance(samples, Sequence) or len(samples) <= _FILES_A_TASK:
            return repeat(None)
        if not all(isinstance(sample.image, str | Path) for sample in samples):
            return repeat(None)

        def read(row: int) -> Input | None:
            try:
                return self.input_of(samples[row].image)
            except UserError:
                return None

        chunks = in_batches(range(len(samples)), _FILES_A_TASK)
        return chain.from_iterable(in_threads(lambda chunk: list(map(read, chunk)), chunks))

    def input_of(self, image: Any) -> Input:
        pixels, shapes = zip(*(part.preprocessing.pixels_and_shape(image) for part in self.parts), strict=True)
        return Input(pixels, shapes[0])

    def outputs_for(self, inputs: Sequence[Input]) -> ModelOutputs:
        by_image, shapes = zip(*inputs, strict=True)
        by_part = zip(self.parts, zip(*by_image, strict=True), strict=True)
        return self._joined([part.outputs(np.stack(pixels)) for part, pixels in by_part], shapes)

    def predict_inputs(
        self, names: Sequence[str], inputs: Sequence[Input], further: Sequence[dict[str, object]] = ()
    ) -> Iterator[Prediction]:
        """One batch."""
        outputs = self.outputs_for(inputs)
        predicted, probabilities = self.decide(outputs.logits)
        unfamiliar = outputs.unfamiliar
        for row, name in enumerate(names):
            by_class = dict(zip(self.task.probability_classes, probabilities[row].tolist(), strict=True))
            is_unfamiliar = None if unfamiliar is None else bool(unfamiliar[row])
            yield Prediction(
                name, self.task.label(predicted[row]), by_class, is_unfamiliar, further[row] if further else {}
            )

    def decide(self, logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The predictions by the stored rule, and the calibrated probabilities."""
        if not np.isfinite(logits).all():
            raise UserError(f"The model {self.path} gives outputs that are not numbers. Train or copy it again.")
        return self.task.decide(logits, self.calibration)

    def logits_of(
        self, images: ImageSet, distributed: Distributed, batch_size: int | None = None, title: str | None = None
    ) -> np.ndarray:
        return self.outputs_of(images, distributed, batch_size, title, check_ood=False).logits

    def outputs_of(
        self,
        images: ImageSet,
        distributed: Distributed,
        batch_size: int | None = None,
        title: str | None = None,
        check_ood: bool = True,
    ) -> ModelOutputs:
        """The same in every process."""
        terms = []
        for part in self.parts:
            own, size = images.prepared_by(part.preprocessing), batch_size or part.default_batch_size
            batches = map_batches(partial(part.outputs, check_ood=check_ood), own, distributed, size, title)
            terms.append(ModelOutputs.of_batches(batches))
        return self._joined(terms, images.shapes)

    def _joined(self, parts: Sequence[ModelOutputs], shapes: Shapes) -> ModelOutputs:
        """The whole model's outputs. Resized pixels do not show an image's size, so that is judged here."""
        logits, by_part = zip(*parts, strict=True)
        distances, is_strange_to_all = np.hstack(by_part), np.ones(len(shapes), bool)
        for part in self.card.parts:
            for network in part.ood_statistics:
                is_strange_to_all &= network.has_strange_size(shapes)
        distances[is_strange_to_all] = np.inf
        return ModelOutputs(np.sum(logits, axis=0), distances)

    def logits(self, pixels: np.ndarray) -> np.ndarray:
        """Resized pixels (B, H, W, C) to float32 (B, K). This and the next two methods are for one part."""
        return self.logits_and_features(pixels, with_features=False)[0]

    def logits_and_features(self, pixels: np.ndarray, with_features: bool = True) -> tuple[np.ndarray, np.ndarray]:
        """The features are (B, D), and D is 0 where they cannot be had."""
        images = self.preprocessing.normalize(pixels)
        outputs = self.backend.run(images, with_features)
        if self.card.test_flips:
            mirrored = self.backend.run(images[..., ::-1].copy(), with_features)
            outputs = [(one + other) / 2 for one, other in zip(outputs, mirrored, strict=True)]
        logits, *features = outputs
        if not features:
            return logits, logits[:, :0]
        return logits, features[0]

    def outputs(self, pixels: np.ndarray, check_ood: bool = True) -> ModelOutputs:
        networks = self.card.ood_statistics if check_ood else []
        logits, features = self.logits_and_features(pixels, bool(networks))
        ends = np.cumsum([network.width for network in networks])
        if not networks or features.shape[1] != ends[-1]:  # Whoever holds the module may have changed its last layer.
            return ModelOutputs.unchecked(logits)
        colour_statistics = ColourStatistics.of(self.preprocessing.for_eye(pixels))
        by_network, is_strange_to_all = [], np.ones(len(pixels), bool)
        for network, own in zip(networks, np.split(features, ends[:-1], axis=1), strict=True):
            by_network.append(network.distances(own))
            is_strange_to_all &= network.has_strange_colours(colour_statistics)
        distances = np.stack(by_network, axis=1)
        distances[is_strange_to_all] = np.inf
        return ModelOutputs(logits, distances)


def map_batches(
    function: Callable[[np.ndarray], Result],
    images: ImageSet,
    distributed: Distributed,
    batch_size: int,
    title: str | None = None,
    load: Callable[[list[Sequence[int]]], Generator[np.ndarray]] | None = None,
) -> list[Result]:
    """What `function` gives for each batch of pixels, in order. `load` stands in for `images.batches`.

    The processes take whole batches in turn, so their number changes no result.
    """
    batches = in_batches(range(len(images)), batch_size)
    own_batches = batches[distributed.rank :: distributed.count]
    results: list[Result] = []
    with distributed.failing_together(), ExitStack() as stack:
        loaded = stack.enter_context(closing(load(own_batches))) if load else images.batches(own_batches)
        report = title and stack.enter_context(progress(title, len(own_batches)))
        for pixels in loaded:
            results.append(function(pixels))
            if report:
                report(len(results))
    in_order: list[Any] = [None] * len(batches)
    for rank, own_results in enumerate(distributed.gather(results)):
        in_order[rank :: distributed.count] = own_results
    return in_order
