"""95% intervals for scores whose rows come in documents, and so are not independent."""

import numpy as np
from scipy.special import betaincinv, stdtrit

MIN_DOCUMENTS = 3
_Z = 1.959964


def share_interval(
    hits: np.ndarray, rows: np.ndarray, inflation: float = 1
) -> tuple[np.ndarray, np.ndarray]:
    """An interval for the share of hits, from counts [..., document].

    It is Clopper and Pearson's at an effective number of rows, as Korn and Graubard (1998) do for
    surveys. That number lies between the documents and the rows, by how much documents differ.
    The variance is multiplied by `inflation`.
    """
    hits, rows = hits.astype(np.float64), rows.astype(np.float64)
    with np.errstate(divide="ignore", invalid="ignore"):
        total = rows.sum(-1)
        share, documents = hits.sum(-1) / total, total**2 / (rows**2).sum(-1)
        left_out = (hits - share[..., None] * rows) / (total[..., None] - rows)
        # Half a document's worth is added for those that are unlike any in the sample.
        variance = (left_out**2).sum(-1) + 0.5 / documents**2
        caution = (_Z / stdtrit(np.maximum(documents - 1, 1), 0.975)) ** 2
        n = np.clip(share * (1 - share) / variance * caution, documents, total) / inflation
        low = np.where(share > 0, betaincinv(n * share, n * (1 - share) + 1, 0.025), 0)
        high = np.where(share < 1, betaincinv(n * share + 1, n * (1 - share), 0.975), 1)
    enough = (rows > 0).sum(-1) >= MIN_DOCUMENTS
    return np.where(enough, low, np.nan), np.where(enough, high, np.nan)


def f1_interval(
    hits: np.ndarray, false_alarms: np.ndarray, misses: np.ndarray, inflation: float = 1
) -> tuple[np.ndarray, np.ndarray]:
    """From counts [..., document]. NaN unless `MIN_DOCUMENTS` hold a positive.

    F1 is 2J / (1 + J), where J is the share of hits among hits and errors.
    """
    enough = (hits + misses > 0).sum(-1) >= MIN_DOCUMENTS
    low, high = (
        np.where(enough, 2 * j / (1 + j), np.nan)
        for j in share_interval(hits, hits + false_alarms + misses, inflation)
    )
    return low, high
