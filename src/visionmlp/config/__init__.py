"""Typed settings. One schema serves recipe files, flags and Python's keyword arguments."""
