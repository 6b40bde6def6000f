"""From a source of labelled images to batches of pixels. Nothing here imports torch."""

from visionmlp.data.fitting import PreprocessingRequest
from visionmlp.data.for_evaluation import EvaluationData, prepare_evaluation
from visionmlp.data.for_training import TrainingData, prepare_training
from visionmlp.data.image_set import Part
from visionmlp.data.manifest import Sample
from visionmlp.data.sources import find_images
from visionmlp.images.preprocessing import Preprocessing

__all__ = [
    "EvaluationData",
    "Part",
    "Preprocessing",
    "PreprocessingRequest",
    "Sample",
    "TrainingData",
    "find_images",
    "prepare_evaluation",
    "prepare_training",
]
