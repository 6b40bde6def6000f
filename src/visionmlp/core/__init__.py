"""Plumbing that knows nothing of images or models: errors, files, text, the terminal and processes."""
