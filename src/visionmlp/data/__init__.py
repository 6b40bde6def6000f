"""From a source of labelled images to batches of pixels. Nothing here imports torch."""

from visionmlp.data.choosing_preprocessing import PreprocessingRequest
from visionmlp.data.for_evaluation import EvaluationData, prepare_evaluation
from visionmlp.data.for_training import TrainingData, prepare_training
from visionmlp.data.image_set import ImageSet
from visionmlp.data.manifest import Sample
from visionmlp.data.sources.source import Source, find_source
from visionmlp.data.sources.unlabelled import find_images
from visionmlp.data.splits.seen import Seen

__all__ = [
    "EvaluationData",
    "ImageSet",
    "PreprocessingRequest",
    "Sample",
    "Seen",
    "Source",
    "TrainingData",
    "find_images",
    "find_source",
    "prepare_evaluation",
    "prepare_training",
]
