"""The pass over a finished network's training and validation images that gives it their statistics."""

from pathlib import Path

import numpy as np

from visionmlp.artifacts.card_file import read_card, replace_card
from visionmlp.artifacts.familiarity import Looks, fit_familiarity
from visionmlp.artifacts.locating import CONFIG, WEIGHTS
from visionmlp.artifacts.weights import read_tensors
from visionmlp.core.processes import Processes
from visionmlp.data import ImageSet
from visionmlp.data.scanning import evenly_spaced
from visionmlp.inference import Classifier
from visionmlp.inference.batches import map_batches
from visionmlp.training.setup import Setup

_MOST_IMAGES = 1500  # of each split


def features_and_looks(
    classifier: Classifier, images: ImageSet, processes: Processes, title: str | None = None
) -> tuple[np.ndarray, Looks]:
    def compute(pixels: np.ndarray) -> tuple[np.ndarray, Looks]:
        return classifier.logits_and_features(pixels)[1], Looks.of(classifier.preprocessing.for_eye(pixels))

    features, looks = zip(*map_batches(compute, images, processes, classifier.default_batch_size, title), strict=True)
    return np.concatenate(features), Looks(*map(np.concatenate, zip(*looks, strict=True)))


def add_familiarity(model_folder: Path, setup: Setup, processes: Processes) -> None:
    """For the weights in the folder, which `setup.model` gets too."""
    weights = processes.on_first(lambda: read_tensors(model_folder / WEIGHTS))
    setup.model.to(processes.device).load_state_dict(weights)
    classifier = setup.classifier(setup.model)
    train_features, looks = features_and_looks(classifier, _sample_of(setup.data.train), processes)
    val_features, _ = features_and_looks(classifier, _sample_of(setup.data.val), processes)

    def store() -> None:
        familiarity = fit_familiarity(train_features, val_features, looks)
        replace_card(model_folder, read_card(model_folder / CONFIG).model_copy(update={"familiarity": familiarity}))

    processes.on_first(store)


def _sample_of(images: ImageSet) -> ImageSet:
    return images.subset(np.array(evenly_spaced(len(images), _MOST_IMAGES)))
