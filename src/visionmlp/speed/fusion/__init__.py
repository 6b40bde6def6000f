"""Inference-only copies of networks."""

from visionmlp.speed.fusion.network import fuse

__all__ = ["fuse"]
