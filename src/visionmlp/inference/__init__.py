"""A trained model as a classifier. Importing this does not import torch: only the torch back end does."""

from visionmlp.inference.classifier import Classifier, Prediction
from visionmlp.inference.loading import load
from visionmlp.inference.logits import compute_logits

__all__ = ["Classifier", "Prediction", "compute_logits", "load"]
