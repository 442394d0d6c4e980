"""Cut the training prompts into rows for fitting, for early stopping and for calibration."""

from typing import NamedTuple

import numpy as np

from router_ml.arrays import Ints
from router_ml.errors import DataError

FEWEST_PROMPTS = 20
CALIBRATION_SHARE, CALIBRATION_ROWS = 0.2, (100, 4000)
VALIDATION_SHARE, MOST_VALIDATION_ROWS = 0.12, 1500


class Split(NamedTuple):
    fit: Ints
    validation: Ints
    calibration: Ints

    @property
    def learning(self) -> Ints:
        """Every row that may shape the weights, with the validation rows last."""
        return np.concatenate([self.fit, self.validation])


def split_rows(fingerprints: Ints, seed: int, max_prompts: int) -> Split:
    """Prompts that differ only in case or spacing stay together, and the file's order plays no part."""
    distinct, index = np.unique(fingerprints, return_inverse=True)
    count = len(distinct)
    if count < FEWEST_PROMPTS:
        raise DataError(
            f"There are {count} distinct scored prompts to train on, and a router needs at least "
            f"{FEWEST_PROMPTS}. A few hundred make a useful one."
        )
    place = np.random.default_rng(seed).permutation(count)[index]
    calibration = min(int(np.clip(CALIBRATION_SHARE * count, *CALIBRATION_ROWS)), count // 3)
    validation = calibration + min(int(VALIDATION_SHARE * count), MOST_VALIDATION_ROWS)
    order = np.argsort(place, kind="stable")
    parts = np.split(order, np.searchsorted(place[order], [calibration, validation]))
    return Split(parts[2][:max_prompts], parts[1], parts[0])
