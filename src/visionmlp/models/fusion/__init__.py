"""Inference-only copies of networks."""

from visionmlp.models.fusion.network import fuse

__all__ = ["fuse"]
