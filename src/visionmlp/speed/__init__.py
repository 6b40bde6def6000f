"""Faster ways to run a model, applied to it from outside."""

from visionmlp.speed.accelerating import accelerate

__all__ = ["accelerate"]
