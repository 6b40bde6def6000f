"""From labels and probabilities to figures. Nothing here imports torch."""

from visionmlp.tasks.classification.calibration import Calibration, fit_calibration
from visionmlp.tasks.classification.class_names import choose_positive_class
from visionmlp.tasks.selection import selection_score

__all__ = ["Calibration", "choose_positive_class", "fit_calibration", "selection_score"]
