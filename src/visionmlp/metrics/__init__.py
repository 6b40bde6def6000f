"""From labels and probabilities to figures. Nothing here imports torch."""

from visionmlp.metrics.calibration import Calibration, fit_calibration
from visionmlp.metrics.classes import choose_positive_class
from visionmlp.metrics.selection import selection_score

__all__ = ["Calibration", "choose_positive_class", "fit_calibration", "selection_score"]
