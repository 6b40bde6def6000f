"""A trained model as a predictor. Importing this does not import torch: only the torch back end does."""

from visionmlp.inference.classifier import Classifier
from visionmlp.inference.loading import load
from visionmlp.inference.predictor import Prediction, Predictions, Predictor

__all__ = ["Classifier", "Prediction", "Predictions", "Predictor", "load"]
