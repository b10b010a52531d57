"""Means and ratios of means, with intervals over clusters, from sums that shards can add up."""

import numpy as np
from scipy.special import stdtrit

MIN_CLUSTERS = 3


def cluster_sums(effects: np.ndarray, sizes: np.ndarray, gaps: np.ndarray) -> dict[str, np.ndarray]:
    """From each cluster's summed effects [cluster, place, part], and its prompts and summed gaps
    [cluster, place]."""
    sizes, gaps = sizes[..., None].astype(float), gaps[..., None]
    sums = {
        "clusters": (sizes > 0).sum(0),
        "e": effects.sum(0),
        "n": sizes.sum(0),
        "g": gaps.sum(0),
    }
    named = {"e": effects, "n": sizes, "g": gaps}
    for a, b in ("ee", "en", "eg", "nn", "gg", "gn"):
        sums[a + b] = np.einsum("c...,c...->...", named[a], named[b])
    return sums


def ratio_with_interval(sums: dict[str, np.ndarray], top: str, bottom: str) -> list[np.ndarray]:
    """A ratio of two of the sums e, g and n, and the ends of Student's 95% interval for it."""
    clusters = sums["clusters"]
    with np.errstate(divide="ignore", invalid="ignore"):
        ratio = sums[top] / sums[bottom]
        squares = sums[2 * top] - 2 * ratio * sums[top + bottom] + ratio**2 * sums[2 * bottom]
        error = np.sqrt(squares.clip(0) * clusters / (clusters - 1)) / np.abs(sums[bottom])
        half = np.where(clusters >= MIN_CLUSTERS, stdtrit(clusters - 1, 0.975) * error, np.nan)
    return [ratio, ratio - half, ratio + half]
