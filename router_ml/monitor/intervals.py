"""Intervals and tail probabilities, without SciPy."""

import math
from dataclasses import dataclass
from statistics import NormalDist

Z = NormalDist().inv_cdf(0.975)


@dataclass(frozen=True)
class Interval:
    """An estimate with its 95% interval."""

    value: float
    low: float
    high: float


def ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None


def wilson(hits: int, trials: int) -> Interval | None:
    """(h + z²/2 ± z·sqrt(h(n − h)/n + z²/4)) / (n + z²)."""
    if not trials:
        return None
    centre, reach = hits + Z**2 / 2, Z * math.sqrt(hits * (trials - hits) / trials + Z**2 / 4)
    low, high = ((centre + side * reach) / (trials + Z**2) for side in (-1, 1))
    return Interval(hits / trials, max(0.0, low), min(1.0, high))


def t_tail(t: float, freedom: int) -> float:
    """P(|T| > t) for Student's t, by Wallace's z = sqrt((ν − ½)·ln(1 + t²/ν)), which errs high."""
    return math.erfc(math.sqrt((freedom - 0.5) * math.log1p(t * t / freedom) / 2))


def t_interval(value: float, variance: float, freedom: int) -> Interval:
    """value ± t·sqrt(variance), with t from the inverse of `t_tail`."""
    reach = math.sqrt(variance * freedom * math.expm1(Z**2 / (freedom - 0.5)))
    return Interval(value, value - reach, value + reach)
