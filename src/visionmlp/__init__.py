"""Train and externally validate Caterpillar and MedMLP image classifiers.

What this module and `visionmlp.layers` export is public, and so is `visionmlp.example`. The rest is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from visionmlp.core.errors import UserError
from visionmlp.version import __version__

if TYPE_CHECKING:
    from visionmlp.api.calibrate import calibrate
    from visionmlp.api.check import CheckResult, check
    from visionmlp.api.ensemble import ensemble
    from visionmlp.api.evaluate import evaluate
    from visionmlp.api.export import export
    from visionmlp.api.models import BenchResult, bench, describe_models, import_checkpoint
    from visionmlp.api.predict import explain, predict
    from visionmlp.api.serve import serve
    from visionmlp.api.study import StudyResult, study
    from visionmlp.api.train import train
    from visionmlp.calibrating.run import CalibrationResult
    from visionmlp.ensembling.run import EnsembleResult
    from visionmlp.evaluation.result import Evaluation
    from visionmlp.exporting.run import ExportResult
    from visionmlp.inference import Classifier, Prediction, Predictions, load
    from visionmlp.models import create_model, list_models, replace_convolutions
    from visionmlp.speed import accelerate
    from visionmlp.speed.fusion import fuse
    from visionmlp.training.record import TrainResult

__all__ = [
    "BenchResult",
    "CalibrationResult",
    "CheckResult",
    "Classifier",
    "EnsembleResult",
    "Evaluation",
    "ExportResult",
    "Prediction",
    "Predictions",
    "StudyResult",
    "TrainResult",
    "UserError",
    "__version__",
    "accelerate",
    "bench",
    "calibrate",
    "check",
    "create_model",
    "describe_models",
    "ensemble",
    "evaluate",
    "explain",
    "export",
    "fuse",
    "import_checkpoint",
    "list_models",
    "load",
    "predict",
    "replace_convolutions",
    "serve",
    "study",
    "train",
]

# A name is imported on first use, so that importing the package does not import torch.
_NAMES_BY_MODULE = {
    "api.calibrate": ["calibrate"],
    "api.check": ["CheckResult", "check"],
    "api.ensemble": ["ensemble"],
    "api.evaluate": ["evaluate"],
    "api.export": ["export"],
    "api.models": ["BenchResult", "bench", "describe_models", "import_checkpoint"],
    "api.predict": ["explain", "predict"],
    "api.serve": ["serve"],
    "api.study": ["StudyResult", "study"],
    "api.train": ["train"],
    "calibrating.run": ["CalibrationResult"],
    "ensembling.run": ["EnsembleResult"],
    "evaluation.result": ["Evaluation"],
    "exporting.run": ["ExportResult"],
    "inference": ["Classifier", "Prediction", "Predictions", "load"],
    "models": ["create_model", "list_models", "replace_convolutions"],
    "speed": ["accelerate"],
    "speed.fusion": ["fuse"],
    "training.record": ["TrainResult"],
}


def __getattr__(name: str) -> Any:
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            return getattr(import_module(f"visionmlp.{module}"), name)
    raise AttributeError(f"module 'visionmlp' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
