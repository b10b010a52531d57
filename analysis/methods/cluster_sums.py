"""The interval of the SQL macro `mean_interval_by`, from sums that shards can add up.

A sweep over every neuron has too many effects to keep each prompt's. That interval needs only the
second and third powers of each cluster's shift in the jackknife, and so only the sums below.
"""

import numpy as np
from scipy.special import stdtrit

MIN_CLUSTERS = 3
Sums = dict[str, np.ndarray]


def cluster_sums(
    effects: np.ndarray, sizes: np.ndarray, gaps: np.ndarray, totals: np.ndarray
) -> Sums:
    """A key such as `eeg` holds the sum of e²g, over the cube of the prompts outside the cluster.

    Args:
        effects: [cluster, place, part], summed over each cluster's prompts. Its letter is e.
        sizes: [cluster, place], the number of those prompts. Its letter is n.
        gaps: [cluster, place], their summed gaps. Its letter is g.
        totals: [place], the number of prompts in all the shards together.
    """
    terms = {"e": effects, "n": sizes[..., None].astype(float), "g": gaps[..., None]}
    sums = {letter: values.sum(0) for letter, values in terms.items()}
    sums |= {"clusters": (terms["n"] > 0).sum(0), "sizes": np.square(terms["n"]).sum(0)}
    outside = (totals[:, None] - terms["n"]).clip(1)
    shifts = {letter: values / outside for letter, values in terms.items()}
    for a, b in ("en", "eg", "gn"):
        for key in {a + a, a + b, b + b, a * 3, a + a + b, a + b + b, b * 3} - sums.keys():
            sums[key] = np.einsum(",".join(["c..."] * len(key)) + "->...", *map(shifts.get, key))  # type: ignore[arg-type]
    return sums


def ratio_with_interval(sums: Sums, a: str, b: str) -> list[np.ndarray]:
    """The ratio of the sums with these two letters, and the ends of its 95% interval."""
    clusters = sums["clusters"]
    with np.errstate(divide="ignore", invalid="ignore"):
        ratio, per_prompt = sums[a] / sums[b], sums[b] / sums["n"]
        squares = sums[a + a] - 2 * ratio * sums[a + b] + ratio**2 * sums[b + b]
        cubes = sums[a * 3] - 3 * ratio * sums[a + a + b] + 3 * ratio**2 * sums[a + b + b]
        cubes = (cubes - ratio**3 * sums[b * 3]) * np.sign(per_prompt)
        squares = np.where(squares > 1e-12 * sums[a + a], squares, 0)  # the rest is rounding
        effective = np.minimum(clusters, sums["n"] ** 2 / sums["sizes"])
        t = np.where(clusters >= MIN_CLUSTERS, stdtrit(np.maximum(2, effective - 1), 0.975), np.nan)
        error = np.sqrt(squares * (clusters - 1) / clusters) / np.abs(per_prompt)
        skew = np.where(squares > 0, cubes / squares**1.5, 0) * (2 * t**2 + 1) / 6
    return [ratio, ratio - error * (t - skew.clip(max=0)), ratio + error * (t + skew.clip(0))]
