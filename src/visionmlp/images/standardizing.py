"""Standardising that goes by each picture alone."""

import math

import numpy as np


def by_own_moments(values: np.ndarray, least_std: float | np.ndarray) -> np.ndarray:
    """float32 (B, C, H, W), in place."""
    mean, std = values.mean(axis=(2, 3), keepdims=True), values.std(axis=(2, 3), keepdims=True)
    values -= mean
    values /= np.maximum(std, least_std)
    return values


def equalized(batch: np.ndarray) -> np.ndarray:
    """Each value of (B, C, H, W) becomes its rank in its channel, so no exposure or tone curve leaves a trace."""
    values = np.empty(batch.shape, np.float32)
    for channel in np.ndindex(batch.shape[:2]):
        if batch.dtype == np.uint8:
            levels = batch[channel].astype(np.intp)  # Counting and looking up would each convert them.
        else:
            levels = np.unique(batch[channel], return_inverse=True)[1].reshape(batch.shape[2:])
        fractions = np.bincount(levels.ravel(), minlength=256) / levels.size
        # Equal values share their middle rank. Uniform ranks have a mean of 1/2 and a variance of 1/12.
        ranks = (fractions.cumsum() - fractions / 2 - 0.5) * math.sqrt(12)
        values[channel] = ranks.astype(np.float32).take(levels)
    return values
