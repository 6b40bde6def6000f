"""A sheet of someone else's predictions: a clinician's reading, another tool's scores, or what `predict` printed."""
