"""From a source of labelled images to batches of pixels. Nothing here imports torch."""

from visionmlp.data.preprocessing import Preprocessing
from visionmlp.data.samples import Sample

__all__ = ["Preprocessing", "Sample"]
