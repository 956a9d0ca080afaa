"""How far chance may have moved a ratio of times."""

import math

import numpy as np

from kinetrace.analysis.diff.digest import Floats

# Student's t that is passed once in a hundred times, by degrees of freedom.
_FREEDOM = (1, 2, 3, 4, 5, 6, 7, 8, 10, 14, 20, 40, 1000)
_T = (31.82, 6.965, 4.541, 3.747, 3.365, 3.143, 2.998, 2.896, 2.764, 2.624, 2.528, 2.423, 2.33)
_TRIMMED = 5  # one sample in so many, at each end


def log(times_ns: Floats | float) -> Floats:
    return np.asarray(np.log(np.maximum(times_ns, 1)))


def margin(base_ns: Floats, new_ns: Floats, *, may_pair: bool) -> float:
    """Of the logarithm of the ratio, at 99% on each side. Infinite if there are too few samples to tell.

    Where steps differ in their work, the same steps of two runs can agree far better than each run's do.
    """
    base, new = log(base_ns), log(new_ns)
    apart = _margin(base, new)
    return min(apart, _margin(new - base)) if may_pair and len(base) == len(new) else apart


def _margin(*groups: Floats) -> float:
    """Yuen's test of trimmed means, with the variance pooled, so that a group may be a single sample."""
    squares, freedom, weight = 0.0, 0, 0.0
    for samples in groups:
        cut, ordered = len(samples) // _TRIMMED, np.sort(samples)
        kept = len(samples) - 2 * cut
        squares += len(samples) * float(np.var(ordered.clip(ordered[cut], ordered[-1 - cut])))
        freedom, weight = freedom + kept - 1, weight + 1 / kept
    return float(np.interp(freedom, _FREEDOM, _T)) * math.sqrt(squares / freedom * weight) if freedom else math.inf
