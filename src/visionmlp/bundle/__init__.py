"""The model folder: weights, architecture, classes and preprocessing, in a form that timm opens too."""

from visionmlp.bundle.folder import ModelFolder, read_model_folder, write_model_folder

__all__ = ["ModelFolder", "read_model_folder", "write_model_folder"]
