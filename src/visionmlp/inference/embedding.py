"""`embed`: each image's features, which are what a model's last layer is given."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from visionmlp.core.errors import UserError, counted
from visionmlp.core.files import refuse_overwriting, replacing
from visionmlp.core.naming import option
from visionmlp.core.terminal import progress
from visionmlp.data import Sample
from visionmlp.inference.classifier import Classifier, Input


@dataclass(frozen=True)
class Embeddings:
    ids: np.ndarray  # (N,) text, as `predict` gives them
    embeddings: np.ndarray  # (N, D) float32
    unreadable: list[tuple[str, str]]  # the id and the cause of each image that was left out

    def summary(self) -> str:
        return f"{counted(len(self.ids), 'image')}, with {self.embeddings.shape[1]:,} features each."


def run_embedding(
    classifier: Classifier, samples: Iterable[Sample], out: Path | None, batch_size: int | None, skip_unreadable: bool
) -> Embeddings:
    if out is None:
        return _embed(classifier, list(samples), batch_size, skip_unreadable)
    if out.suffix.lower() != ".npz":
        raise UserError(f"{option('out', out)} must end in .npz.")
    refuse_overwriting(out)
    result = _embed(classifier, list(samples), batch_size, skip_unreadable)
    refuse_overwriting(out)
    with replacing(out, private=True) as staged, staged.open("wb") as file:
        np.savez(file, ids=result.ids, embeddings=result.embeddings)
    return result


def _embed(
    classifier: Classifier, samples: Sequence[Sample], batch_size: int | None, skip_unreadable: bool
) -> Embeddings:
    ids: list[str] = []
    features = []
    unreadable: list[tuple[str, str]] = []
    with progress("embedding", len(samples)) as show:
        for batch, inputs in classifier.input_batches(
            samples, batch_size, unreadable.append if skip_unreadable else None
        ):
            ids += [sample.id for sample in batch]
            features.append(_features(classifier, inputs))
            show(len(ids))
    if not ids:
        raise UserError("There is no readable image to embed.")
    return Embeddings(np.array(ids, str), np.concatenate(features), unreadable)


def _features(classifier: Classifier, inputs: Sequence[Input]) -> np.ndarray:
    """Those of an ensemble's members lie side by side."""
    by_part = []
    for number, part in enumerate(classifier.parts):
        pixels = np.stack([one.pixels[number] for one in inputs])
        # A pretrained model with no classes has no last layer, so its outputs are its features.
        features = part.logits_and_features(pixels)[1] if classifier.classes else part.logits(pixels)
        if not features.shape[1]:
            raise UserError(
                f"{classifier.path} does not give its features. An export must be made again from its run, and a "
                "module of your own must end in an `nn.Linear`."
            )
        by_part.append(features)
    return np.hstack(by_part)
