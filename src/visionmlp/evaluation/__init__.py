"""Scoring models on labelled sets, the report of that, and heat maps."""
