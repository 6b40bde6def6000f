"""Training: from a source and a recipe to a run folder."""

from visionmlp.training.launch import train
from visionmlp.training.record import TrainResult

__all__ = ["TrainResult", "train"]
