"""An ensemble whose members prepare an image in different ways. Each gets exactly the input that it gets alone."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from visionmlp.artifacts.model_card import ModelCard
from visionmlp.core.errors import UserError
from visionmlp.core.processes import Processes
from visionmlp.data import ImageSet
from visionmlp.inference.backend import Backend
from visionmlp.inference.classifier import Classifier
from visionmlp.inference.predictor import Outputs


@dataclass(frozen=True, eq=False, kw_only=True)
class SeveralInputs(Classifier):
    """Its logits are the sum of its parts'. `preprocessing` and `backend` are the first part's."""

    _parts: tuple[Classifier, ...] = field(repr=False)

    @property
    def parts(self) -> tuple[Classifier, ...]:
        return self._parts

    @property
    def model(self) -> Any:
        raise UserError(
            f"The members of {self.path} take different inputs, so they are not one torch module. "
            "Each of its `parts` has a `model` and a `preprocessing`."
        )

    def logits(self, pixels: np.ndarray) -> np.ndarray:
        raise UserError(f"The members of {self.path} take different inputs. Give `predict` the images as they are.")

    def input_for(self, image: Any) -> list[np.ndarray]:
        return [part.input_for(image) for part in self.parts]

    def outputs_of_inputs(self, inputs: Sequence[Any]) -> Outputs:
        by_part = zip(self.parts, zip(*inputs, strict=True), strict=True)
        return _joined([part.outputs_of_inputs(own) for part, own in by_part])

    def logits_of(
        self, images: ImageSet, processes: Processes, batch_size: int | None = None, title: str | None = None
    ) -> np.ndarray:
        return self.outputs_of(images, processes, batch_size, title).logits

    def outputs_of(
        self, images: ImageSet, processes: Processes, batch_size: int | None = None, title: str | None = None
    ) -> Outputs:
        terms = []
        for part in self.parts:
            terms.append(part.outputs_of(images.prepared_by(part.preprocessing), processes, batch_size, title))
        return _joined(terms)


def _joined(parts: Sequence[Outputs]) -> Outputs:
    return Outputs(np.sum([part.logits for part in parts], axis=0), np.hstack([part.distances for part in parts]))


def classifier_of(card: ModelCard, backends: Sequence[Backend], **origin: Any) -> Classifier:
    """There is a back end for each of the card's `parts`. `origin` is the classifier's `path` and `run`."""
    whole = Classifier(card=card, backend=backends[0], **origin)
    if len(backends) == 1:
        return whole
    parts = [replace(whole, card=own, backend=backend) for own, backend in zip(card.parts, backends, strict=True)]
    return SeveralInputs(card=card, backend=backends[0], _parts=tuple(parts), **origin)
