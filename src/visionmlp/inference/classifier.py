"""Preprocessing, a back end and a calibration: from images to named classes."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from visionmlp.core.errors import UserError
from visionmlp.data import Preprocessing, find_images
from visionmlp.inference.backend import Backend
from visionmlp.inference.logits import batch_logits, default_batch_size
from visionmlp.tasks import Calibration


class Prediction(NamedTuple):
    id: str  # the file, the row of an .npz file, or the position among the images given
    prediction: str
    probabilities: dict[str, float]


@dataclass(frozen=True, eq=False)
class Classifier:
    """What `visionmlp.load` returns. `model`, `classes`, `preprocessing` and `predict` are public."""

    backend: Backend = field(repr=False)
    classes: tuple[str, ...]
    preprocessing: Preprocessing
    calibration: Calibration = field(default_factory=Calibration)
    flips: bool = False
    path: Path | None = None
    run: Path | None = field(default=None, repr=False)
    about: Mapping[str, Any] = field(default_factory=dict, repr=False)  # how it was made, for reports

    @property
    def model(self) -> Any:
        """The torch module, from normalised (B, C, H, W) to logits. An export has none."""
        return self.backend.model

    def predict(self, images: Any, batch_size: int | None = None) -> list[Prediction]:
        """One prediction for each image, in order. An unreadable one raises `UserError`.

        `images` is a file, folder or .npz path, a PIL image, an array (H, W), (H, W, C) or a stack, or a list of these.
        """
        decoded = ((name, self.preprocessing.pixels(image)) for name, image in named_images(images))
        return list(self.classify(decoded, batch_size))

    def classify(
        self, decoded: Iterable[tuple[str, np.ndarray]], batch_size: int | None = None
    ) -> Iterator[Prediction]:
        """Predictions for (id, fitted pixels), a batch at a time."""
        remaining = iter(decoded)
        while batch := list(islice(remaining, batch_size or default_batch_size(self.preprocessing))):
            names, pixels = zip(*batch, strict=True)
            logits = batch_logits(self.backend, self.preprocessing, np.stack(pixels), self.flips)
            for name, index, row in zip(names, *self.interpret(logits), strict=True):
                yield Prediction(name, self.classes[index], dict(zip(self.classes, row.tolist(), strict=True)))

    def interpret(self, logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The index of each predicted class, and the calibrated probabilities."""
        if not np.isfinite(logits).all():
            raise UserError(f"The model {self.path} gives outputs that are not numbers. Train or copy it again.")
        probabilities = self.calibration.probabilities(logits)
        return self.calibration.decide(probabilities, self.classes), probabilities


def stored_calibration(stored: Mapping[str, Any], classes: tuple[str, ...], path: Path) -> Calibration:
    try:
        calibration = Calibration.from_dict(stored)
    except UserError as error:
        raise UserError(f"The model {path} is damaged: {error}") from None
    is_known = calibration.positive_class is None or calibration.positive_class in classes
    if not is_known or (calibration.threshold is not None and len(classes) != 2):
        raise UserError(f"The model {path} is damaged: its calibration was made for other classes.")
    return calibration


def resizing_words(made_at: tuple[int, int], size: tuple[int, int]) -> str:
    return f"made at {made_at[0]}×{made_at[1]} px and run at {size[0]}×{size[1]}"


def named_images(images: Any) -> Iterator[tuple[str, Any]]:
    """(id, what the decoder takes) for each image."""
    for position, image in enumerate(_flatten(images)):
        if isinstance(image, str | os.PathLike):
            yield from ((sample.id, sample.image) for sample in find_images([Path(image)]))
        else:
            yield str(position), image


def _flatten(images: Any) -> Iterator[Any]:
    if isinstance(images, str | os.PathLike | Image.Image):
        yield images
    elif isinstance(images, np.ndarray):
        is_stack = images.ndim == 4 or (images.ndim == 3 and images.shape[-1] > 4)
        if is_stack and images.ndim == 3 and len(images) == 3:
            raise UserError(
                f"An array of shape {images.shape} could be three grey images, or one with its channels first. "
                "Give a list of images, each (H, W) or (H, W, C)."
            )
        yield from images if is_stack else [images]
    elif isinstance(images, Iterable) and not isinstance(images, bytes) and not hasattr(images, "shape"):
        for image in images:
            yield from _flatten(image)
    else:
        raise UserError(f"Cannot classify a {type(images).__name__}. Give paths, PIL images or numpy arrays.")
