"""Faster ways to run a model, applied to it from outside."""
