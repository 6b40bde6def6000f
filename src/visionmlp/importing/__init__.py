"""Turning a published checkpoint into a model folder."""
