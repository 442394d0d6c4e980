"""A test that a bounded mean is above zero, valid at any sample size."""

from statistics import NormalDist

import numpy as np

from router_ml.arrays import Floats, Mask

ROUNDS = 100
LARGEST_STAKE = 0.99


def mean_is_positive(gains: Floats, worst: Floats, confidence: float) -> Mask:
    """For each column of `gains` (rows in random order, never below `worst` < 0): is its mean proven above 0?

    A gambler stakes λ on each row, so that wealth is W = Π (1 + λ·gain). If the mean is at most 0, Ville's
    inequality lets W reach 1 / (1 − confidence) with probability at most 1 − confidence. The stake uses past
    rows only: λ = sqrt(2·(log target − log W) / (rows left × mean square)), capped so that W stays positive.

    The normal bound, which alone fails on small sets, must agree. So a lucky order of rows proves nothing.
    """
    rows, columns = gains.shape
    missing = np.full(columns, -np.log1p(-confidence))
    squares, seen = np.full(columns, 0.05), 0
    for block in np.array_split(gains, min(rows, ROUNDS)):
        stake = np.sqrt(2 * np.maximum(missing, 0) * (seen + 1) / ((rows - seen) * squares))
        missing -= np.log1p(np.minimum(stake, LARGEST_STAKE / -worst) * block).sum(axis=0)
        squares += np.square(block).sum(axis=0)
        seen += len(block)
    margin = NormalDist().inv_cdf(confidence) * gains.std(axis=0) / np.sqrt(rows)
    return np.asarray((missing <= 0) & (gains.mean(axis=0) > margin))
