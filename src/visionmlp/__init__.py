"""Train and externally validate Caterpillar and MedMLP image classifiers.

What this module and `visionmlp.layers` export is public. Every other module is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from visionmlp.core.errors import UserError
from visionmlp.version import __version__

if TYPE_CHECKING:
    from visionmlp.evaluation import evaluate
    from visionmlp.inference import Classifier, load
    from visionmlp.models import create_model, list_models, replace_convolutions
    from visionmlp.speed.fusion import fuse
    from visionmlp.training import train

__all__ = [
    "Classifier",
    "UserError",
    "__version__",
    "create_model",
    "evaluate",
    "fuse",
    "list_models",
    "load",
    "replace_convolutions",
    "train",
]

# Resolved on first use, so that importing the package does not import torch.
_HOMES = {
    "Classifier": "inference",
    "create_model": "models",
    "evaluate": "evaluation",
    "fuse": "speed.fusion",
    "list_models": "models",
    "load": "inference",
    "replace_convolutions": "models",
    "train": "training",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'visionmlp' has no attribute {name!r}")
    return getattr(import_module(f"visionmlp.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
