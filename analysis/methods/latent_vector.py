"""A feature direction from PCA of positive minus negative activations (thesis 4.2.1)."""

import numpy as np

from analysis.methods.neighbours import unit


def latent_vector(positives: np.ndarray, negatives: np.ndarray) -> np.ndarray:
    """The first principal component of the differences of paired rows.

    The differences are centred, as principal component analysis does by default. A component has
    no sign, so it is turned to point from the negatives to the positives.
    """
    pairs = min(len(positives), len(negatives))
    differences = (positives[:pairs] - negatives[:pairs]).astype(np.float64)
    mean = differences.mean(axis=0)
    component = np.linalg.svd(differences - mean, full_matrices=False)[2][0]
    return unit(component if component @ mean >= 0 else -component).astype(np.float32)
