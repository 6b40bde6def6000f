"""From a file, a Pillow image or an array to a model's input. Nothing here imports torch."""

from visionmlp.images.decoding import KEPT_SIDE, decode
from visionmlp.images.fingerprinting import fingerprint, fingerprints
from visionmlp.images.image import Image, UnreadableImage
from visionmlp.images.preprocessing import Preprocessing
from visionmlp.images.rendering import render

__all__ = ["KEPT_SIDE", "Image", "Preprocessing", "UnreadableImage", "decode", "fingerprint", "fingerprints", "render"]
