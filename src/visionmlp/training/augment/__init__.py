"""Augmentation in which every draw is a function of the seed, the step and the image's position in the batch.

So a run is the same however it is interrupted, and however its batches are dealt to workers and processes.
"""
