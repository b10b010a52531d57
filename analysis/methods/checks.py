"""Choose which of many estimates to check exactly."""

import numpy as np


def to_check(
    effects: np.ndarray, candidates: np.ndarray, count: int, seed: int
) -> tuple[np.ndarray, list[str]]:
    """Choose which estimates to check by exact patching.

    They are the `count` strongest of the candidates, and `count` others at random. Candidates whose
    estimate is exactly 0 are drawn only if there are too few others.

    Returns:
        Their indices in `effects`, and for each the word "strongest" or "random".
    """
    by_strength = candidates[np.argsort(-np.abs(effects[candidates]), kind="stable")]
    strongest = by_strength[:count]
    rest = np.random.default_rng(seed).permutation(by_strength[count:])
    randoms = rest[np.argsort(effects[rest] == 0, kind="stable")][:count]
    reasons = ["strongest"] * len(strongest) + ["random"] * len(randoms)
    return np.concatenate([strongest, randoms]), reasons
