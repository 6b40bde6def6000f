"""The content of metrics.json, for people: a summary for the terminal, and one HTML page."""
