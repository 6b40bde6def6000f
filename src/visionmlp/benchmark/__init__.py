"""Measuring what models cost in time and memory."""
