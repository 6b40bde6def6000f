"""Scoring models on labelled sets: predictions.csv, then metrics.json, then report.html."""

from visionmlp.evaluation.run import evaluate

__all__ = ["evaluate"]
